"""Settings that are refused before any process starts."""

import socket

import pytest

from nearfold.server.config import Config
from nearfold.server.processes.supervisor import Server, StartError
from nearfold.server.resources import usable_cpus
from nearfold.server.sockets import reserve


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"listen": "0.0.0.0:0"}, "no API key"),
        ({"listen": "[::]:0"}, "no API key"),
        ({"http": "0.0.0.0:0"}, "no API key"),
        ({"listen": "7450"}, "HOST:PORT"),
        ({"api_keys": [""]}, "not empty"),
        ({"api_keys": ["same"], "read_only_keys": ["same"]}, "both"),
        ({"workers": 0}, "--workers"),
        ({"monitor_budget": float("nan")}, "--monitor-budget"),
        ({"log_level": "loud"}, "--log-level"),
        ({"tls_client_ca": "ca.pem"}, "--tls-cert"),
        ({"tls_cert": __file__, "tls_key": __file__}, "PEM"),
        ({"snapshots": ["photos.zip"]}, "--read-only"),
    ],
)
def test_bad_settings_are_named_and_leave_nothing_behind(tmp_path, settings, message):
    with pytest.raises(StartError, match=message):
        Server(tmp_path / "data", **settings).start()
    assert not (tmp_path / "data").exists()


def test_a_key_given_as_a_string_does_not_become_a_key_for_each_letter(tmp_path):
    with pytest.raises(TypeError):
        Server(tmp_path, api_keys="secret")


def test_printing_the_settings_shows_no_key():
    assert "secret" not in repr(Config(data="", address="", runtime="", api_keys=("secret",)))


def test_a_child_gets_the_same_config_and_can_hash_it(tmp_path):
    config = Config(api_keys=["key"], snapshots=[tmp_path], environment=(("NAME", "value"),))
    assert {Config.from_json(config.to_json())} == {config}


def test_a_port_is_busy_even_if_its_owner_would_share_it(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0), reuse_port=True) as other,
        pytest.raises(StartError, match="already in use"),
    ):
        Server(tmp_path, listen=f"127.0.0.1:{other.getsockname()[1]}").start()


def test_a_reserved_port_is_busy_before_anything_listens(tmp_path):
    with (
        reserve("127.0.0.1:0", loopback_only=True) as address,
        pytest.raises(StartError, match="already in use"),
    ):
        Server(tmp_path, listen=address).start()


@pytest.mark.parametrize(
    ("files", "cpus"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "10000 100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
    ],
)
def test_a_containers_quota_bounds_the_cpus(tmp_path, monkeypatch, files, cpus):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cpus(tmp_path) == cpus
