"""The manual's examples run, against a real server."""

import ast
from contextlib import chdir

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from nearfold.client import Client
from nearfold.server.processes.supervisor import Server
from tests.docs.pages import PAGES, ROOT
from tests.docs.runner import run_page

_ON_THE_SHARED_SERVER = [
    page for name, page in PAGES.items() if name not in ("README.md", "docs/sharding.md")
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A server on which the README's example has run. Other pages use its collection."""
    folder = tmp_path_factory.mktemp("manual")
    with Server(folder / "data", http="127.0.0.1:0") as running:
        with chdir(folder), pytest.MonkeyPatch.context() as patch:
            patch.setenv("NEARFOLD_SERVER", running.address)
            run_page(PAGES["README.md"], running)
        yield running


@pytest.fixture
def user_files(tmp_path, monkeypatch):
    """A working folder with the files that the examples take a user to have."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for name in ("embeddings", "vectors", "queries"):
        np.save(name, rng.normal(size=(100, 64)))
    (tmp_path / "plants.csv").write_text("id,width,height,kind\na,1.5,20,fern\nb,4.5,900,oak\n")
    np.savetxt("vectors.tsv", rng.normal(size=(100, 64)), delimiter="\t")
    for name in ("ids.txt", "metadata.tsv"):
        (tmp_path / name).write_text("".join(f"word{row}\n" for row in range(100)))
    (tmp_path / "dataset").mkdir()
    pq.write_table(pa.table({"embedding": [[0.5, 1.5]]}), "dataset/train-0.parquet")
    (tmp_path / "pictures").mkdir()
    for name in ("pictures/linen.jpg", "pictures/tweed.jpg", "swatch.jpg"):
        Image.fromarray(rng.integers(256, size=(32, 32), dtype=np.uint8)).save(name)
    (tmp_path / "examples").symlink_to(ROOT / "examples")


def run_and_clean_up(page, server, monkeypatch):
    monkeypatch.setenv("NEARFOLD_SERVER", server.address)
    monkeypatch.setenv("NEARFOLD_HTTP", server.http_address)
    with Client(server.address) as nf:
        before = set(nf.list_collections())
        try:
            run_page(page, server)
        finally:
            for name in set(nf.list_collections()) - before:
                nf.drop_collection(name)


def test_the_readme_leaves_an_indexed_collection(nf):
    assert nf.collection("photos").info().generation


@pytest.mark.usefixtures("user_files")
@pytest.mark.parametrize("page", _ON_THE_SHARED_SERVER, ids=str)
def test_a_page_runs(page, server, monkeypatch):
    run_and_clean_up(page, server, monkeypatch)


def test_the_sharding_page_runs_on_shards(sharded, monkeypatch):
    run_and_clean_up(PAGES["docs/sharding.md"], sharded, monkeypatch)


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_program_finds_what_it_imports_from_nearfold(path):
    imports = [
        node
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.ImportFrom) and node.module.startswith("nearfold")
    ]
    assert imports
    exec(compile(ast.Module(imports, []), path, "exec"), {})
