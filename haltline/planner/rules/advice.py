"""The commands that could come next, best first. `next_step` is asked whether each would do anything."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from haltline.planner.rules.diagnosis import by_fault
from haltline.planner.rules.remedies import instruction, remedy
from haltline.planner.rules.rework import Standing
from haltline.planner.rules.step import Apply, Facts, Mode, Send, Supply, next_step, was_tried
from haltline.protocol import results
from haltline.protocol.faults import Fault, lifted_by
from haltline.protocol.results import Action, Suggestion
from haltline.runs import tickets
from haltline.runs.history import UnitHistory
from haltline.runs.state import State

# Each action's command: the words before the unit's id, and those after it.
_COMMANDS: dict[Action, tuple[str, str]] = {
    "inspect": ("inspect", ""),
    "review": ("review", ""),
    "diff": ("diff", ""),
    "run": ("run", ""),
    "redo": ("run --redo", ""),
    "resume": ("resume", ""),
    "resend": ("resume --resend", ""),
    "revise": ("revise", ""),
    "experiment": ("experiment", ""),
    "accept": ("resolve", "--accept"),
    "continue": ("resolve", "--continue"),
    "skip": ("resolve", "--skip"),
}
# The edit that is likeliest to lift a halt.
_EDITS = {
    "truncated": "Narrow the task or raise max_tokens",
    "fenced": "Add unwrap: [fence]",
    "thinking": "Add unwrap: [think]",
    "verify_failed": "Reword the task, or mend verify (which costs no request),",
    "ungrounded": "Ask for the exact words, or change quoted (which costs no request),",
    "turn_limit": "Raise max_turns or narrow the task",
    "out_of_scope": "Allow the path, or reword the task,",
    "bad_input": "Mend the file, or the brief",
}


@dataclass(frozen=True)
class Adviser:
    plan_path: str | None = None  # given if a command must name the plan to be about it

    def for_plan(self, units: Sequence[results.Unit], state: State, *, owes_verify: bool) -> Iterator[Suggestion]:
        halted = [unit for unit in units if unit.fault]
        if halted:
            yield self._say("inspect", "", halted[0].id if len(halted) == 1 else None)
        has_other_tickets = any(tickets.labels(state.of(unit.id)) and not unit.fault for unit in units)
        if len(halted) > 1 or has_other_tickets:
            yield self._say("review", "")
        has_work_left = owes_verify or any(unit.state == "pending" for unit in units)
        lifts = {lifted_by(unit.fault) for unit in halted if unit.fault}
        if "resend" in lifts:
            yield self._say("resend", "")
        elif "resume" in lifts or (has_work_left and not halted):
            yield self._say("resume", "")
        if not halted and any(unit.stale for unit in units):
            yield self._say("run", "")

    def for_unit(
        self, unit_id: str, history: UnitHistory, facts: Facts | None, brief_file: str, judged: Sequence[str]
    ) -> Iterator[Suggestion]:
        """`facts` is None while the plan cannot be read. `judged` are the briefs whose work this unit rests on."""
        if history.fault:
            yield from self._for_halt(unit_id, history, history.fault, facts, brief_file, judged)
            yield self._skip(unit_id)
        elif history.state == "held":
            yield self._say("diff", "See the change", unit_id)
            yield self._say("accept", "Apply it", unit_id)
            yield self._say("revise", "Have it changed, with one approved attempt", unit_id, "--note", "what to change")
            yield self._skip(unit_id)
        elif history.state == "done":
            if history.open_ticket:
                yield self._say("accept", "Keep the predefined answer", unit_id)
                yield self._say("redo", "Ask again", unit_id)
            elif facts and facts.owes_verify:
                yield self._say("resume", "Check it again, which costs no request")
            elif facts and facts.stale:
                yield self._say("run", "Redo it, since it is stale")
        elif history.skip:
            if history.skip.by_person:
                yield self._say("redo", "Take it up again", unit_id)
        else:
            yield self._say("resume", "Go on")

    def for_rework(self, standing: Standing) -> Iterator[Suggestion]:
        if standing.authors:
            yield self._say("resume", "Go on with the rework")
        for unit_id, attempt in list(standing.failed.items())[:3]:
            yield self._say("inspect", f"See how the rework of {unit_id} failed", unit_id)
            if attempt.lifted_by == "resend":
                yield self._say("resend", "Send that rework again, perhaps paying twice")

    def _for_halt(
        self,
        unit_id: str,
        history: UnitHistory,
        failure: Fault,
        facts: Facts | None,
        brief_file: str,
        judged: Sequence[str],
    ) -> Iterator[Suggestion]:
        already_lifted = self._if_lifted(history, failure, facts, brief_file)
        if already_lifted:
            yield already_lifted
        is_verdict = failure.kind == "rejected" or (facts is not None and _is_check(facts))
        if is_verdict:
            for brief_id in judged[:3]:
                yield self._say("revise", f"Have {brief_id} mended, with what was found", brief_id)
        kept = history.last_valid
        if history.current and history.current.worked:
            yield self._say("diff", "See the agent's change", unit_id)
        if kept and kept is history.current and failure.kind != "rejected":
            note = ["--note", "what it lacks"] if failure.kind in ("blocked", "no_work", "low_confidence") else []
            yield self._say("revise", "Show the model what was wrong, with one approved attempt", unit_id, *note)
        if not is_verdict and failure.kind in ("verify_failed", "blocked"):
            for brief_id in judged[:3]:
                yield self._say("revise", f"If the cause lies in {brief_id}, show it this failure", brief_id)
        if not already_lifted:
            yield self._how_to_lift(history, failure, facts, brief_file)
        if failure.kind == "tool_error" and history.current and history.current.calls:
            yield self._say("continue", "Let the model finish from the partial results", unit_id)
        may_be_overruled = ("verify_failed", "low_confidence", "no_work", "rejected", "ungrounded")
        if kept and kept.latest_fault and kept.latest_fault.kind in may_be_overruled:
            text = "Verify the kept reply again, with no request" if kept.verifies else "Take the reply as it is"
            if kept.latest_fault.kind == "ungrounded":
                text = "Take the reply as it is, with quotes that were not found"
            yield self._say("accept", text, unit_id)
        elif facts and facts.request.model and failure.category == "logical":
            yield from self._experiments(unit_id, history, failure, facts)

    def _if_lifted(
        self, history: UnitHistory, failure: Fault, facts: Facts | None, brief_file: str
    ) -> Suggestion | None:
        """Plain `resume`, if that would move the unit as things stand."""
        if facts is None:
            would_send = lifted_by(failure) == "resume"
        elif _is_check(facts):
            return None
        else:
            step = next_step(history, facts, Mode())
            if isinstance(step, Apply):
                text = "How it is judged has changed, so judge the kept reply again, with no request"
                return self._say("resume", text)
            would_send = isinstance(step, Send | Supply)
        if not would_send:
            return None
        if lifted_by(failure) == "resume":
            return self._say("resume", _what_to_mend(failure, brief_file) or "Once that is mended")
        return self._say("resume", "The request has changed since, so send it")

    def _how_to_lift(self, history: UnitHistory, failure: Fault, facts: Facts | None, brief_file: str) -> Suggestion:
        if facts is None:
            resend_would_do = lifted_by(failure) == "resend"
        elif _is_check(facts):
            return self._say("resume", "Mend what it found, and run it again")
        else:
            resend_would_do = isinstance(next_step(history, facts, Mode(resend=True)), Send)
        if not resend_would_do:
            if mend := _what_to_mend(failure, brief_file):
                return self._say("resume", mend, after_edit=True)
            edit = by_fault(_EDITS, failure) or "Reword the task, or change the model,"
            return self._say("resume", f"{edit} in {brief_file or 'the brief'}, then", after_edit=True)
        if history.current and history.current.worked:
            return self._say("resend", "Go on from the change so far")
        if history.current and history.current.calls and not history.current.started.agent:
            return self._say("resend", "Go on from the last good turn")
        return self._say("resend", "Send it again, perhaps paying twice")

    def _experiments(self, unit_id: str, history: UnitHistory, failure: Fault, facts: Facts) -> Iterator[Suggestion]:
        if isinstance(next_step(history, facts, Mode()), Send):
            return
        if failure.cause == "truncated":
            highest = max(attempt.started.request.max_tokens or 0 for attempt in history.live_attempts)
            limit = max(2 * highest, 200)
            options = ["--max-tokens", str(limit), "--reason", "limit too low?"]
            text = "Test the limit with one approved attempt"
            yield self._say("experiment", text, unit_id, *options, max_tokens=limit)
        elif failure.cause not in ("fenced", "thinking") and not was_tried(history, facts, facts.request):
            text = "Test whether it was chance, with one approved attempt"
            yield self._say("experiment", text, unit_id, "--reason", "chance?")

    def _skip(self, unit_id: str) -> Suggestion:
        return self._say("skip", "Go on without this unit and its dependants", unit_id)

    def _say(
        self,
        action: Action,
        text: str,
        unit_id: str | None = None,
        *options: str,
        max_tokens: int | None = None,
        after_edit: bool = False,
    ) -> Suggestion:
        before, after = _COMMANDS[action]
        words = ["haltline", *before.split()]
        if unit_id:
            words.append(unit_id)
        words += [*after.split(), *options]
        if self.plan_path:
            words += ["--plan", self.plan_path]
        return Suggestion(action, text, shlex.join(words), unit_id, max_tokens, after_edit)


def _what_to_mend(failure: Fault, brief_file: str) -> str | None:
    found = remedy(failure)
    if found is None:
        return None
    return f"{instruction(found, brief_file or 'the brief')}, then"


def _is_check(facts: Facts) -> bool:
    return facts.request.model is None and not facts.fault
