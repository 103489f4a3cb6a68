"""Exports and the report ask here which results still answer today's rows, and what to say of the others."""

from collections.abc import Iterator
from functools import cached_property

from haltline.briefs.expand import Unit
from haltline.commands.queries.query import PlanReader
from haltline.planner.inputs.listing import has_dynamic_items
from haltline.protocol import results
from haltline.protocol.errors import Refused
from haltline.protocol.ids import UnitId
from haltline.protocol.results import Problem
from haltline.protocol.wording import many, some


class Staleness:
    def __init__(self, reader: PlanReader, *, gives_stale: bool) -> None:
        self._reader, self.gives_stale = reader, gives_stale
        self._count = 0

    def require_todays_rows(self) -> None:
        """The rows on record may be long out of date, so they are exported only on request."""
        if self._unread and not self.gives_stale:
            raise Refused(
                f"nothing was exported, because {self._why_unread()}\n"
                "For the rows and results as they were last recorded, add --stale (in Python, stale=True)."
            )

    def judge(self, view: results.Unit, unit: Unit | None) -> bool:
        """A done result is stale also if it awaits another judging, or if its row cannot be read. Each is counted."""
        if view.state != "done":
            return False
        is_stale = view.stale or bool(view.reason) or (unit is None and self.is_unread(UnitId.parse(view.id).brief))
        self._count += is_stale
        return is_stale

    def is_unread(self, brief_id: str) -> bool:
        return brief_id in self._unread

    def notes(self) -> Iterator[str]:
        yield from self.notes_on_rows()
        if self._unread:
            return
        stale = many(self._count, "stale result")
        if self._count and self.gives_stale:
            yield f"This export holds {stale}. To renew what is stale: haltline run"
        elif self._count:
            yield f"Left empty: {stale}. To renew what is stale: haltline run. To export it as it is, add --stale."

    def notes_on_rows(self) -> Iterator[str]:
        if self._unread:
            yield f"These rows are as they were last recorded, and count as stale, because {self._why_unread()}"
        elif self._reader.inputs is None:
            yield (
                "The plan was built in Python and cannot be read here, so these rows are as they were last recorded, "
                "and a stale result cannot be told from a good one."
            )

    @cached_property
    def _unread(self) -> dict[str, Problem]:
        """Each brief whose items cannot be read comes with the reason."""
        reader = self._reader
        if reader.inputs is None:
            return dict.fromkeys(reader.briefs(), reader.problem) if reader.problem else {}
        catalog, unread = reader.inputs.catalog, {}
        for brief in catalog.plan.briefs.values():
            if not has_dynamic_items(brief) and (problems := catalog.listing(brief).problems):
                unread[brief.id] = problems[0]
            elif brief.after in unread:
                unread[brief.id] = unread[brief.after]
        return unread

    def _why_unread(self) -> str:
        what = "the plan" if self._reader.problem else f"the items of {some(list(self._unread), 3)}"
        cause = next(iter(self._unread.values())).one_line
        return f"{what} cannot be read: {self._reader.contents.secrets.mask(cause)}"
