"""Headers, addresses from the environment, key_command and proxies."""

import asyncio
import os
import socketserver
import threading

import pytest
from client import connect
from lab import STREAMS, Raw, Says, gives, reply, writes
from project import KEY, brief, question, rows
from test_blame import request

import haltline
from haltline.protocol.errors import Refused
from haltline.protocol.secrets import Secrets
from haltline.subagents.http_policy import client_settings
from haltline.subagents.senders import keys
from haltline.subagents.senders.exchange import exchange

SECRET = "dummy-gateway-7c1e99a04b3d"
COUNTING = "echo x >> ../asked; echo dummy-token-9b41c07d-$(wc -l < ../asked)"


def speaking(api, says):
    """For a path from which the lab cannot tell the API."""

    def step(seen):
        seen.api = api
        return Raw(200, STREAMS[api](seen, says))

    return step


def with_command(project, command):
    return {"lab": project.provider(key_env=None, key_command=command)}


def times_asked(project):
    return len((project.read("../asked") or "").split())


def test_headers_and_the_query_reach_the_gateway(each_api, lab, monkeypatch):
    monkeypatch.setenv("URL", lab.url(each_api.api) + "/?team=a%20b&flag")
    monkeypatch.setenv("GATEWAY", f"Bearer {SECRET}\n")
    headers = {"X-Team": "{{ item }}", "X-Tier": 2, "authorization": {"env": "GATEWAY"}}
    provider = each_api.provider(base_url={"env": "URL"}, headers=headers)
    each_api.plan(brief("a", verify='test -z "$GATEWAY"'), providers={"lab": provider})
    lab.on("a", Raw(400, {"error": {"message": f"no {SECRET}"}}), speaking(each_api.api, writes({"a.txt": "x"})))
    assert SECRET not in each_api.cli("run", code=3) + each_api.cli("inspect", "a")
    each_api.cli("resume")
    seen = lab.seen()[-1]
    assert seen.path.partition("?")[0] in ("/v1/messages", "/v1/chat/completions", "/v1/responses")
    assert seen.path.endswith("?team=a%20b&flag")
    assert [seen.headers[name.lower()] for name in headers] == ["{{ item }}", "2", f"Bearer {SECRET}"]
    assert SECRET.encode() not in each_api.stored()


def test_a_header_of_the_request_replaces_that_of_the_sdk(project, lab):
    project.api = "anthropic"
    project.plan(question("a", params={"temperature": 0}))
    lab.on("a", gives({}))
    project.cli("run")
    headers = lab.seen()[0].headers
    assert (headers["anthropic-version"], headers["x-api-key"]) == ("2023-06-01", KEY)
    assert "authorization" not in headers


@pytest.mark.parametrize(
    ("given", "value", "message"),
    [
        ({"headers": {"X-A": f"{SECRET}\r\nX-B: 1"}}, "", "line break"),
        ({"headers": {"X-A: 1\r\nX-B": SECRET}}, "", "not the name of a header"),
        ({"headers": {"X-A": "1", "x-a": SECRET}}, "", "given twice"),
        ({"headers": {"Content-Length": 1}}, "", "set by haltline"),
        ({"headers": {"X-A": ["1"]}}, "", "must be text, or {env: NAME}"),
        ({"headers": {"X-A": {"env": SECRET}}}, "", "name of an environment variable"),
        ({"headers": {"X-A": {"env": "VALUE"}}}, f"{SECRET}\nX-B: 1", "VALUE holds a line break"),
        ({"headers": {"X-A": {"env": "VALUE"}}}, "", "VALUE is not set"),
        ({"base_url": {"env": "VALUE"}}, SECRET, "VALUE is not an http or https address"),
        ({"key_command": "true"}, "", 'both "key_env" and "key_command"'),
        ({"dialect": "azur"}, "", 'did you mean "azure"'),
        ({"dialect": "anthropic"}, "", "does not go with api"),
        ({"region": "eu-west-1"}, "", "needs platform"),
        ({"platform": "vertex", "region": "global", "project": "p"}, "", "needs api: anthropic"),
        ({"platform": "vertex", "api": "anthropic", "region": "global"}, "", 'needs "project"'),
        ({"platform": "bedrock", "api": "anthropic", "region": "a.b/c"}, "", "not the id of one"),
        ({"platform": "bedrock", "api": "anthropic", "region": "x", "key_env": None}, "", "never looks for cloud"),
    ],
)
def test_a_mistake_is_named_before_anything_is_sent(project, lab, monkeypatch, given, value, message):
    monkeypatch.setenv("VALUE", value)
    project.plan(question("a"), providers={"lab": project.provider(**given)})
    output = " ".join(project.cli("run", code=2).split())
    assert message in output
    assert SECRET not in output
    assert not lab.seen()


