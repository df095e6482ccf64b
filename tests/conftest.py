import itertools
from contextlib import closing, suppress

import pytest
from hypothesis import settings

from nearfold.client import Client, FailedPreconditionError, NotFoundError
from nearfold.index.database import Database
from nearfold.index.storage.data_folder import DataFolder
from nearfold.server import Server
from tests.server.cluster.nodes import Nodes

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_numbers = itertools.count()


def pytest_generate_tests(metafunc):
    """Runs the tests of a module marked `sharded_too` against a front on Ray as well."""
    marked = metafunc.definition.get_closest_marker
    if marked("sharded_too") and "server" in metafunc.fixturenames:
        metafunc.parametrize("server", ["whole", "sharded"], indirect=True, scope="module")


def _on_ray(item):
    server = item.callspec.params.get("server") if hasattr(item, "callspec") else None
    return server == "sharded" or "nodes" in item.fixturenames


def pytest_itemcollected(item):
    """Tests that share a cluster, or a module's servers, run in one process."""
    item.add_marker(pytest.mark.xdist_group("ray" if _on_ray(item) else item.module.__name__))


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
def sharded(nodes, tmp_path_factory):
    """A front of that cluster."""
    with Server(tmp_path_factory.mktemp("front"), http="127.0.0.1:0", ray=nodes.address) as running:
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
    """Makes a collection with a name of its own on the shared server: on Ray, a shard a node."""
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
