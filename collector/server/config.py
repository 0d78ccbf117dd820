"""Gathers settings: flags override `TRACESINK_*` variables, which override the TOML config."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from collector.server.settings import SPECS, Settings, default_store
from collector.units import format_size
from sinks.errors import TracesinkError

SYSTEM_CONFIG = Path("/etc/tracesink/tracesink.toml")
_MAX_CONFIG_BYTES = 1024 * 1024


class ConfigError(TracesinkError):
    pass


def config_path(given: str | None) -> Path | None:
    if named := given or os.environ.get("TRACESINK_CONFIG"):
        return Path(named)
    return SYSTEM_CONFIG if os.access(SYSTEM_CONFIG, os.R_OK) else None


def store_for_reading() -> str:
    """Where a reading command looks when it is given no `--store`."""
    if store := os.environ.get("TRACESINK_STORE"):
        return store
    path = config_path(None)
    return str((_read_file(path) if path else {}).get("store") or default_store())


def load(config: str | None, flags: Mapping[str, Any]) -> Settings:
    """`flags` holds text, or lists of it, by setting; `None` is a flag that was not given."""
    path = config_path(config)
    values = _read_file(path) if path else {}
    for name, spec in SPECS.items():
        variable = f"TRACESINK_{name.upper()}"
        if flags.get(name) is not None:
            values[name] = _parse(name, flags[name], f"--{_key(name)}", Path.cwd())
        elif text := os.environ.get(variable):
            values[name] = _parse(
                name, text.split(",") if spec.many else text, variable, Path.cwd()
            )
    given = frozenset(values)
    values.setdefault("store", default_store())
    if "array_size" not in given and "memory" in given:
        values["array_size"] = min(
            Settings.array_size, values["memory"] // 8 // 4096 * 4096 or 4096
        )
    settings = Settings(**values, given=given)
    _check(settings)
    return settings


def _key(name: str) -> str:
    return name.replace("_", "-")


def _read_file(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        with path.open("rb") as file:
            raw = file.read(_MAX_CONFIG_BYTES + 1)
        if len(raw) > _MAX_CONFIG_BYTES:
            raise ConfigError(f"{path} is over {format_size(_MAX_CONFIG_BYTES)}; is it a config?")
        table = tomllib.loads(raw.decode("utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot read the config {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8; save it as that") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f'{path} is not TOML: {error}; a line reads like segment-size = "64MiB", with quotes'
        ) from None
    values: dict[str, Any] = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if isinstance(value, dict):
            raise ConfigError(f"{path}: there are no sections; remove the line [{key}]")
        if name not in SPECS:
            raise ConfigError(f"{path}: unknown key {key!r}; {_suggestion(name)}")
        if name in values:
            raise ConfigError(f"{path}: {_key(name)} is set twice; remove one")
        if name == "segment_hook" and isinstance(value, list):
            value = shlex.join(map(str, value))
        values[name] = _parse(name, value, f"{path}: {key}", path.absolute().parent)
    return values


def _suggestion(name: str) -> str:
    import difflib

    guesses = difflib.get_close_matches(name, SPECS, 1)
    return f"did you mean {_key(guesses[0])}?" if guesses else "'tracesink serve --help' lists them"


def _parse(name: str, value: object, origin: str, base: Path) -> Any:
    spec = SPECS[name]
    try:
        if spec.many:
            items = value if isinstance(value, list) else [value]
            return tuple(spec.parse(str(item).strip()) for item in items)
        if isinstance(value, list):
            raise ValueError("it takes one value, not a list")
        parsed = spec.parse(str(value))
    except ValueError as error:
        raise ConfigError(f"{origin}: {error}") from None
    if not isinstance(parsed, Path):
        return parsed
    # systemd's LoadCredential= puts secrets in a folder of its choosing.
    credentials = os.environ.get("CREDENTIALS_DIRECTORY")
    if credentials and Path(credentials, parsed).is_file():
        return Path(credentials, parsed)
    return base / parsed


def _check(settings: Settings) -> None:
    if settings.memory < 2 * settings.array_size:
        raise ConfigError(
            f"memory ({format_size(settings.memory)}) must hold at least two arrays of "
            f"array-size ({format_size(settings.array_size)}); raise one or lower the other"
        )
    if not settings.listen:
        raise ConfigError('listen is empty; write listen = ["127.0.0.1:7453"]')
    tls = [a for a in (*settings.listen, settings.http, settings.forward) if a and a.tls]
    if tls and not settings.tls_cert:
        raise ConfigError(f"{tls[0]} needs a certificate; set tls-cert and tls-key")
    if not tls and (settings.tls_cert or settings.tls_client_ca):
        raise ConfigError("a TLS file is set, but no address uses it; listen on tls://host:port")
