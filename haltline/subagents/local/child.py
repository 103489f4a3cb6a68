"""The `local` provider's child process reports on its standard output, one JSON object a line."""

import json
import os
import sys
import threading
from pathlib import Path
from typing import Any

import xllamacpp

from haltline.subagents.local.weights import obtain

_CONTEXT = 8192


def start(model: Path) -> Any:
    params = xllamacpp.CommonParams()
    params.model.path, params.hostnames, params.port = str(model), ["127.0.0.1"], 0
    params.n_ctx = int(os.environ.get("HALTLINE_LOCAL_CONTEXT") or _CONTEXT)
    params.n_parallel, params.cache_ram_mib, params.verbosity = 1, 0, 1
    return xllamacpp.Server(params)


def main() -> None:
    reports = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # llama.cpp prints too

    def report(**fields: object) -> None:
        print(json.dumps(fields), file=reports)

    def end_with_parent() -> None:
        os.read(0, 1)
        os._exit(0)

    watcher = threading.Thread(target=end_with_parent, daemon=True)
    watcher.start()
    try:
        model = obtain(sys.argv[1], lambda text, percent: report(progress=text, percent=percent))
        report(progress=f"loading {model.name}", percent=-1)
        server = start(model)
    except Exception as error:
        code = error.errno if isinstance(error, OSError) else None
        report(error=" ".join(str(error).split())[:600] or type(error).__name__, errno=code)
    else:
        report(url=f"{server.listening_address}/v1")
        watcher.join()


if __name__ == "__main__":
    main()
