"""Many verdicts are carried out at once, each as `resolve` would. One that is refused holds back no other."""

from collections import Counter
from collections.abc import Sequence

from haltline.briefs.expand import Unit
from haltline.commands.consent import Confirm, require_consent
from haltline.commands.resolve import Resolution, Ruling, carry_out_rulings, has_passed, ruling_on
from haltline.commands.run import conclude
from haltline.commands.select import Selection, why_moved_on
from haltline.planner.engine.parts import Engine
from haltline.planner.inputs.owed_commits import notes_on_waiting
from haltline.protocol.errors import Refused
from haltline.protocol.results import Proposal, Refusal, Settlement, Verdict
from haltline.protocol.wording import many


async def settle(engine: Engine, selection: Selection, verdicts: Sequence[Verdict], confirm: Confirm) -> Settlement:
    rulings, refused = [], []
    times = Counter(verdict.unit for verdict in verdicts)
    for verdict in verdicts:
        try:
            if times[verdict.unit] > 1:
                raise Refused("has more than one verdict")
            rulings.append(_ruling(engine, selection, verdict, times))
        except Refused as error:
            refused.append(Refusal(verdict.unit, f"{verdict.unit} {error}", error.problems))
    if rulings:
        choices = Counter[str](ruling.decided.choice for ruling in rulings)
        words = {"done": "correct", "accept": "accept", "skip": "skip"}
        action = ", ".join(f"{word} {choices[choice]:,}" for choice, word in words.items() if choices[choice])
        notes = [f"{many(len(refused), 'other verdict')} cannot be carried out."] if refused else []
        require_consent(confirm, Proposal(action.capitalize(), [each.unit.id for each in rulings], 0, 0.0, notes))
        await carry_out_rulings(engine, rulings)

    reader, control, carried_out = conclude(engine), engine.control, []
    for ruling in rulings:
        unit = ruling.unit
        if has_passed(engine, ruling):
            carried_out.append(reader.view(unit.id, unit))
        else:
            refused.append(Refusal(unit.id, f"{unit.id} {_why_not_passed(engine, unit)}"))
    notes = [*control.notes, *notes_on_waiting(engine.inputs)]
    return Settlement(carried_out, refused, control.stopped, notes, control.uncommitted, reader.summary().status.next)


def _ruling(engine: Engine, selection: Selection, verdict: Verdict, together: Counter[str]) -> Ruling:
    unit = engine.catalog.find(verdict.unit)
    if unit is None:
        raise Refused("is not in the plan")
    if why := why_moved_on(engine.inputs, unit, verdict.seen):
        raise Refused(why)
    if (verdict.result is not None or verdict.fields) and verdict.choice != "done":
        raise Refused(f'takes a result or fields only with "done", and not with "{verdict.choice}"')
    resolution = Resolution(
        verdict.choice, verdict.note, verdict.result, verdict.fields or {}, verdict.verify, audit=verdict.audit
    )
    ruling = ruling_on(engine, unit, resolution, is_named=True, comes_along=together.__contains__)
    if why := selection.objection(unit):  # last, since a verdict that was refused is not among those approved either
        raise Refused(why)
    return ruling


def _why_not_passed(engine: Engine, unit: Unit) -> str:
    history = engine.recorder.state.of(unit.id)
    if history.decision:
        return "has its verdict on record, which has yet to be carried out. Finish that with: haltline resume"
    failure = history.fault or (history.attempts[-1].latest_fault if history.attempts else None)
    return f"did not pass: {failure.message}" if failure else f"is {history.state}"
