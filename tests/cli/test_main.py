import os
import subprocess
import sys

import numpy as np

from nearfold import __version__
from nearfold.cli.main import COMMANDS, command

_WATCHED = """
import sys
from nearfold.cli.main import app
for command in sys.argv[1:]:
    app(command.split("|"), standalone_mode=False)
heavy = {"faiss", "numba", "scipy", "pyarrow", "h5py", "PIL", "aiohttp", "clevercsv"}
print("loaded:", sorted(heavy & sys.modules.keys()))
"""


def test_client_commands_load_neither_the_engine_nor_other_formats(server, name, tmp_path):
    np.save(tmp_path / "a.npy", np.eye(3))
    commands = [
        "--help",
        "serve|--help",
        f"import|{name}|a.npy",
        f"search|{name}|--like|0",
        f"info|{name}",
        f"export|{name}|a.jsonl",
        f"snapshot|{name}|a.snapshot",
    ]
    ran = subprocess.run(
        [sys.executable, "-c", _WATCHED, *commands],
        env=os.environ | {"NEARFOLD_SERVER": server.address},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert ran.stdout.endswith("loaded: []\n"), ran.stderr


def test_the_shell_can_complete_a_command(nearfold, monkeypatch):
    monkeypatch.setenv("_NEARFOLD_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "nearfold imp")
    monkeypatch.setenv("COMP_CWORD", "1")
    assert nearfold().out.split() == ["import"]


def test_the_list_of_commands_loads_none_of_them():
    script = _WATCHED.replace('"faiss"', '"numpy", "grpc"')
    ran = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True)
    assert ran.stdout.endswith("loaded: []\n"), ran.stderr


def test_each_summary_is_the_first_line_of_its_commands_help():
    for name, (_, summary) in COMMANDS.items():
        assert command(name).help.splitlines()[0] == summary


def test_the_shell_can_complete_a_flag(nearfold, monkeypatch):
    monkeypatch.setenv("_NEARFOLD_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "nearfold import --vec")
    monkeypatch.setenv("COMP_CWORD", "2")
    assert nearfold().out.split() == ["--vector-columns"]


def test_the_version_is_printed(nearfold):
    ran = nearfold("--version")
    assert (ran.status, ran.out) == (0, f"nearfold {__version__}\n")


def test_text_that_the_terminal_cannot_show_is_escaped(server, create):
    (notes := create(1)).upsert(["東京"], [[1]])
    words = ["-c", "from nearfold.cli.main import main; main()", "scroll", notes.name]
    settings = {"PYTHONIOENCODING": "ascii", "NEARFOLD_SERVER": server.address}
    ran = subprocess.run([sys.executable, *words], env=os.environ | settings, capture_output=True)
    assert rb"\u6771\u4eac" in ran.stdout, ran.stderr
