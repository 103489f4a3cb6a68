"""Claude and Codex add things to a call and its result that differ each time, and say nothing about the work."""

import re
from typing import Any

from haltline.protocol.messages import Call

# Codex opens a result with these lines. Only the one that says how the process stands is about the command.
_HEADER = re.compile(
    r"(?:Chunk ID: \w+\n)?(?:(?P<script>Script [^\n]*\n))?Wall time:? [\d.]+ seconds\n"
    r"(?P<process>Process [^\n]*\n)?(?:Original token count: \d+\n)?Output:\n?"
)
_INCIDENTAL = re.compile(
    "|".join(
        [
            r'"(?:chunk_id|wall_time_seconds|session_id)": ?"?[\w.+-]+',  # Codex's header, as a script gets it
            r"running (?:with session|with cell|in background with) ID:? \w+",
            r"(?:Full output saved|Output is being written) to: \S+",  # Claude names a new file each time
            r"\n*<system-reminder>(?s:.{0,5000}?)</system-reminder>\n*",
        ]
    )
)
_TOOLS_THAT_WAIT = ("write_stdin", "wait", "wait_agent", "TaskOutput")
_STILL_RUNNING = re.compile(r'\A(?:Process|Script) running |"session_id":|"timed_out": ?true|<status>running</status>')
_COMMENTS = ("description", "justification")


def without_header(output: str) -> str:
    header = _HEADER.match(output)
    if not header:
        return output
    return f"{header['script'] or ''}{header['process'] or ''}{output[header.end() :]}"


def bare_output(output: str) -> str:
    return _INCIDENTAL.sub("", without_header(output))


def bare_call(call: Call) -> Call:
    """The model describes a command in words of its own. To any other tool, a description may be the very point."""
    arguments: Any = call.arguments
    if isinstance(arguments, dict) and arguments.keys() & {"command", "cmd"}:
        arguments = {name: value for name, value in arguments.items() if name not in _COMMENTS}
    return Call(call.id, call.name, arguments)


def is_a_wait(call: Call, output: str) -> bool:
    """An agent must ask again and again after a long command that prints nothing, and has no result until it ends."""
    waits = call.name in _TOOLS_THAT_WAIT or (call.name == "exec" and "tools.write_stdin(" in str(call.arguments))
    return waits and _STILL_RUNNING.search(without_header(output)) is not None
