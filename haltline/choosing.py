"""A choice is carried out here, whether its key was pressed in the terminal or on the page."""

from dataclasses import dataclass, field
from typing import Any

from haltline import api
from haltline.protocol.choices import SUGGESTED, Choice
from haltline.protocol.errors import Refused
from haltline.protocol.ids import UnitId
from haltline.protocol.results import Settled, Settlement, Verdict


@dataclass(frozen=True)
class Chosen:
    choice: Choice
    seen: dict[str, str]  # the units that it is about, each with its version as the person saw it
    note: str | None = None
    correction: dict[str, Any] = field(default_factory=dict)  # `fields`, and perhaps `verify`
    is_audit: bool = False


def others_of(choice: Choice, unit: str, group: list[str]) -> list[str]:
    """The choice that was offered for this unit is also for these units of its group, if it is made for all."""
    if not choice.suits_a_group:
        return []
    # The advice rests on how the other units of the brief have fared.
    brief = UnitId.parse(unit).brief if choice.name == SUGGESTED else None
    return [other for other in group if other != unit and brief in (None, UnitId.parse(other).brief)]


async def carry_out(chosen: Chosen, **options: Any) -> Settled | Settlement:
    """`options` go to the API. `confirm` is called before anything is sent, and before several units are settled."""
    choice, units, note = chosen.choice, list(chosen.seen), chosen.note or None
    if chosen.is_audit:
        return await _audit(chosen, **options)
    options["seen"] = chosen.seen
    match choice.does:
        case "resume" | "resend":
            return await api.ago_again(units, resend=choice.does == "resend", **options)
        case "revise":
            return await api.arevise(units, note=note, **options)
        case "experiment":
            reason = note or choice.reason or ""
            change: dict[str, Any] = {"model": choice.model, "max_tokens": choice.max_tokens}
            return await api.aexperiment(units, reason=reason, **change, **options)
    named = units if len(units) > 1 or choice.sends else units[0]  # One that is named by its id is not confirmed.
    options |= {"note": note, "allow": choice.allow, "drop": choice.drop, **chosen.correction}
    return await api.aresolve(named, choice.does, **options)


async def _audit(chosen: Chosen, **options: Any) -> Settlement:
    ((unit, version),), does = chosen.seen.items(), chosen.choice.does
    if does not in ("accept", "done"):
        raise Refused("a row of an audit is either accepted or corrected")
    verdict = Verdict(unit, does, version, note=chosen.note or None, audit=True, **chosen.correction)
    options["confirm"] = True  # The row was shown, and nothing is sent.
    settled = await api.asettle([verdict], **options)
    for refusal in settled.refused:
        raise Refused(refusal.message, refusal.problems)
    return settled
