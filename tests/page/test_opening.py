"""`review --web` starts a browser, or says why it cannot serve."""

import socket
from http.client import HTTPConnection
from urllib.parse import urlsplit

from project import brief, until


def answer_to(address):
    parts = urlsplit(address)
    connection = HTTPConnection(parts.netloc)
    try:
        connection.request("GET", parts.path)
        response = connection.getresponse()
        return response.status, response.getheader("Location")
    finally:
        connection.close()


def test_the_browser_gets_a_code_that_leads_to_the_token_once(project, monkeypatch):
    project.plan(brief("a"))
    project.write("browser", '#!/bin/sh\necho "$1" > opened\n')
    (project.root / "browser").chmod(0o755)
    monkeypatch.setenv("BROWSER", str(project.root / "browser"))
    address = project.start("review", "--web").stdout.readline().strip()
    opened = until(lambda: project.read("opened")).strip()

    assert urlsplit(address).path.strip("/") not in opened
    assert answer_to(opened) == (302, urlsplit(address).path)
    assert answer_to(opened) == (403, None)
    assert answer_to(address) == (200, None)


def test_a_port_that_is_taken_is_named(project):
    project.plan(brief("a"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert f"cannot listen on port {port}" in project.cli("review", "--web", "--no-open", "--port", port, code=2)


def test_no_page_is_served_for_a_folder_with_no_plan(project):
    assert "plan.yaml" in project.cli("review", "--web", "--no-open", code=2)
