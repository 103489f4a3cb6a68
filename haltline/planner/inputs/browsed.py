"""What an attempt read with the browse tools may no longer read the same."""

from typing import Any

from haltline.briefs.expand import Unit
from haltline.protocol import events as ev
from haltline.protocol.digest import digest, digest_of
from haltline.runs.contents import Contents
from haltline.runs.conversation import calls_of
from haltline.runs.history import UnitHistory
from haltline.workspace import browse
from haltline.workspace.read import Files

_TOOLS = {tool.label for tool in browse.TOOLS}


class Browsed:
    """It reads the ledger when it is made, and only the workspace after that, so `outdated` may run in a thread."""

    def __init__(self, unit: Unit, history: UnitHistory, contents: Contents) -> None:
        self._scope = unit.browsable
        self._calls: dict[int, list[tuple[str, Any]]] = {}  # each tool with its arguments, by attempt
        self._recorded: dict[int, str] = {}
        for attempt in history.live_attempts if self._scope else ():
            # Listed files may be edited, so no conversation may go on from an old reading of one.
            if attempt.lifted_by != "change" and not unit.brief.lists_files:
                continue
            calls = [
                call
                for call, tries in calls_of(history.lineage(attempt.number))
                if tries and isinstance(call, ev.Called) and call.tool in _TOOLS and not call.escalated
            ]
            if calls:
                self._calls[attempt.number] = [(call.tool, contents.sealed_value(call.arguments)) for call in calls]
                outputs = digest_of([call.ok and call.output for call in calls])
                self._recorded[attempt.number] = attempt.started.request.manifest.get("browsed", outputs)

    def __bool__(self) -> bool:
        return bool(self._calls)

    def outdated(self, files: Files) -> frozenset[int]:
        return frozenset(number for number, now in self.readings(files).items() if now != self._recorded[number])

    def readings(self, files: Files) -> dict[int, str]:
        return {
            number: digest_of([self._read(files, *call) for call in calls]) for number, calls in self._calls.items()
        }

    def _read(self, files: Files, tool: str, arguments: Any) -> str | bool:
        """The text of a failure is haltline's own wording, so it is left out."""
        now = browse.browse(files, self._scope, tool, arguments)
        return now.ok and digest(now.output.encode(errors="backslashreplace"))
