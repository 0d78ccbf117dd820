"""What a test needs from outside. Without it the test skips, or fails when `CI` is set."""

import importlib
import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def lacking(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI must run every test, but this one {reason}")
    pytest.skip(reason)


def shared(relative):
    """A path below the `shared` folder beside the checkout."""
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        lacking(f"needs ../shared/{relative}")
    return path


def program(name):
    return shutil.which(name) or lacking(f"needs the program {name}")


def module(name):
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        return lacking(f"needs the Python module {name}")


def root():
    if os.geteuid() != 0:
        lacking("needs root")


def tool_path(variable, what):
    """A path that `.ci/run` passes in an environment variable."""
    value = os.environ.get(variable)
    return Path(value) if value else lacking(f"needs {variable} to name {what}")


def executorch_python():
    return tool_path("EXECUTORCH_PYTHON", "a Python with torch 2.13.0 and executorch 1.5.1")
