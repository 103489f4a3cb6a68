"""A result that waits for a person can often be put right with one `--field`."""

from haltline.briefs.expand import Unit
from haltline.planner.rules.quoting.quotes import not_found
from haltline.planner.rules.requirements import broken_rules
from haltline.protocol.reply.judge import Reply
from haltline.runs.history import UnitHistory

ANY_FIELD = "NAME"


def field_to_correct(unit: Unit, history: UnitHistory, reply: Reply) -> str | None:
    """`reply` is the one that the unit rests on. None says that a correction is no advice, or would be refused."""
    attempt, failure = history.current, history.fault
    if attempt is None or unit.brief.schema is None or reply.files or attempt.worked:
        return None
    if history.hold == "approval":
        pointers = []
    elif failure and failure.kind == "ungrounded":
        pointers = not_found(unit.brief, attempt, reply.result)
    elif failure and (failure.kind, failure.cause) == ("verify_failed", "rule"):
        pointers = [each for rule in broken_rules(unit.brief, reply.result, unit.item) for each in rule.pointers]
    else:
        return None
    if not isinstance(reply.result, dict | list):
        return "result"
    return next(filter(can_be_named, pointers), ANY_FIELD)


def can_be_named(pointer: str) -> bool:
    return bool(pointer) and pointer.isprintable() and "=" not in pointer
