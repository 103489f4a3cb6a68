"""The review page asks for the queue at a glance, and for all that there is to see of one unit."""

from collections.abc import Collection

from haltline.commands.queries.changes import shown_change
from haltline.commands.queries.prices import prices
from haltline.commands.queries.query import PlanReader
from haltline.protocol.cases import Case, Glance, Group, Position
from haltline.protocol.choices import offered

_LISTED = 9  # units of a group


def case(reader: PlanReader, unit_id: str) -> Case:
    unit = reader.find(unit_id)
    detail, suggestions = reader.detail(unit_id, unit), reader.suggestions(reader.view(unit_id, unit), unit)
    priced = prices(reader, unit, offered(detail, suggestions))
    return Case(detail, suggestions, priced, change=shown_change(reader, unit_id, unit))


def glance(
    reader: PlanReader, unit_id: str | None, *, or_first: bool, without: Collection[str], with_case: bool
) -> Glance:
    queue = reader.queue().groups
    order = [name for group in queue for name in group.units if name not in without]
    if or_first and unit_id not in order:
        unit_id = order[0] if order else None
    groups, own = [], None
    for group in queue:
        start = max(0, group.units.index(unit_id) - _LISTED // 2) if unit_id and unit_id in group.units else 0
        listed = group.units[start : start + _LISTED]
        groups.append(Group(group.priority, group.kind, group.cause, len(group.units), listed, start))
        if unit_id in listed:
            own = groups[-1]
    if unit_id is None:
        return Glance(reader.summary(), groups)
    if unit_id in order:
        place = order.index(unit_id)
        order = [*order[place + 1 :], *order[:place]]
    previous, following = (order[-1], order[0]) if order else (None, None)
    position = Position(unit_id, reader.version(unit_id, reader.find(unit_id)), own, previous, following)
    return Glance(reader.summary(), groups, position, case(reader, unit_id) if with_case else None)
