"""`check` warns of a rule that reads a field which no item has, since that would show only in a paid reply."""

from collections.abc import Iterator

from haltline.briefs.plan import Brief
from haltline.planner.inputs.listing import Listing
from haltline.protocol.errors import nearest
from haltline.protocol.results import Problem


def fields_of_no_item(brief: Brief, listing: Listing) -> Iterator[Problem]:
    """It is only a warning, because a rule may allow for a missing field, and later rows may have it."""
    if not (brief.rules and listing.known and listing.units):
        return
    from haltline.briefs.expressions.expression import expression, leads_somewhere, spelled

    for key, place, source in brief.rules:
        rule = expression(source)
        for path in (path for path in rule.paths if path[0] == "item"):
            if any(leads_somewhere(path, rule.item_as_read(brief, unit.item)) for unit in listing.units):
                continue
            first = rule.item_as_read(brief, listing.units[0].item)
            if not isinstance(first, dict):
                hint = "the first item has no fields, so write item"
            elif path[1] in first:
                hint = ""
            else:
                hint = nearest(path[1], first) or f"the first has: {', '.join(list(first)[:12])}"
            message = f'a rule in {key} reads {spelled(path)}, which no item of "{brief.id}" has'
            yield place.problem(message, hint, warning=True)
