"""The review page, as a real server and in a real Chromium. conftest.py makes fixtures of these."""

import shutil
from contextlib import contextmanager
from subprocess import PIPE

from project import need

EVIL = "</pre></script><img src=x onerror=\"document.title='hit'\"><script>document.title='hit'</script>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PATIENCE_MS = 60_000


def serve(project, *options):
    """The server's process, and its address."""
    server = project.start("review", "--web", "--no-open", *options, stderr=PIPE)
    address = server.stdout.readline().strip()
    assert address.startswith("http://127.0.0.1:"), server.stderr.read()
    return server, address


@contextmanager
def chromium():
    from playwright.sync_api import expect, sync_playwright

    program = need(shutil.which("chromium") or shutil.which("google-chrome"), "Chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=QUIET) as browser:
        yield browser


class Tabs:
    """Each tab is watched for errors of its scripts, for breaches of its policy, and for requests to elsewhere."""

    def __init__(self, browser):
        self.browser = browser
        self.troubles = []

    def open(self, address, width=1400, height=900, theme="light"):
        tab = self.browser.new_page(viewport={"width": width, "height": height}, color_scheme=theme)
        tab.set_default_timeout(PATIENCE_MS)
        tab.on("pageerror", lambda error: self.troubles.append(str(error)))
        tab.on("console", lambda said: "Content Security Policy" in said.text and self.troubles.append(said.text))
        own = address.partition("?")[0].rpartition("/")[0]
        tab.on("request", lambda request: request.url.startswith(own) or self.troubles.append(request.url))
        opened = tab.goto(address)
        assert opened.status < 500, tab.inner_text("main")
        return tab
