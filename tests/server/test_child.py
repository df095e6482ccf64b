"""Restarts of a real child process, on a clock that the test moves."""

import tempfile
from types import SimpleNamespace

import pytest

from nearfold.server import child as children
from nearfold.server.child import Child, runtime_folder
from nearfold.server.config import Config
from nearfold.server.processes.supervisor import Server
from tests.server.wire import LIST, http

FUSSY = """
import pathlib, time
from nearfold.server.child import report_ready, run_as_child

def main(config):
    pathlib.Path(config.data, "needed").read_text()
    report_ready()
    time.sleep(600)

run_as_child(main)
"""


@pytest.fixture
def child(tmp_path):
    (tmp_path / "fussy.py").write_text(FUSSY)
    with runtime_folder() as runtime:
        path = (("PYTHONPATH", str(tmp_path)),)
        started = Child(
            "fussy", Config(data=str(tmp_path), address="", runtime=runtime, environment=path)
        )
        yield started
        started.reap(0)


def test_a_child_that_cannot_start_has_its_reason_logged_and_is_retried_ever_later(
    child, tmp_path, caplog, monkeypatch
):
    now = 0.0
    monkeypatch.setattr(children, "time", SimpleNamespace(monotonic=lambda: now))
    for pause in 0.5, 1:
        failed = child.process
        assert failed.wait() == 1
        child.keep_running()
        assert "before it was ready: [Errno 2] No such file" in caplog.messages[-1]
        now += pause - 0.125
        child.keep_running()
        assert child.process is failed
        if pause == 1:
            (tmp_path / "needed").touch()
        now += 0.125
        child.keep_running()
        assert child.process is not failed
    assert len(caplog.messages) == 2

    assert child.wait_until_ready() == ""
    killed = child.process
    killed.kill()
    killed.wait()
    child.keep_running()
    assert child.process is not killed
    assert caplog.messages[-1] == "fussy exited with -9; starting another in 0 s"


def test_a_server_starts_under_a_tmpdir_that_no_socket_could_be_in(tmp_path, monkeypatch):
    (folder := tmp_path / ("a, b" + "x" * 100)).mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    with Server(tmp_path / "data", http="127.0.0.1:0") as server:
        assert http(server, LIST, {}).status == 200
