import itertools
from contextlib import closing, suppress

import pytest
from hypothesis import settings

from nearfold.client import Client, FailedPreconditionError, NotFoundError
from nearfold.index.database import Database
from nearfold.index.storage.data_folder import DataFolder
from nearfold.server.cluster.environment import IN_PROCESS
from nearfold.server.processes.supervisor import Server
from tests.server.cluster.nodes import Nodes

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_numbers = itertools.count()


def pytest_generate_tests(metafunc):
    """Runs the tests of a module marked `sharded_too` against a sharded server as well."""
    marker = metafunc.definition.get_closest_marker("sharded_too")
    if marker and "server" in metafunc.fixturenames:
        other = "on_ray" if marker.kwargs.get("on_ray") else "sharded"
        metafunc.parametrize("server", ["whole", other], indirect=True, scope="module")


def _on_ray(item):
    server = item.callspec.params.get("server") if hasattr(item, "callspec") else None
    return server == "on_ray" or "nodes" in item.fixturenames


def pytest_itemcollected(item):
    """Tests that share a cluster, a browser or a module's servers, run in one process."""
    group = "console" if "browser" in item.fixturenames else item.module.__name__
    item.add_marker(pytest.mark.xdist_group("ray" if _on_ray(item) else group))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """In a run of one process, tests on Ray come last: even an idle cluster would slow the rest."""
    items.sort(key=_on_ray)


@pytest.fixture(scope="session")
def whole(tmp_path_factory):
    """One real server for all tests that need not stop it."""
    with Server(tmp_path_factory.mktemp("shared-server")) as running:
        yield running


@pytest.fixture(scope="session")
def sharded(tmp_path_factory):
    """A real server whose two shard hosts run inside its worker."""
    with Server(tmp_path_factory.mktemp("sharded"), http="127.0.0.1:0", ray=IN_PROCESS) as running:
        yield running


@pytest.fixture(scope="session")
def nodes(tmp_path_factory):
    """One Ray cluster of two nodes. A test that breaks it must mend it."""
    with (
        closing(Nodes(tmp_path_factory.mktemp("nodes"))) as cluster,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name in ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN"):
            patch.setenv(name, cluster.environment[name])
        cluster.mend()
        yield cluster


@pytest.fixture(scope="session")
def on_ray(nodes, tmp_path_factory):
    """A coordinator of that cluster."""
    with Server(
        tmp_path_factory.mktemp("coordinator"), http="127.0.0.1:0", ray=nodes.address
    ) as running:
        yield running


@pytest.fixture(scope="module")
def server(request):
    return request.getfixturevalue(getattr(request, "param", "whole"))


@pytest.fixture(scope="module")
def nf(server):
    with Client(server.address) as client:
        yield client


@pytest.fixture(scope="module")
def create(nf):
    """Makes a collection with a name of its own on the shared server."""
    names = []

    def make(dim, metric="l2", **settings):
        names.append(f"c{next(_numbers)}")
        return nf.create_collection(names[-1], dim=dim, metric=metric, **settings)

    yield make
    for name in names:  # Even idle, each takes some of the server's time.
        with suppress(NotFoundError, FailedPreconditionError):  # Gone, or behind an alias.
            nf.drop_collection(name)


@pytest.fixture
def database(tmp_path):
    """The engine on a fresh folder, in this process and with no background work."""
    folder = DataFolder(tmp_path / "data")
    with folder.claim():
        opened = Database(folder)
        yield opened
        opened.close()
