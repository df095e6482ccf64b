"""Kernels come from the disk cache, but never after a change to anything compiled into them."""

import importlib
import sys
from unittest.mock import patch

import pytest
from numba.core.dispatcher import Dispatcher

from nearfold.index.jit import _inputs, compiling

SOURCES = {
    "__init__": "",
    "constants": "import numpy as np\nOFFSET = 1\nTABLE = np.arange(5000)\nUNUSED = 5",
    "callee": """
from nearfold.index.jit import kernel
from sample import constants
from sample.constants import TABLE

@kernel
def scaled(x, factor=10):
    return factor * x + constants.OFFSET + TABLE[2500] - 2500
""",
    "caller": """
from nearfold.index.jit import kernel
from sample.callee import scaled

@kernel
def outer(x):
    return scaled(x)
""",
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Imports the package anew after an edit. Returns `outer(2)`, and whether it was cached."""
    (tmp_path / "sample").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(old="", new=""):
        for name, source in SOURCES.items():
            path, edited = tmp_path / "sample" / f"{name}.py", source.replace(old, new)
            if not path.exists() or path.read_text() != edited:
                path.write_text(edited)
        try:
            outer = importlib.import_module("sample.caller").outer
            return outer(2), bool(outer.stats.cache_hits)
        finally:
            for name in [name for name in sys.modules if name.partition(".")[0] == "sample"]:
                del sys.modules[name]

    return run


def test_a_kernel_is_compiled_again_only_when_something_that_it_uses_has_changed(run):
    assert run() == (21, False)
    assert run() == run("UNUSED = 5", "UNUSED = 6") == (21, True)
    assert run("factor * x", "factor - x") == (9, False)
    assert run("factor=10", "factor=20") == (41, False)
    assert run("OFFSET = 1", "OFFSET = 2") == (22, False)
    assert run("UNUSED = 5", "TABLE[2500] += 3") == (24, False)


def test_a_kernel_runs_where_no_cache_folder_is_writable(run):
    with patch("tempfile.TemporaryFile", side_effect=PermissionError):  # How Numba tries a folder.
        assert run() == run() == (21, False)


def test_a_kernel_runs_when_the_cache_cannot_be_saved(run):
    with patch("os.replace", side_effect=OSError("the disk is full")):
        assert run() == (21, False)


def test_no_kernel_of_the_engine_has_a_key_that_differs_between_processes():
    importlib.import_module("nearfold.index.database")
    modules = [module for name, module in sys.modules.items() if name.startswith("nearfold.")]
    kernels = {x for module in modules for x in vars(module).values() if isinstance(x, Dispatcher)}
    assert len(kernels) > 30
    for each in kernels:
        assert " at 0x" not in repr([*_inputs(each.py_func)]), each


def test_compiling_reports_a_kernel_but_not_its_callees_nor_one_from_the_cache(run):
    reported = []
    with compiling(reported.append):
        run()
        run()
    assert reported == ["outer"]
