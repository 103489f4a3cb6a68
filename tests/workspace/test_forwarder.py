"""The forwarder reaches what is named and nothing else. Every name here stands for this test's own server."""

import asyncio
import socket
import sys

import pytest
from confining import need_copies
from lab import Raw, writes
from project import brief

import haltline
from haltline.briefs.models import destination
from haltline.workspace.sandbox.forwarder import Forwarder


@pytest.fixture
def looked_up(monkeypatch):
    """Every name leads to 127.0.0.1."""
    names, look_up = [], socket.getaddrinfo

    def to_loopback(host, *args, **keys):
        names.append(host)
        return look_up("127.0.0.1", *args, **keys)

    monkeypatch.setattr(socket, "getaddrinfo", to_loopback)
    return names


def through_it(named, request, environ=None):
    """This returns the answer, what the server was sent, and what was refused. PORT stands for the server's."""

    async def main():
        got = []

        async def serve(reader, writer):
            got.append(await reader.readuntil(b"\r\n\r\n"))
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            writer.write(await reader.read())
            writer.close()

        async with await asyncio.start_server(serve, "127.0.0.1") as server:
            port = str(server.sockets[0].getsockname()[1])
            variables = {name: value.replace("PORT", port) for name, value in (environ or {}).items()}
            forwarder = Forwarder([destination(each.replace("PORT", port)) for each in named], variables)
            listening = socket.create_server(("127.0.0.1", 0))
            await forwarder.serve_as_proxy(listening)
            reader, writer = await asyncio.open_connection(*listening.getsockname())
            writer.write(request.replace("PORT", port).encode())
            writer.write_eof()
            answer = await asyncio.wait_for(reader.read(), 30)
            writer.close()
            await forwarder.close()
        return answer.decode(), [each.decode().replace(port, "PORT") for each in got], forwarder.refused

    return asyncio.run(main())


@pytest.mark.parametrize("host", ["shop.test", "SHOP.test.", "a.b.wild.test"])
def test_a_tunnel_carries_everything_both_ways(looked_up, host):
    body = "x" * 300_000
    answer, got, _ = through_it(
        ["shop.test:PORT", "*.wild.test:PORT"], f"CONNECT {host}:PORT HTTP/1.1\r\n\r\nhi\r\n\r\n{body}"
    )
    assert answer.startswith("HTTP/1.1 200") and answer.endswith(body) and got == ["hi\r\n\r\n"]


def test_a_plain_request_goes_on_as_a_server_expects_it(looked_up):
    request = "GET http://shop.test:PORT/a?b=1 HTTP/1.1\r\nHost: shop.test\r\nProxy-Connection: keep-alive\r\n\r\n"
    assert through_it(["shop.test:PORT"], request)[1] == [
        "GET /a?b=1 HTTP/1.1\r\nHost: shop.test\r\nConnection: close\r\n\r\n"
    ]


@pytest.mark.parametrize(
    "first_line",
    [
        "CONNECT other.test:PORT",
        "CONNECT web.test:PORT",
        "CONNECT notshop.test:PORT",
        "CONNECT wild.test:PORT",
        "CONNECT notwild.test:PORT",
        "CONNECT other.test\0.wild.test:PORT",
        "CONNECT 127.0.0.1:PORT",
        "GET http://shop.test:PORT@other.test:PORT/",
        "GET /",
    ],
)
def test_all_else_is_refused_before_any_name_is_looked_up(looked_up, first_line):
    answer, got, _ = through_it(["shop.test:PORT", "*.wild.test:PORT", "web.test"], f"{first_line} HTTP/1.1\r\n\r\n")
    assert answer.startswith("HTTP/1.1 403") and not got and set(looked_up) <= {"127.0.0.1"}


@pytest.mark.parametrize("request_", ["\r\n\r\n", "\x16\x03garbage", "CONNECT [:99999 HTTP/1.1\r\n\r\n"])
def test_what_is_no_request_is_hung_up_on(request_):
    assert through_it(["shop.test"], request_) == ("", [], [])


def test_it_goes_out_through_the_users_own_proxy():
    environ = {"HTTPS_PROXY": "http://me:word@127.0.0.1:PORT"}
    _, got, _ = through_it(["shop.test"], "CONNECT shop.test:443 HTTP/1.1\r\n\r\n", environ)
    assert got == [
        "CONNECT shop.test:443 HTTP/1.1\r\nHost: shop.test:443\r\nProxy-Authorization: Basic bWU6d29yZA==\r\n\r\n"
    ]


def test_a_client_that_knows_no_proxy_finds_a_named_host_and_a_refused_one_is_named(project, lab, looked_up):
    need_copies(project.root)
    port = lab.server_port
    direct = f"import http.client as h; c = h.HTTPConnection('db.test', {port}); "
    direct += "c.request('POST', '/', '{}'); c.getresponse()"
    by_proxy = f"import urllib.request as u; u.urlopen('http://other.test:{port}/', b'{{}}')"
    verify = f'{sys.executable} -Sc "{direct}"\n{sys.executable} -Sc "{by_proxy}"'
    project.plan(brief("a", verify=verify), sandbox={"network": [f"db.test:{port}"]})
    lab.on("a", writes({"a.txt": "a"}))
    lab.on("", Raw(200))
    haltline.run()
    assert len(lab.seen("")) == 1 and f"{{network: [other.test:{port}]}}" in haltline.inspect("a").diagnosis
