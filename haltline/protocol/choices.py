"""A unit's advice becomes the choices that a person has, with the same keys in the terminal and on the page."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct, structs

from haltline.protocol.ids import UnitId
from haltline.protocol.results import Suggestion, UnitDetail

Does = Literal["accept", "second", "done", "skip", "continue", "revise", "experiment", "resume", "resend"]

_SPARE_KEYS = "3456789"  # for a second revision or experiment
_SENDING = ("continue", "revise", "experiment", "resume", "resend")


class Choice(Struct, frozen=True):
    name: str  # No other choice for the unit has it.
    key: str
    label: str
    does: Does
    advice: str = ""
    target: str | None = None  # the unit or brief that it is about, if that is not the unit that is shown
    model: str | None = None
    max_tokens: int | None = None
    reason: str | None = None
    allow: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    suits_a_group: bool = False  # It may be made for others with the same cause, which the person has not seen.

    @property
    def sends(self) -> bool:
        return self.does in _SENDING

    def changing(self, typed: str) -> "Choice":
        """An experiment takes a number as its limit, and a name as its model."""
        if typed.isdecimal():
            return structs.replace(self, model=None, max_tokens=int(typed), reason="limit too low?")
        if typed == "nothing":
            return structs.replace(self, model=None, max_tokens=None, reason="chance?")
        return structs.replace(self, model=typed, max_tokens=None, reason="wrong model?")

    def allowing(self, paths: Sequence[str]) -> "Choice":
        """Those of the strays that could land, and are not among these, are dropped."""
        others = (path for path in self.allow if path not in paths)
        return structs.replace(self, allow=tuple(paths), drop=(*self.drop, *others))


CORRECT = Choice("correct", "v", "correct a value", "done")
ACCEPT = Choice("accept", "a", "accept", "accept")
SUGGESTED, FILE_BY_FILE = "suggested", "files"


def offered(detail: UnitDetail, suggestions: Sequence[Suggestion]) -> list[Choice]:
    """The best comes first. Whether a result can be corrected is for the screen to say that shows it."""
    found: dict[str, Choice] = {}
    spare = list(_SPARE_KEYS)
    # A held reply, or an answer of a dispute, is taken only after it was seen.
    is_one_of_a_kind = detail.state == "held" or detail.dispute is not None
    for choice in _choices(detail, suggestions):
        if choice.name in found:
            is_new = all(_effect(choice) != _effect(other) for other in found.values())
            if not (is_new and spare):
                continue
            key = spare.pop(0)
            choice = structs.replace(choice, name=f"{choice.name}{key}", key=key)
        found[choice.name] = structs.replace(choice, suits_a_group=choice.suits_a_group and not is_one_of_a_kind)
    first = next((each for each in suggestions if each.is_for_group), None)
    if first and (best := next(_following(detail, first), None)) and not is_one_of_a_kind:
        suggested = structs.replace(best, name=SUGGESTED, key="Enter", label="as suggested", advice=first.text)
        return [suggested, *found.values()]
    return list(found.values())


def for_the_person(detail: UnitDetail, suggestions: Sequence[Suggestion]) -> list[Suggestion]:
    """No key can follow this advice. It needs an edit, or a command that is about more than the unit."""

    def corrects_another(advice: Suggestion) -> bool:
        return advice.action == "correct" and advice.unit != detail.id

    is_left = (each for each in suggestions if next(_following(detail, each), None) is None)
    return [each for each in is_left if each.action in ("resume", "resend", "run", "redo") or corrects_another(each)]


def _choices(detail: UnitDetail, suggestions: Sequence[Suggestion]) -> Iterator[Choice]:
    # The unit's own revision comes before those of the work that it rests on, and so gets the usual key.
    own_revision = next((each for each in suggestions if each.action == "revise" and _is_own(detail, each)), None)
    for each in suggestions:
        if own_revision and each.action == "revise":
            yield from _following(detail, own_revision)
        if each.action != "skip":
            yield from _following(detail, each)
    is_experiment_advised = any(each.action == "experiment" for each in suggestions)
    if detail.state == "halted" and any(attempt.model for attempt in detail.attempts) and not is_experiment_advised:
        text = "Make one approved attempt, with another model or limit, or with nothing changed"
        yield Choice("experiment", "x", "experiment", "experiment", text, reason="chance?", suits_a_group=True)
    if any(each.action in ("skip", "accept") for each in suggestions):
        yield Choice("skip", "s", "skip", "skip", "Go on without this unit and its dependants", suits_a_group=True)


def _following(detail: UnitDetail, advice: Suggestion) -> Iterator[Choice]:
    text = "Do as suggested, for this unit alone" if advice.is_for_group else advice.text.removesuffix(", then")
    match advice.action:
        case "accept" if detail.dispute:
            yield Choice("accept", "1", "first answer", "accept", text)
        case "accept":
            has_failed_verify = detail.fault and detail.fault.kind == "verify_failed" and detail.fault.cause != "rule"
            label = "verify again" if has_failed_verify else ACCEPT.label
            yield structs.replace(ACCEPT, label=label, advice=text, suits_a_group=True)
        case "second":
            yield Choice("second", "2", "second answer", "second", text)
        case "allow":
            choice = Choice("allow", "w", "with the strays", "accept", text, allow=advice.allow, drop=advice.drop)
            yield choice
            text = "Land the change with the strays that you allow, with no request"
            yield structs.replace(choice, name=FILE_BY_FILE, key="f", label="file by file", advice=text)
        case "drop":
            yield Choice("drop", "n", "no strays", "accept", text, drop=advice.drop)
        case "revise" if _is_own(detail, advice):
            yield Choice("revise", "r", "revise", "revise", text, suits_a_group=True)
        case "revise":
            yield Choice("revise", "r", f"revise {advice.unit}", "revise", text, target=advice.unit)
        case "continue":
            yield Choice("continue", "c", "continue", "continue", text, suits_a_group=True)
        case "experiment":
            choice = Choice("experiment", "x", "experiment", "experiment", text, suits_a_group=True)
            yield structs.replace(choice, model=advice.model, max_tokens=advice.max_tokens, reason=advice.reason)
        case "resume" | "resend" if detail.state == "halted" and not advice.after_edit:
            yield Choice("again", "g", "go again", advice.action, text, suits_a_group=True)


def _is_own(detail: UnitDetail, advice: Suggestion) -> bool:
    """Advice for a group names the brief."""
    return advice.unit in (detail.id, UnitId.parse(detail.id).brief)


def _effect(choice: Choice) -> tuple[object, ...]:
    return choice.does, choice.target, choice.model, choice.max_tokens
