"""These built-in tools let a unit read, list and search inside its `browse` paths."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from haltline.protocol import paths
from haltline.protocol.faults import Faulted
from haltline.protocol.messages import Tool, ToolResult
from haltline.protocol.texts import as_shown, as_text
from haltline.subagents.tools import results as tool_results
from haltline.workspace.read import Files, Found

_LINES, _FILES, _HITS = 2000, 1000, 200


def _tool(name: str, description: str, required: list[str], **keys: Any) -> Tool:
    schema = {"type": "object", "properties": keys, "required": required, "additionalProperties": False}
    return Tool(name, name, description, schema, read_only=True, idempotent=True)


_FOLDER = {"type": "string", "description": "A folder or a file. Default: all that you may browse."}
_NUMBER = {"type": "integer", "minimum": 1}
TOOLS = (
    _tool(
        "read_file",
        f"Read a text file, up to {_LINES} lines at a time.",
        ["path"],
        path={"type": "string"},
        first_line=_NUMBER,
        last_line=_NUMBER,
    ),
    _tool("list_files", "List the files in and below a folder.", [], path=_FOLDER),
    _tool(
        "search_files",
        "Find the lines that hold a text. The text is literal, and its case is ignored.",
        ["query"],
        query={"type": "string", "minLength": 1},
        path=_FOLDER,
    ),
)


class _Invalid(Exception):
    pass


class _Outside(Exception):
    """A path lies outside what the unit may browse. The text is that path, as it was asked for."""


def browse(files: Files, named: Sequence[str], tool: str, arguments: dict[str, Any]) -> ToolResult:
    try:
        scope = list(_scope(files, named))
        if tool == "read_file":
            return tool_results.success(_read(files, scope, **arguments))
        found = _listed(files, scope, arguments.get("path") or "./")
        if tool == "list_files":
            answer = _at_most(iter(found.files), _FILES, "files") or "There are no files there."
        else:
            answer = _at_most(_hits(files, found, arguments["query"]), _HITS, "lines") or "No line matches."
        left_out = [f"[left out: {why}]" for why in found.passed_over[:_HITS]]
        return tool_results.success("\n".join([answer, *left_out]))
    except _Outside as error:
        may = ", ".join(_with_slash(files, entry) for entry in named)
        return tool_results.invalid(
            f'"{error}" is outside what you may browse: {may} (without what git ignores, or any .env)'
        )
    except (_Invalid, Faulted) as error:
        return tool_results.invalid(str(error))


def _scope(files: Files, named: Sequence[str]) -> Iterator[str]:
    """A scope holds files and folders. A glob, from `context_files`, stands for the files that it matches now."""
    for entry in named:
        if paths.is_glob(entry):
            yield from files.find(entry, fresh=True).files
        else:
            yield _with_slash(files, entry)


def _with_slash(files: Files, path: str) -> str:
    return f"{path}/" if files.is_folder(path) and not path.endswith("/") else path


def _inside(files: Files, scope: list[str], given: str) -> str:
    """Both a path's spelling and the place where it leads must be in scope."""
    path = paths.tidy(given)
    real = None if paths.objection(given) else files.real(path)
    if real is not None and not files.is_withheld(real):
        slash = "/" if files.is_folder(real) else ""
        real_scope = list(_resolved(files, scope))
        if paths.covers(real_scope, real + slash) and not files.is_ignored(real + slash, real_scope):
            return paths.tidy(path + slash)
    raise _Outside(given)


def _resolved(files: Files, scope: list[str]) -> Iterator[str]:
    for entry in scope:
        if (real := files.real(entry)) is not None:
            yield paths.tidy(f"{real}/" if entry.endswith("/") else real)


def _read(files: Files, scope: list[str], path: str, first_line: int = 1, last_line: int | None = None) -> str:
    if (data := files.read(_inside(files, scope, path).rstrip("/"))) is None:
        raise _Invalid(f'there is no file "{path}"')
    if (text := as_text(data)) is None:
        raise _Invalid(f'"{path}" is not UTF-8 text')
    lines, first = as_shown(text).split("\n"), int(first_line)
    last = min(int(last_line or len(lines)), len(lines), first + _LINES - 1)
    if first > last:
        raise _Invalid(f'"{path}" has no lines in that range; it has {len(lines)}')
    part = f"\n[lines {first} to {last} of {len(lines)}]" if first > 1 or last < len(lines) else ""
    return "\n".join(lines[first - 1 : last]) + part


def _listed(files: Files, scope: list[str], given: str) -> Found:
    folder = paths.tidy(f"{given}/")
    starts = [entry for entry in scope if paths.covers([folder], entry) and not paths.objection(given)]
    if not starts:
        starts = [_inside(files, scope, given)]
        if not files.may_exist(starts[0]):
            raise _Invalid(f'there is no "{given}"')
    each = [files.find(start, fresh=True) for start in starts]
    listed = dict.fromkeys(path for found in each for path in found.files)
    return Found(list(listed), [why for found in each for why in found.passed_over])


def _hits(files: Files, found: Found, query: str) -> Iterator[str]:
    """A file that cannot be searched is added to what was passed over."""
    wanted = query.casefold()
    for path in found.files:
        try:
            text = as_text(files.read(path) or b"") or ""
        except Faulted as error:
            found.passed_over.append(str(error))
            continue
        if wanted in text.casefold():
            for number, line in enumerate(as_shown(text).split("\n"), 1):
                if wanted in line.casefold():
                    yield f"{path}:{number}: {line.strip()[:300]}"


def _at_most(found: Iterator[str], most: int, what: str) -> str:
    lines = list(islice(found, most + 1))
    if len(lines) > most:
        lines[most] = f"[cut: there are more than {most} {what}; narrow the path]"
    return "\n".join(lines)
