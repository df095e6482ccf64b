import os
import socket
import subprocess
import sys

import pytest

from nearfold.client.addresses import is_loopback


@pytest.mark.parametrize(
    "address",
    [
        *("localhost", "LOCALHOST.:1", "app.localhost:1", "127.0.0.1:1", "127.8.9.1", "127.1:1"),
        *("[::1]:1", "::1", "[::ffff:127.0.0.1]:1", "0.0.0.0:1", "[::]:1", "dns:///localhost:1"),
        *("dns:127.0.0.1:1", "ipv4:127.0.0.1:1,127.0.0.2:1", "ipv6:[::1]:1"),
    ],
)
def test_every_way_to_write_this_machine_is_loopback(address):
    assert is_loopback(address)


@pytest.mark.parametrize(
    "address",
    ["192.0.2.1:1", "localhost.example:1", "127.0.0.1.example", "[2001:db8::1]:1", "dns:7450", ""],
)
def test_other_addresses_are_not(address):
    assert not is_loopback(address)


def test_a_command_reaches_a_local_server_past_any_proxy(server):
    with socket.socket() as proxy:  # Bound but not listening, it refuses every connection.
        proxy.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        environment = {k: v for k, v in os.environ.items() if "proxy" not in k.lower()}
        environment |= dict.fromkeys(("http_proxy", "https_proxy", "grpc_proxy"), url)
        script = "from nearfold.cli.main import main; main()"
        command = [sys.executable, "-c", script, "list", "--server", server.address]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
