"""Runs a page's Python and shell blocks, in order, against a server."""

import io
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from unittest import mock

import pytest

from nearfold.cli.main import command as load_command
from nearfold.cli.main import main

NOT_RUN = {
    r"nearfold (serve|demo)\b": "starts another server; tests/cli runs both",
    r"(make|pytest|\.ci/run)\b": "runs these tests",
    r"python -m benchmarks\.": "takes minutes, and needs data sets",
    r"pip install ": "changes the environment",
    r"(docker|ray) ": "needs Docker, or several machines",
    r"examples/grpcurl|\(cd examples/node|locust ": "needs a tool that the tests do not install",
    r"uvicorn |curl localhost:8000/": "needs FastAPI",
    r"python examples/": "downloads a model",
}
"""The commands that cannot run here, and why. test_references checks their flags and files."""

_SHORTER = {"load": ["--duration", "0.2"], "evaluate": ["--sessions", "2"]}
_MISSED_THRESHOLD = 3
_VARIABLES = r"(export )?(\w+=(\$\(.*?\)|\S*) *)*"
_STRICT_SHELL = 'set -euo pipefail; curl() { command curl --fail-with-body --noproxy "*" "$@"; }'
_TOOLS = {"curl": "curl", "examples/curl.sh": "curl", "jq": "jq"}
"""The programs that run in a real shell, and what each needs installed."""


def commands(script):
    """A shell block's commands, without comments and each on one line."""
    lines = (re.sub(r"(^|\s)#.*", "", line) for line in script.replace("\\\n", "").splitlines())
    return [line.strip() for line in lines if line.strip()]


def run_page(page, server):
    """The blocks share their variables. The default addresses become those of `server`."""
    namespace, shell = {"__name__": "__main__"}, Shell()
    for block in page.blocks:
        code = re.sub(r"(127\.0\.0\.1|localhost):7450", server.address, block.code)
        code = re.sub(r"(127\.0\.0\.1|localhost):7451", server.http_address, code)
        if block.language == "python":
            assert "Client()" not in code, "spell out the address, so that it can be replaced"
            exec(compile("\n" * block.line + code, page.path, "exec"), namespace)
        elif block.language == "sh":
            subprocess.run(["bash", "-n"], input=code, text=True, check=True)  # Syntax only.
            for command in commands(code):
                shell.run(command)
        else:
            assert block.language in ("json", "text"), f"{page}:{block.line} needs a language"


class Shell:
    """Runs `nearfold` in this process, which saves its start-up time, and the rest in bash."""

    def __init__(self):
        self._setup = [_STRICT_SHELL]

    def run(self, line):
        command = line[re.match(_VARIABLES, line).end() :]
        if not command:
            self._setup.append(line)
        elif any(re.match(pattern, command) for pattern in NOT_RUN):
            if command.startswith("nearfold "):
                _parse(*shlex.split(command.removesuffix("&"))[1:])
        elif command.startswith("nearfold "):
            command, _, consumer = command.partition(" | ")
            output = _nearfold(*shlex.split(command)[1:])
            if consumer:
                assert self._bash(consumer, output), line
        else:
            self._bash(command)

    def _bash(self, command, stdin=""):
        program = command.split()[0]
        assert program in _TOOLS, f"say in runner.py whether this can run: {command}"
        if not shutil.which(_TOOLS[program]):
            pytest.skip(f"{_TOOLS[program]} is not installed")
        script = "\n".join([*self._setup, command])
        done = subprocess.run(["bash", "-c", script], input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout


def _parse(name, *arguments):
    load_command(name).make_context(name, list(arguments))


def _nearfold(name, *arguments):
    argv = ["nearfold", name, *arguments, *_SHORTER.get(name, [])]
    with (
        mock.patch.object(sys, "argv", argv),
        redirect_stdout(io.StringIO()) as output,
        pytest.raises(SystemExit) as ended,
    ):
        main()
    # Whether a load test meets its latency threshold depends on the machine.
    assert ended.value.code in ((0, _MISSED_THRESHOLD) if name == "load" else (0,)), argv
    return output.getvalue()
