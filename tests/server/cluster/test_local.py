"""`--ray local`, and what a server checks before it uses Ray."""

import ipaddress
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from nearfold.client import Client
from nearfold.server.cluster.environment import ray_environment
from nearfold.server.processes.supervisor import Server, StartError
from tests.index.stores import SETTINGS, started
from tests.server.cluster.nodes import family, open_files
from tests.server.wire import eventually


def addresses(pids):
    """Both ends of every internet socket that the processes hold."""
    held = {file for pid in pids for file in open_files(pid)}
    for table in ("tcp", "tcp6", "udp", "udp6"):
        for line in Path("/proc/net", table).read_text().splitlines()[1:]:
            _, own, peer, *_, inode = line.split()[:10]
            if f"socket:[{inode}]" in held:
                for end in (own,) if peer.endswith(":0000") else (own, peer):
                    raw = bytes.fromhex(end.partition(":")[0])
                    words = (raw[at : at + 4][::-1] for at in range(0, len(raw), 4))
                    address = ipaddress.ip_address(b"".join(words))
                    yield getattr(address, "ipv4_mapped", None) or address


@pytest.fixture
def longest_tmpdir(monkeypatch):
    """As long as one that the server uses can be, and longer than a Mac's."""
    with tempfile.TemporaryDirectory(prefix="x" * 53, dir="/tmp") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)


def test_a_local_cluster_keeps_to_loopback_and_ends_with_its_server(tmp_path, longest_tmpdir):
    with Server(tmp_path, ray="local") as server, Client(server.address) as nf:
        (note,) = longest_tmpdir.glob("*/ray.address")
        assert stat.S_IMODE(note.parent.stat().st_mode) == 0o700
        items = nf.create_collection("c", dim=2)
        items.upsert("a", [1, 2])
        assert items.search([1, 1]).ids == ["a"]
        pids = [member for pid in server.pids for member in family(pid)]
        found = list(addresses(pids))
    assert len(found) > 10
    assert all(address.is_loopback for address in found)
    eventually(lambda: not any(map(open_files, pids)))


def test_one_machine_never_imports_ray():
    modules = "nearfold.cli.main, nearfold.server.processes.worker, nearfold.server.gateway.app"
    code = f"import sys, {modules}; sys.exit('ray' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_without_ray_the_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(StartError, match=r"pip install 'nearfold\[ray\]'"):
        Server(tmp_path, ray="local").start()


def test_beyond_loopback_ray_must_check_tokens(monkeypatch):
    monkeypatch.delenv("RAY_AUTH_MODE", raising=False)
    assert ray_environment("0.0.0.0:6379")["RAY_AUTH_MODE"] == "token"
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    with pytest.raises(ValueError, match="RAY_AUTH_MODE=token"):
        ray_environment("0.0.0.0:6379")
    assert ray_environment("127.0.0.1:6379")["RAY_AUTH_MODE"] == "disabled"
    assert ray_environment("local")["RAY_AUTH_MODE"] == "token"


def test_a_folder_of_whole_collections_is_not_hidden_behind_ray(tmp_path):
    with started(tmp_path) as database:
        database.create("photos", SETTINGS)
    with pytest.raises(StartError, match="collections that --ray would not serve"):
        Server(tmp_path, ray="local").start()
