"""How cost grows: each measure is taken at one size and at ten times that, and the ratio should be about 10 or less.

    python benchmarks/growth.py [NAME ...]

To add a measure, write a function that takes the bench and a size and returns seconds, and list it in MEASURES.
"""

import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import HALTLINE, bench
from server import events, message


def sources(bench, size, url, brief):
    """A repository with a source file and a note for each item, and a brief over the source files."""
    keys = {"for_each": {"files": "src/*.py"}, "task": "Work on EDIT<{{ item }}>."}
    folder, _ = bench.job("haltline", "ok-0", 0, 4, keys | brief)
    plan = json.loads((folder / "plan.yaml").read_text())
    del plan["briefs"][0]["key"], plan["briefs"][0]["output_schema"]
    plan["providers"]["bench"]["base_url"] = url
    (folder / "plan.yaml").write_text(json.dumps(plan))
    for name in ("src", "notes"):
        (folder / name).mkdir()
    (folder / "src/style.md").write_text("Be brief.\n")
    for number in range(size):
        (folder / f"src/m{number}.py").write_text("n = 0\n")
        (folder / f"notes/on_m{number}.txt").write_text("A note.\n")
    subprocess.run(["git", "init", "-q"], cwd=folder, env=bench.env, check=True)
    return folder


def seconds(bench, folder, command, proof):
    measured = bench.measure(folder, [*HALTLINE, command])
    if proof not in measured.said:
        raise SystemExit(f"{command} did not do the job: {measured.said}")
    return measured.cpu


def check_with_a_glob_for_each_item(bench, size):
    brief = {"allowed_files": ["{{ item }}"], "context_files": ["**/*_{{ item.stem }}.txt"]}
    return seconds(bench, sources(bench, size, bench.url, brief), "check", f"valid: {size:,} units")


class Editor(BaseHTTPRequestHandler):
    """A model that rewrites the file that the task names."""

    def do_POST(self):
        asked = self.rfile.read(int(self.headers["content-length"])).decode()
        edit = {"path": re.search(r"EDIT<(.*?)>", asked)[1], "content": "n = 1\n"}
        whole = message(json.loads(asked), "ok")
        whole["content"] = [{"type": "text", "text": json.dumps({"summary": "Edited it.", "files": [edit]})}]
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write("".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events(whole)).encode())

    def log_message(self, *_):
        pass


def edits_with_a_context_glob(bench, size):
    brief = {"allowed_files": ["{{ item }}"], "context_files": ["**/*.md"]}
    with ThreadingHTTPServer(("127.0.0.1", 0), Editor) as editor:
        threading.Thread(target=editor.serve_forever, daemon=True).start()
        folder = sources(bench, size, f"http://127.0.0.1:{editor.server_port}", brief)
        try:
            return seconds(bench, folder, "run", f"{size:,} done")
        finally:
            editor.shutdown()


def split_of_one_file(bench, size):
    """The size is the number of pieces."""
    keys = {"for_each": {"files": "long.txt", "split": {"chars": 2000}}, "task": "Read {{ item.path }}."}
    folder = sources(bench, 0, bench.url, keys)
    (folder / "long.txt").write_text(("word word word word\n" * 95 + "\n") * size)
    return seconds(bench, folder, "check", f"valid: {size:,} units")


MEASURES = {  # each with its smaller size
    "check": (check_with_a_glob_for_each_item, 200),
    "edits": (edits_with_a_context_glob, 100),
    "split": (split_of_one_file, 3000),
}

if __name__ == "__main__":
    with bench() as running:
        for name in sys.argv[1:] or MEASURES:
            measure, size = MEASURES[name]
            small, large = measure(running, size), measure(running, size * 10)
            print(
                f"{name}: {small:.2f} s of CPU for {size:,}, {large:.2f} s for {size * 10:,}: {large / small:.1f}x",
                flush=True,
            )
