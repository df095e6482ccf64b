import ssl
import subprocess
import sys

import grpc
import pytest

from nearfold.server.processes.supervisor import Server
from tests.server.wire import LIST, OWN_CONNECTION, connect, ended, http

REQUEST = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pems")
    for name in ("server", "client", "stranger"):
        files = f"-subj /CN={name} -keyout {name}.key -out {name}.crt"
        command = f"openssl {REQUEST} {files} -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def server(pems):
    with Server(
        pems / "data",
        http="127.0.0.1:0",
        tls_cert=pems / "server.crt",
        tls_key=pems / "server.key",
        tls_client_ca=pems / "client.crt",
    ) as running:
        yield running


@pytest.mark.parametrize(
    ("name", "status"), [("client", "OK"), ("stranger", "UNAVAILABLE"), (None, "UNAVAILABLE")]
)
def test_grpc_takes_only_a_trusted_certificate(server, pems, name, status):
    own = [(pems / f"{name}.{kind}").read_bytes() for kind in ("key", "crt") if name]
    credentials = grpc.ssl_channel_credentials((pems / "server.crt").read_bytes(), *own)
    with grpc.secure_channel(server.address, credentials, OWN_CONNECTION) as channel:
        assert ended(channel, LIST).code().name == status


def test_neither_port_speaks_plain_text(server):
    with connect(server) as channel:
        assert ended(channel, LIST).code() is grpc.StatusCode.UNAVAILABLE
    with pytest.raises(ConnectionError):
        http(server, "/livez")


def test_http_needs_a_trusted_certificate_for_all_but_health(server, pems):
    def context(name=None):
        made = ssl.create_default_context(cafile=pems / "server.crt")
        if name:
            made.load_cert_chain(pems / f"{name}.crt", pems / f"{name}.key")
        return made

    assert http(server, LIST, {}, tls=context("client")).status == 200
    assert http(server, LIST, {}, tls=context()).status == 401
    assert http(server, "/metrics", tls=context()).status == 401
    assert http(server, "/readyz", tls=context()).status == 200
    with pytest.raises((ssl.SSLError, ConnectionError)):
        http(server, LIST, {}, tls=context("stranger"))


def test_the_images_health_check_works_under_mutual_tls(server, pems, pytestconfig):
    def check(**variables):
        script = pytestconfig.rootpath / "deploy" / "image" / "health.py"
        variables["NEARFOLD_HTTP"] = server.http_address
        return subprocess.run([sys.executable, script], env=variables, capture_output=True)

    assert check(NEARFOLD_TLS_CERT=str(pems / "server.crt")).returncode == 0
    assert check().returncode == 1
