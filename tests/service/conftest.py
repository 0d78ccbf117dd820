import pytest

from tests.support.cli import tracesink


@pytest.fixture(scope="session")
def units(tmp_path_factory):
    """The folder that `tracesink systemd` writes."""
    folder = tmp_path_factory.mktemp("units")
    tracesink("systemd", folder)
    return folder
