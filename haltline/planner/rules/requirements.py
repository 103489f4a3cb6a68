"""A result is held to the rules of `require`, and `approve` says whether it waits for a person."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief
from haltline.protocol.faults import Faulted
from haltline.protocol.wording import many
from haltline.runs.attempt import Attempt


class Finding(NamedTuple):
    rule: str
    message: str  # the rule and its values, not yet redacted
    pointers: tuple[str, ...]  # the fields of the result that the rule reads


def broken_rules(brief: Brief, result: Any, item: Any) -> list[Finding]:
    """A rule is broken if it is false, or cannot be worked out."""
    return _unless(True, brief, brief.keys.require, result, item)


def require_rules(unit: Unit, attempt: Attempt, result: Any) -> None:
    """The rules bind a model's reply, until a person who has been told of a broken one takes it all the same."""
    if not unit.brief.keys.require or not attempt.was_worked_on or attempt.rules_overruled:
        return
    if broken := broken_rules(unit.brief, result, unit.item):
        first, *others = broken
        also = f"; {many(len(others), 'other rule')} failed too: " if others else ""
        raise Faulted("verify_failed", "rule", first.message + also + "; ".join(each.message for each in others))


def reason_to_hold(unit: Unit, result: Any) -> str | None:
    """The reason is empty if the brief holds every reply. A rule that cannot be worked out holds the reply too."""
    rule = unit.brief.keys.approve
    if isinstance(rule, bool):
        return "" if rule else None
    return next((each.message for each in reasons_to_hold(unit, result)), None)


def reasons_to_hold(unit: Unit, result: Any) -> list[Finding]:
    rule = unit.brief.keys.approve
    return [] if isinstance(rule, bool) else _unless(False, unit.brief, [rule], result, unit.item)


def read_the_item(rules: Sequence[str]) -> bool:
    if not rules:
        return False
    from haltline.briefs.expressions.expression import expression

    return any(expression(rule).reads_item for rule in rules)


def _unless(wanted: bool, brief: Brief, rules: Sequence[str], result: Any, item: Any) -> list[Finding]:
    if not rules:
        return []
    from haltline.briefs.expressions.expression import expression
    from haltline.briefs.expressions.values import Unworkable, exact

    result, findings = exact(result), []
    for rule in map(expression, rules):
        scope = rule.scope(brief, result, item)
        try:
            if rule.is_true(scope) == wanted:
                continue
            verdict, why = "is false" if wanted else "is true", rule.comparison(scope)
        except Unworkable as error:
            verdict, why = "cannot be worked out", str(error)
        read = rule.values_read(scope)
        message = f"{rule.text} {verdict}: " + (f"{why}, where {read}" if why else read)
        findings.append(Finding(rule.text, message, rule.pointers(scope)))
    return findings
