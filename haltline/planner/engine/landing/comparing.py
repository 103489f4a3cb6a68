"""A reply that has passed by itself is held against a second model's."""

from typing import Any

from haltline.planner.inputs.facts import UnitInputs
from haltline.planner.rules.changes import assess_reply
from haltline.planner.rules.seconds import differences, second_answer
from haltline.protocol import events as ev
from haltline.protocol.faults import Faulted
from haltline.protocol.manifest import Manifest
from haltline.protocol.reply.judge import Reply
from haltline.runs import disputes
from haltline.runs.attempt import Attempt
from haltline.runs.recorder import Recorder


class Referred(Exception):
    """The reply waits for a second answer. That is on record, and the rules say what follows."""


def require_agreement(
    recorder: Recorder, inputs: UnitInputs, first: Attempt, result: Any, basis: Manifest | None
) -> None:
    """Answers that differ raise Faulted, and the lack of a second answer raises Referred."""
    unit, contents = inputs.unit, recorder.contents
    keys = unit.brief.keys.cross_check
    if keys is None or not first.requests:  # A predefined answer is the plan's own word.
        return
    second = second_answer(recorder.state.of(unit.id), first, inputs.facts.request.manifest)
    if not (second and second.reply):
        recorder.record(unit.id, ev.Referred(first.number, basis))
        raise Referred
    reply = contents.verbatim_value(second.reply, Reply)
    try:
        assess_reply(unit, second, reply, contents)
    except Faulted as error:
        recorder.record(unit.id, ev.Referred(first.number, basis))
        recorder.record(unit.id, ev.Failed(second.number, recorder.redacted_fault(error.fault)))
        raise Referred from None
    differing = differences(result, reply.result, keys.fields)
    compared = ev.Compared(first.number, second.number, tuple(map(contents.secrets.seal, differing)))
    if compared != first.compared:
        recorder.record(unit.id, compared)
    if differing:
        raise Faulted("disputed", "differs", disputes.in_words(disputes.of(first, second, contents), contents.secrets))
