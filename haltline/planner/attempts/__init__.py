"""An attempt is made by a model that haltline talks to, or by a coding agent that talks to its model itself.

All that differs between the two is behind `Subagent`. Commands that only read import this package, so whatever is slow
to import is imported late.
"""

from haltline.briefs.plan import Brief
from haltline.planner.attempts.coding import CodingAgent
from haltline.planner.attempts.model import Subagent
from haltline.runs.attempt import Attempt

_MODEL, _CODING = Subagent(), CodingAgent()


def subagent_for(brief: Brief) -> Subagent:
    return _CODING if brief.agent else _MODEL


def subagent_that_made(attempt: Attempt) -> Subagent:
    """The brief may have changed since, or may be unreadable."""
    return _CODING if attempt.started.agent else _MODEL
