import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import typer
from grpc import StatusCode

from nearfold.cli.main import app
from nearfold.server import logs
from nearfold.server.processes.supervisor import Server, StartError
from nearfold.server.resources import usable_cpus
from tests.server.wire import LIST, bearer, connect, ended, eventually, health, stalled


def test_every_flag_has_its_variable_and_its_place_in_the_manual(pytestconfig):
    manual = (pytestconfig.rootpath / "docs" / "operations.md").read_text()
    for option in typer.main.get_command(app).commands["serve"].params:
        assert option.envvar == "NEARFOLD_" + option.opts[0][2:].replace("-", "_").upper()
        assert f"`{option.opts[0]}" in manual


def test_flags_and_variables_reach_the_server_as_its_settings(nearfold, monkeypatch, tmp_path):
    asked = []

    def start(server):
        asked.append(server)
        raise StartError("far enough")

    monkeypatch.setattr(Server, "start", start)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(logs, "configure", lambda *_, **__: None)
    monkeypatch.setenv("NEARFOLD_SNAPSHOT", "/a,1.zip:/b.zip")
    flags = "--api-key a,b --api-key c --allowed-host X.test --tls-key k.pem --freeze-effort"
    assert "far enough" in nearfold("serve", "--data", tmp_path, *flags.split()).err
    (server,) = asked
    assert (server.path, server.tls_key) == (tmp_path, str(Path("k.pem").absolute()))
    assert (server.api_keys, server.allowed_hosts) == (("a", "b", "c"), ("x.test",))
    assert (server.snapshots, server.freeze_effort) == (("/a,1.zip", "/b.zip"), True)
    assert (server.listen, server.http) == ("127.0.0.1:7450", "127.0.0.1:7451")
    assert (server.workers, server.max_queue, server.log_level) == (usable_cpus(), 1024, "INFO")


def test_sigterm_drains_calls_and_the_json_log_has_no_key(tmp_path):
    variables = {
        "NEARFOLD_DATA": str(tmp_path),
        "NEARFOLD_API_KEY": "first-secret,second-secret",
        "NEARFOLD_LOG_LEVEL": "debug",
    }
    flags = ["--listen", "127.0.0.1:0", "--http", "off", "--workers", "1"]
    with subprocess.Popen(
        [Path(sys.executable).with_name("nearfold"), "serve", *flags],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            server = SimpleNamespace(address=process.stdout.readline().split()[-1])
            metadata = [*bearer("second-secret"), ("x-request-id", "drained")]
            with connect(server) as channel:
                assert ended(channel, LIST, metadata=bearer("wrong-secret")).code().name != "OK"
                with stalled(channel, LIST, 1, metadata) as (call,):
                    health(channel)  # Calls arrive in order, so the server has the one before.
                    process.send_signal(signal.SIGTERM)
                    eventually(lambda: ended(channel, LIST).code() is StatusCode.UNAVAILABLE)
                assert call.code() is StatusCode.OK
            _, log = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 0
    assert "secret" not in log
    lines = [json.loads(line) for line in log.splitlines()]
    (drained,) = [line for line in lines if line.get("request_id") == "drained"]
    assert (drained["method"], drained["status"]) == ("ListCollections", "OK")
