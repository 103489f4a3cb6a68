import getpass
import os
import time
from collections.abc import Callable
from contextvars import ContextVar

from haltline.protocol import events as ev
from haltline.protocol.errors import Refused
from haltline.protocol.results import Proposal
from haltline.protocol.routes import Route, route_in
from haltline.runs.evidence import moment

Confirm = bool | Callable[[Proposal], bool]

# A planner that carries out the decision of another process sets this meanwhile.
callers_route: ContextVar[Route | None] = ContextVar("callers_route", default=None)


def require_consent(confirm: Confirm, proposal: Proposal) -> None:
    if confirm is False:
        raise Refused(f"{proposal.action}: {len(proposal.units):,} units. That needs confirm=True. Nothing was sent.")
    if confirm is not True and not confirm(proposal):
        raise Refused("not confirmed. Nothing was sent or changed.")


def person() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError):
        return "unknown"


def route() -> Route:
    return callers_route.get() or route_in(os.environ)


def approval(reason: str | None, changed: dict[str, str | int], caveat: str | None = None) -> ev.Approval:
    return ev.Approval(person(), moment(time.time()), reason, changed, caveat, route())
