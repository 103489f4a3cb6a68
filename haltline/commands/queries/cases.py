"""The review page asks for the queue at a glance, and for all that there is to see of one unit."""

from collections.abc import Collection, Iterator
from itertools import islice

from haltline.commands.forms.case import result_case
from haltline.commands.queries.changes import shown_change
from haltline.commands.queries.prices import prices
from haltline.commands.queries.query import PlanReader
from haltline.commands.queries.tickets import Pile, Spot
from haltline.protocol.cases import Case, Glance, Group, Position
from haltline.protocol.choices import offered

_LISTED = 9  # units of a group


def case(reader: PlanReader, unit_id: str) -> Case:
    unit = reader.find(unit_id)
    detail, suggestions = reader.detail(unit_id, unit), reader.suggestions(reader.view(unit_id, unit), unit)
    priced = prices(reader, unit, offered(detail, suggestions))
    return Case(
        detail, suggestions, priced, change=shown_change(reader, unit_id, unit), result=result_case(reader, unit)
    )


def glance(
    reader: PlanReader, unit_id: str | None, *, or_first: bool, without: Collection[str], with_case: bool
) -> Glance:
    queue = reader.open_tickets
    spot = queue.find(unit_id) if unit_id else None
    if or_first and (not spot or unit_id in without):
        unit_id = _first(queue.following(None), without)
        spot = queue.find(unit_id) if unit_id else None
    groups = [_around(spot) if spot and spot.pile is pile else _beginning(pile) for pile in queue.piles]
    if unit_id is None:
        return Glance(reader.summary(), groups)
    own = groups[queue.piles.index(spot.pile)] if spot else None
    passed_over = {*without, unit_id}
    previous, following = _first(queue.preceding(spot), passed_over), _first(queue.following(spot), passed_over)
    position = Position(unit_id, reader.version(unit_id, reader.find(unit_id)), own, previous, following)
    return Glance(reader.summary(), groups, position, case(reader, unit_id) if with_case else None)


def _first(unit_ids: Iterator[str], without: Collection[str]) -> str | None:
    return next((unit_id for unit_id in unit_ids if unit_id not in without), None)


def _beginning(pile: Pile) -> Group:
    return Group(pile.priority, pile.kind, pile.cause, pile.count, list(islice(pile.units(), _LISTED)))


def _around(spot: Spot) -> Group:
    pile, before = spot.pile, list(islice(spot.before(), _LISTED // 2))
    listed = [*reversed(before), spot.unit, *islice(spot.after(), _LISTED - len(before) - 1)]
    return Group(pile.priority, pile.kind, pile.cause, pile.count, listed, spot.count_before() - len(before))
