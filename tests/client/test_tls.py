"""A real server with keys and mutual TLS, from the client's side."""

import asyncio
from dataclasses import replace

import pytest
import trustme
from typer.testing import CliRunner

from nearfold.cli.main import app
from nearfold.client import (
    AsyncClient,
    Client,
    InvalidArgumentError,
    PermissionDeniedError,
    Tls,
    UnauthenticatedError,
    UnavailableError,
)
from nearfold.server.processes.supervisor import Server

KEY, READ_ONLY_KEY = "full-key-0123456789abcdef", "read-only-key-0123456789abcdef"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(path / "ca.pem")
    trustme.CA().cert_pem.write_to_path(path / "other-ca.pem")
    for name in ("server", "client"):
        issued = authority.issue_cert(f"{name}.test", "127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(path / f"{name}.pem")
        issued.private_key_pem.write_to_path(path / f"{name}.key")
    return path


@pytest.fixture(scope="module")
def tls(folder):
    return Tls(ca=folder / "ca.pem", cert=folder / "client.pem", key=folder / "client.key")


@pytest.fixture(scope="module")
def secured(folder, tls):
    with Server(
        folder / "data",
        api_keys=[KEY],
        read_only_keys=[READ_ONLY_KEY],
        tls_cert=folder / "server.pem",
        tls_key=folder / "server.key",
        tls_client_ca=folder / "ca.pem",
    ) as server:
        with Client(server.address, api_key=KEY, tls=tls) as nf:
            nf.create_collection("c", 1).upsert("a", [1])
        yield server.address


def count(address, tls, api_key=KEY):
    with Client(address, api_key=api_key, tls=tls) as nf:
        return nf.collection("c").count()


def test_both_clients_connect_with_mutual_tls(secured, tls):
    async def main():
        async with AsyncClient(secured, api_key=KEY, tls=tls) as nf:
            return await nf.collection("c").count()

    assert asyncio.run(main()) == count(secured, replace(tls, server_name="server.test")) == 1


def test_the_systems_roots_are_trusted_when_no_authority_is_named(secured, tls, monkeypatch):
    with pytest.raises(UnavailableError):
        count(secured, replace(tls, ca=None))
    monkeypatch.setenv("SSL_CERT_FILE", str(tls.ca))
    assert count(secured, replace(tls, ca=None)) == 1


def test_no_call_is_made_unless_each_side_trusts_the_other(secured, tls, folder):
    other_authority, other_name = replace(tls, ca=folder / "other-ca.pem"), "other.test"
    for wrong in (False, Tls(ca=tls.ca), other_authority, replace(tls, server_name=other_name)):
        with pytest.raises(UnavailableError):
            count(secured, wrong)


def test_keys_that_do_not_suffice_raise_their_errors(secured, tls):
    with pytest.raises(UnauthenticatedError):
        count(secured, tls, api_key="")
    with Client(secured, api_key=READ_ONLY_KEY, tls=tls) as nf:
        assert nf.collection("c").count() == 1
        with pytest.raises(PermissionDeniedError):
            nf.collection("c").delete("a")


def test_a_private_key_given_as_text_stays_out_of_the_error(tls):
    with pytest.raises(InvalidArgumentError) as caught:
        Client(tls=replace(tls, key=tls.key.read_text()))
    assert "PRIVATE" not in str(caught.value)


def test_commands_connect_by_flags_and_variables(secured, tls):
    flags = ["--server", secured, "--tls-ca", str(tls.ca), "--client-cert", str(tls.cert)]
    variables = {"NEARFOLD_API_KEY": READ_ONLY_KEY, "NEARFOLD_CLIENT_KEY": str(tls.key)}
    result = CliRunner().invoke(app, ["load", "c", "--duration", "0.05", *flags], env=variables)
    assert result.exit_code == 0
