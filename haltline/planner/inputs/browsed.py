"""What a unit's attempts read with the browse tools, and whether it still reads the same."""

from typing import Any

from haltline.briefs.expand import Unit
from haltline.protocol import events as ev
from haltline.protocol.digest import digest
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
        self._from_1_0 = {attempt.number for attempt in history.attempts if attempt.started.terms is None}
        self._calls: dict[int, list[tuple[ev.Called, Any]]] = {}
        for attempt in history.live_attempts if self._scope else ():
            # Listed files may be edited, so no conversation may go on from an old reading of one.
            if attempt.lifted_by == "change" or unit.brief.lists_files:
                self._calls[attempt.number] = [
                    (call, contents.sealed_value(call.arguments))
                    for call, tries in calls_of(history.lineage(attempt.number))
                    if tries and isinstance(call, ev.Called) and call.tool in _TOOLS and not call.escalated
                ]

    def __bool__(self) -> bool:
        return any(self._calls.values())

    def outdated(self, files: Files) -> frozenset[int]:
        """The attempts with a call that would give something else today."""
        found = set()
        for number, calls in self._calls.items():
            # Release 1.0 did not ask git what is ignored, and that difference alone must not count.
            views = [files, files.without_git] if number in self._from_1_0 else [files]
            for call, arguments in calls:
                if all(self._has_changed(view, call, arguments) for view in views):
                    found.add(number)
                    break
        return frozenset(found)

    def _has_changed(self, files: Files, call: ev.Called, arguments: Any) -> bool:
        now = browse.browse(files, self._scope, call.tool, arguments)
        if not (now.ok and call.ok):  # the text of a failure is haltline's own wording
            return now.ok != call.ok
        return digest(now.output.encode(errors="backslashreplace")) != call.output