def test_key_command_runs_once_and_only_to_send(each_api, lab):
    each_api.write("notes.txt", "dummy-token-9b41c07d-1")
    each_api.plan(rows([1, 2, 3], context_files=["notes.txt"], canary=0), providers=with_command(each_api, COUNTING))
    lab.on("row", gives({}))
    each_api.cli("check")
    assert times_asked(each_api) == 0
    each_api.cli("run")
    each_api.cli("status")
    assert times_asked(each_api) == 1
    assert all("dummy-token-9b41c07d-1" in str(seen.headers) for seen in lab.seen())
    assert b"dummy-token-9b41c07d" not in each_api.stored()


def test_many_401s_at_once_cause_one_renewal(project, lab):
    together = threading.Barrier(4, timeout=20)

    def expired(seen):
        if seen.headers["authorization"].endswith("-2"):
            return gives({})
        together.wait()
        return Raw(401)

    project.plan(rows([1, 2, 3, 4], canary=0), providers=with_command(project, COUNTING))
    lab.on("row", expired)
    assert project.json("run")["usage"]["requests"] == 8
    assert times_asked(project) == 2


def test_a_renewal_that_fails_is_named_with_the_401(project, lab):
    command = f"test -e ../asked && echo log in again >&2 && exit 1; {COUNTING}"
    project.plan(question("a"), providers=with_command(project, command))
    lab.on("a", Raw(401))
    project.cli("run", code=3)
    assert len(lab.seen()) == 1
    assert "exited with 1: log in again" in haltline.inspect("a").fault.message


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("echo log in first >&2; exit 4", "exited with 4: log in first"),
        ("true", "printed nothing"),
        (f"echo Your key:; echo {SECRET}", "the key alone"),
        (f"echo {SECRET}; echo {SECRET} is old >&2; false", "is old"),
        ("sleep 30", "did not end"),
    ],
)
def test_a_key_command_that_fails_sends_nothing(project, lab, monkeypatch, command, message):
    if "sleep" in command:
        monkeypatch.setattr(keys, "COMMAND_SECONDS", 0.1)
    project.plan(question("a"), providers=with_command(project, command))
    project.cli("run", code=3)
    assert project.fault("a") == ("provider_error", "key")
    assert message in haltline.inspect("a").fault.message
    assert not lab.seen()
    assert SECRET.encode() not in project.stored()


def test_llama_cpp_gets_a_connection_for_each_request(project, lab):
    project.plan(question("a"), providers={"lab": project.provider(dialect="llama.cpp")})
    lab.on("a", Says(reply(result={})))
    project.cli("run")
    assert lab.seen()[0].headers["connection"] == "close"


def test_a_proxy_that_wants_a_password_is_neither_retried_nor_billed(monkeypatch):
    class Proxy(socketserver.StreamRequestHandler):
        def handle(self):
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")

    async def ask():
        client = connect("openai", "https://provider.invalid/v1", KEY)  # only the proxy is told this name
        try:
            return await exchange(request("openai"), client, Secrets(), lambda _: None)
        finally:
            await client.close()

    with socketserver.TCPServer(("127.0.0.1", 0), Proxy) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.server_address[1]}")
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        answer = asyncio.run(ask())
    assert (answer.status, answer.fault.kind, answer.billed) == (407, "provider_error", False)
    assert "HTTPS_PROXY" in answer.fault.message


@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "all_proxy"])
def test_a_socks_proxy_is_refused_only_where_it_would_be_used(lab, monkeypatch, variable):
    monkeypatch.setenv(variable, f"socks5h://me:{SECRET}@127.0.0.1:{lab.server_port}")
    with pytest.raises(Refused, match=f"{variable.upper()} names a socks5h://") as refusal:
        client_settings("https://provider.invalid")
    assert SECRET not in str(refusal.value)
    assert not client_settings(lab.url("openai"))["trust_env"]
    monkeypatch.setenv("NO_PROXY", ".invalid")
    assert client_settings("https://provider.invalid")["trust_env"]


def test_check_loads_neither_asyncio_nor_an_sdk(project):
    project.write(".env", "GATEWAY=x")
    keys = {"api": "anthropic", "platform": "bedrock", "region": "x", "key_env": None, "key_command": COUNTING}
    provider = project.provider(**keys, headers={"X-A": {"env": "GATEWAY"}})
    project.plan(question("a"), env_file=".env", providers={"lab": provider})
    child = project.start("check", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    output, _ = child.communicate()
    loaded = {line.rpartition("|")[2].strip() for line in output.splitlines()}
    assert (child.returncode, loaded & {"dotenv", "asyncio", "anthropic", "botocore"}) == (0, {"dotenv"})


def test_doctor_names_a_key_command_that_fails(project, lab):
    project.plan(question("a"), providers=with_command(project, "echo log-in-first >&2; false"))
    assert "log-in-first" in project.cli("doctor", "--yes", code=3)
    assert not lab.seen()
