"""Proxies and certificates, which are treated alike for providers and for MCP servers."""

import asyncio
import shutil
import ssl
import subprocess

import pytest
from lab import Lab, Says, reply
from project import need
from test_blame import ask, offer

from haltline.protocol.errors import Refused
from haltline.protocol.faults import Faulted
from haltline.subagents.http_policy import client_settings, is_this_computer


@pytest.fixture
def secure_lab(tmp_path):
    """A lab behind TLS, whose certificate is cert.pem."""
    openssl = need(shutil.which("openssl"), "the openssl program")
    options = "req -x509 -nodes -newkey rsa:2048 -keyout key.pem -out cert.pem -subj /CN=lab"
    argv = [openssl, *options.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(argv, cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")

    class SecureLab(Lab):
        def get_request(self):
            connection, address = super().get_request()
            return context.wrap_socket(connection, server_side=True), address

        def url(self, api):
            return super().url(api).replace("http:", "https:")

    server = SecureLab()
    yield server
    server.close()


def is_reached_by_mcp(lab, root):
    """The lab is no MCP server, so the start fails either way."""
    lab.log.clear()
    lab.scripts.clear()
    with pytest.raises(Faulted):
        asyncio.run(offer(root, lab.url("openai")))
    return bool(lab.seen())


def test_this_computer_is_reached_with_the_users_certificates_and_no_proxy(secure_lab, lab, monkeypatch, tmp_path):
    monkeypatch.setenv("HTTPS_PROXY", lab.url("anthropic"))
    assert ask(secure_lab, "openai", Says(reply()))[0].fault.cause == "unreachable"
    assert not is_reached_by_mcp(secure_lab, tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    assert ask(secure_lab, "openai", Says(reply()))[0].reply == reply()
    assert is_reached_by_mcp(secure_lab, tmp_path)


def test_which_hosts_are_this_computer():
    assert all(map(is_this_computer, ["localhost", "app.localhost", "127.0.0.2", "::1", "0.0.0.0"]))
    assert not any(map(is_this_computer, ["127.example.com", "localhost.example.com", "notlocalhost", "192.0.2.1"]))


def test_certificates_that_cannot_be_read_are_named(monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    with pytest.raises(Refused, match="SSL_CERT_FILE"):
        client_settings("https://127.0.0.1")
