import os
import subprocess
import sys

import numpy as np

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
