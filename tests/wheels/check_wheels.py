"""Both wheels, built and installed. It needs PyPI, so only `make test-wheels` runs it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from nearfold import __version__

ROOT = Path(__file__).parents[2]

TOUR = """
import asyncio, pkgutil, sys, importlib
import nearfold.client
from nearfold.client import AsyncClient, Client

for module in pkgutil.iter_modules(nearfold.client.__path__):
    if module.name != "langchain":
        importlib.import_module(f"nearfold.client.{module.name}")
with Client(sys.argv[1]) as nf:
    items = nf.create_collection("toured", 2, "l2")
    items.upsert(range(3), [[0, 0], [1, 0], [5, 0]], [{"n": n} for n in range(3)])
    assert items.search([0, 0], where={"n": {"$gt": 0}}).ids == ["1", "2"]
    assert items.start_session(like=0, k=1).feedback(relevant=[1]).ids == ["2"]
    assert asyncio.run(AsyncClient(sys.argv[1]).collection("toured").count()) == 3
    nf.drop_collection("toured")
print(nearfold.__version__, "alone" if "nearfold_client" in nearfold.client.__file__ else "whole")
"""


def run(*command):
    return subprocess.check_output(command, text=True, cwd="/").strip()


def uv(*arguments):
    return run(ROOT / ".tools/uv/bin/uv", *arguments)


def install(python, project, *flags):
    """Builds the project's wheel anew, since uv's cache does not notice changes to the source."""
    uv(
        "build",
        "--quiet",
        "--wheel",
        "--out-dir",
        folder := python.parents[1] / project.name,
        project,
    )
    uv("pip", "install", "--quiet", "--python", python, *folder.glob("*.whl"), *flags)


@pytest.fixture
def python(tmp_path):
    """The interpreter of a new environment that has only the client."""
    uv("venv", "--quiet", "--python", sys.executable, tmp_path)
    path = tmp_path / "bin/python"
    install(path, ROOT / "client", "--constraint", ROOT / "requirements.txt")
    return path


def test_the_client_needs_only_grpcio_protobuf_and_numpy(python, server):
    installed = {
        each["name"] for each in json.loads(uv("pip", "list", "-p", python, "--format=json"))
    }
    assert installed - {"typing-extensions"} == {"nearfold-client", "grpcio", "numpy", "protobuf"}
    assert run(python, "-c", TOUR, server.address) == f"{__version__} alone"


@pytest.mark.parametrize(("removed", "left"), [("nearfold", "alone"), ("nearfold-client", "whole")])
def test_the_whole_product_can_be_installed_beside_it_and_either_removed(
    python, server, removed, left
):
    install(python, ROOT, "--no-deps")
    assert run(python, "-c", TOUR, server.address) == f"{__version__} whole"
    uv("pip", "uninstall", "--quiet", "--python", python, removed)
    assert run(python, "-c", TOUR, server.address) == f"{__version__} {left}"
