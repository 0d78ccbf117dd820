"""The options with which a command proves itself to a daemon."""

import argparse
import os
from typing import TYPE_CHECKING

from sinks.errors import TracesinkError

if TYPE_CHECKING:
    import ssl


def add_credentials(parser: argparse.ArgumentParser, title: str) -> None:
    group = parser.add_argument_group(title)
    for name, metavar, help in (
        ("token", "TOKEN", "other users can see this flag; prefer the variable or --token-file"),
        ("token-file", "FILE", "a file that holds the token"),
        ("tls-ca", "FILE", "trust these authorities instead of the system's"),
        ("client-cert", "FILE", "a certificate for mutual TLS"),
        ("client-key", "FILE", "its private key, if not in the same file"),
    ):
        group.add_argument(f"--{name}", metavar=metavar, help=f"{help} (${_variable(name)})")


def _variable(name: str) -> str:
    return f"TRACESINK_{name.upper().replace('-', '_')}"


def flag_or_variable(args: argparse.Namespace, name: str) -> str | None:
    return getattr(args, name) or os.environ.get(_variable(name)) or None


def token(args: argparse.Namespace) -> str | None:
    direct, path = flag_or_variable(args, "token"), flag_or_variable(args, "token_file")
    if not path or args.token or (direct and not args.token_file):
        return direct
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read(4096).strip()


def tls_context(args: argparse.Namespace) -> "ssl.SSLContext | None":
    ca, certificate, key = (
        flag_or_variable(args, n) for n in ("tls_ca", "client_cert", "client_key")
    )
    if not ca and not certificate:
        return None
    import ssl

    what = ca
    try:
        context = ssl.create_default_context(cafile=ca)
        if certificate:
            what = f"{certificate} with its key"
            context.load_cert_chain(certificate, key)
    except OSError as error:
        reason = "it is not valid PEM" if isinstance(error, ssl.SSLError) else error.strerror
        raise TracesinkError(f"cannot load {what}: {reason}") from None
    return context
