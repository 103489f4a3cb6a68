"""Units in the groups in which the views show them."""

from collections.abc import Iterable
from typing import TypeVar

from haltline.protocol.faults import Fault
from haltline.protocol.results import Unit

U = TypeVar("U", bound=Unit)


def by_cause(units: Iterable[U]) -> list[tuple[Fault, list[U]]]:
    """The halted units by kind and cause, the largest group first. Each group comes with its first unit's fault."""
    groups: dict[tuple[str, str], tuple[Fault, list[U]]] = {}
    for unit in units:
        if unit.fault:
            _, members = groups.setdefault((unit.fault.kind, unit.fault.cause), (unit.fault, []))
            members.append(unit)
    return sorted(groups.values(), key=lambda group: len(group[1]), reverse=True)
