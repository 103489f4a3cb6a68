"""A result is held to the rules of `require`, and `approve` says whether it waits for a person."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from haltline.briefs.plan import Brief


class Finding(NamedTuple):
    rule: str
    message: str  # the rule and its values, not yet redacted
    pointers: tuple[str, ...]  # the fields of the result that the rule reads


def broken_rules(brief: Brief, result: Any, item: Any) -> list[Finding]:
    """A rule is broken if it is false, or cannot be worked out."""
    return _unless(True, brief.keys.require, result, item)


def _unless(wanted: bool, rules: Sequence[str], result: Any, item: Any) -> list[Finding]:
    if not rules:
        return []
    from haltline.briefs.expressions.expression import expression, scope_of
    from haltline.briefs.expressions.values import Unworkable

    scope, findings = scope_of(result, item), []
    for rule in map(expression, rules):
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
