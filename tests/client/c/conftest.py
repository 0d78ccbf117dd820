import fcntl
import os
from pathlib import Path

import pytest

from tests.client.c.cdriver import HERE, OK, SDK, CClient, compile_c, run
from tests.client.c.scripted import ScriptedLink
from tests.support import needs


@pytest.fixture(scope="session")
def build_once(tmp_path_factory):
    """Makes a file with `make(path)`, once for all of pytest-xdist's workers."""
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent

    def build(name, make):
        path, unfinished = folder / f"c-{name}", folder / f"c-{name}.unfinished"
        with open(folder / f"c-{name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                make(unfinished)
                unfinished.rename(path)
        return path

    return build


@pytest.fixture(scope="session")
def driver(build_once):
    sources = HERE / "driver.c", SDK / "tracesink.c", SDK / "tracesink_posix.c"
    return build_once("driver", lambda path: compile_c(*sources, "-o", path))


@pytest.fixture
def start_client(driver):
    clients = []

    def start(link, **options):
        clients.append(CClient(driver, link))
        assert clients[-1].init(**options) == OK
        return clients[-1]

    yield start
    for client in clients:
        client.stop()


@pytest.fixture
def link():
    return ScriptedLink()


@pytest.fixture
def client(start_client, link):
    return start_client(link)


@pytest.fixture(scope="session")
def executorch_folder():
    code = (
        "import importlib.util as u; print(*u.find_spec('executorch').submodule_search_locations)"
    )
    return Path(run(needs.executorch_python(), "-c", code).stdout.strip())
