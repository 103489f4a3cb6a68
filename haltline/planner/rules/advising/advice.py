"""Advice lists the commands that could come next, best first. `next_step` is asked whether each would do anything."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from msgspec import structs

from haltline.planner.rules.advising.correctable import ANY_FIELD, can_be_named
from haltline.planner.rules.advising.cures import Cure
from haltline.planner.rules.advising.diagnosis import by_fault, withheld_from
from haltline.planner.rules.advising.plan_edits import ONLY_THIS_FILE
from haltline.planner.rules.advising.remedies import instruction, remedy
from haltline.planner.rules.rework import Loop
from haltline.planner.rules.seconds import second_answer
from haltline.planner.rules.step import Apply, Facts, Mode, Send, Supply, next_step
from haltline.planner.rules.strays import Strays
from haltline.protocol.faults import Fault, lifted_by
from haltline.protocol.ids import UnitId
from haltline.protocol.results import Action, Suggestion
from haltline.protocol.summary import Summary
from haltline.protocol.wording import many, some
from haltline.runs.history import UnitHistory

# Each action's command: the words before the unit's id, and those after it.
_COMMANDS: dict[Action, tuple[str, str]] = {
    "inspect": ("inspect", ""),
    "review": ("review", ""),
    "diff": ("diff", ""),
    "log": ("log", ""),
    "run": ("run", ""),
    "redo": ("run --redo", ""),
    "resume": ("resume", ""),
    "resend": ("resume --resend", ""),
    "revise": ("revise", ""),
    "experiment": ("experiment", ""),
    "accept": ("resolve", "--accept"),
    "second": ("resolve", "--second"),
    "correct": ("resolve", "--done"),
    "allow": ("resolve", "--accept"),
    "drop": ("resolve", "--accept"),
    "continue": ("resolve", "--continue"),
    "skip": ("resolve", "--skip"),
}
# The edit that is likeliest to lift a halt, and the part of it, if any, that makes done units stale.
_EDITS: dict[str, tuple[str, str | None]] = {
    "truncated": ("Narrow the task or raise max_tokens", "a new task"),
    "fenced": ("Add unwrap: [fence]", None),
    "thinking": ("Add unwrap: [think]", None),
    "invalid_schema": ("Reword the task, loosen output_schema, or change the model,", "a new task or schema"),
    "verify_failed": ("Reword the task, or mend verify (which costs no request),", "a new task"),
    "verify_failed/timeout": ("Raise the timeout of verify (which costs no request)", None),
    "verify_failed/rule": ("Reword the task, or mend require (which costs no request),", "a new task"),
    "value_not_in_source": ("Say how to read the value, or change quoted (which costs no request),", "a new task"),
    "ungrounded": ("Ask for the exact words, or change quoted (which costs no request),", "a new task"),
    "disputed": ("Compare fewer fields (which costs no request), or reword the task,", "a new task"),
    "turn_limit": ("Raise max_turns or narrow the task", "a new task"),
    "looping": ("Raise max_repeats, if the repeats are meant, or reword the task", "a new task"),
    "stray": ("Mend verify (which costs no request), or allow the path,", None),
    "out_of_scope": ("Allow the path, or reword the task,", "a new task"),
    "bad_input": ("Mend the file or the item that is named above, or the brief", None),
}
_USUAL_EDIT = ("Reword the task, or change the model,", "a new task")
# These leave the first answer as it is.
_EDITS_FOR_A_SECOND = {
    "truncated": "Raise max_tokens",
    "fenced": "Add unwrap: [fence]",
    "thinking": "Add unwrap: [think]",
}
_MOST_GROUPS = 4  # whose commands are shown for a plan
_MOST_STRAYS = 12  # that a command names one by one


@dataclass
class Tally:
    passed: int = 0  # done, or held
    done: int = 0
    longest_passed: int = 0  # output tokens
    halted: Counter[tuple[str, str]] = field(default_factory=Counter)  # by kind and cause

    @property
    def most_have_passed(self) -> bool:
        """If most of the units tried have passed, the brief is sound, and an edit would put good work at risk."""
        return self.passed > self.halted.total()


@dataclass(frozen=True)
class Circumstances:
    facts: Facts | None = None  # None while the plan cannot be read
    brief_file: str = ""
    judged: Sequence[str] = ()  # the briefs whose work this unit rests on
    tally: Tally = field(default_factory=Tally)
    cures: Sequence[Cure] = ()
    split: Sequence[str] = ()  # the lines that would split its brief by file
    strays: Strays = field(default_factory=Strays)  # of its kept change
    to_correct: str | None = None  # the field of its result, as `--field` takes it
    settled_by_person: Sequence[str] = ()  # those of `judged` whose results no model may revise


@dataclass(frozen=True)
class Adviser:
    plan_path: str | None = None  # given if a command must name the plan to be about it

    def for_plan(self, whole: Summary, for_groups: Sequence[Suggestion], *, has_batches_out: bool) -> list[Suggestion]:
        found: dict[str, Suggestion] = {}
        for each in [*for_groups[:_MOST_GROUPS], *self._for_any_plan(whole, has_batches_out=has_batches_out)]:
            found.setdefault(each.command, each)
        return list(found.values())

    def for_group(self, unit_id: str, history: UnitHistory, around: Circumstances) -> Suggestion | None:
        """One command serves all of a sound brief's units that halted as this one did, if some cure needs no edit."""
        failure, tally = history.fault, around.tally
        if not (failure and around.facts and tally.most_have_passed):
            return None
        count = tally.halted[failure.kind, failure.cause]
        found = self._if_lifted(history, failure, around.facts, around.brief_file)
        if found is None or lifted_by(failure) == "resume":
            if not around.cures:
                return None
            found = self._cure(around.cures[0], unit_id, failure, tally, count)
        return structs.replace(found, is_for_group=True)

    def _for_any_plan(self, whole: Summary, *, has_batches_out: bool) -> Iterator[Suggestion]:
        causes = whole.causes()
        halted = sum(halts.count for halts in causes)
        if halted:
            yield self._say("inspect", "", causes[0].first[0] if halted == 1 else None)
        if halted > 1 or whole.other_tickets:
            yield self._say("review", "")
        has_work_left = whole.owing or whole.counts["pending"]
        lifts = {halts.lifted_by for halts in causes}
        if "resend" in lifts:
            yield self._say("resend", "")
        elif "resume" in lifts or (has_work_left and not halted):
            yield self._say("resume", "")
        if has_batches_out:
            yield self.collect()
        if not halted and whole.stale:
            yield self._say("run", "")

    def for_unit(self, unit_id: str, history: UnitHistory, around: Circumstances) -> Iterator[Suggestion]:
        facts = around.facts
        if history.fault and facts and facts.stale_source:
            yield self._say("run", f"Renew {facts.stale_source}, which is stale, and go on")
            yield self._skip(unit_id)
        elif history.fault and history.fault.kind == "disputed":
            yield from self._for_dispute(unit_id, history, history.fault, around)
        elif history.fault:
            yield from self._for_strays(unit_id, around.strays)
            first = self.for_group(unit_id, history, around)
            if first:
                yield first
            for each in self._for_halt(unit_id, history, history.fault, around):
                if not (first and _does_the_same(first, each)):
                    yield each
            yield self._skip(unit_id)
        elif history.state == "held":
            if _holds_a_change(history):
                yield self._say("diff", "See the change", unit_id)
                yield self._say("accept", "Apply it", unit_id)
            else:
                yield self._say("accept", "Take the reply as it is", unit_id)
            if around.to_correct:
                yield self._correct("Give the right value", unit_id, around.to_correct)
            yield self._say("revise", "Have it changed, with one approved attempt", unit_id, "--note", "what to change")
            yield self._skip(unit_id)
        elif history.state == "done":
            if history.open_ticket:
                yield self._say("accept", "Keep the predefined answer", unit_id)
                yield self._say("redo", "Ask again", unit_id)
            elif facts and "cross_check" in facts.owed and facts.second_model:
                yield self._say("resume", f"Have it cross-checked by {facts.second_model}")
            elif facts and facts.owed:
                yield self._say("resume", "Judge it again, which costs no request")
            elif facts and facts.stale:
                yield self._say("run", "Redo it, since it is stale")
        elif history.skip:
            if history.skip.by_person:
                yield self._say("redo", "Take it up again", unit_id)
            elif facts and facts.stale_source:
                yield self._say("run", f"Renew {facts.stale_source}, and look at the skip again")
            elif facts and not facts.skip:
                yield self._say("resume", "Go on, since the reason for its skip has gone")
        elif facts and facts.stale_source:
            yield self._say("run", f"Renew {facts.stale_source}, and go on")
        else:
            yield self._say("resume", "Go on")

    def collect(self) -> Suggestion:
        return self._say("resume", "Wait for the batch, and collect its answers")

    def see_log(self, unit_id: str, history: UnitHistory, *, is_running: bool) -> Suggestion | None:
        if not any(attempt.started.agent for attempt in history.attempts):
            return None
        if is_running:
            return self._say("log", "Follow what the agent says and does", unit_id, "--follow")
        return self._say("log", "Read what the agent said and did", unit_id)

    def see_canary(self, unit_id: str) -> Suggestion:
        return self._say("inspect", "See why the canary halted", unit_id)

    def for_rework(self, loop: Loop) -> Iterator[Suggestion]:
        if loop.needs_consent:
            yield self._say("resume", f"Rework all {len(loop.authors):,} units, after a question")
        elif loop.authors or loop.suspects:
            yield self._say("resume", "Go on with the rework")
        for unit_id, attempt in list(loop.failed.items())[:3]:
            yield self._say("inspect", f"See how the rework of {unit_id} failed", unit_id)
            if attempt.lifted_by == "resend":
                yield self._say("resend", "Send that rework again, perhaps paying twice")

    def _for_strays(self, unit_id: str, strays: Strays) -> Iterator[Suggestion]:
        allowable = [path for path in strays.unsettled if path not in strays.forbidden]
        choices: list[tuple[Action, str, Sequence[str], Sequence[str]]] = []
        if allowable:
            choices.append(("allow", f"with {some(allowable, 3)}", allowable, strays.forbidden))
        if strays.unsettled and not strays.are_all:
            choices.append(("drop", f"without {some(strays.unsettled, 3)}", (), strays.unsettled))
        for action, how, allow, drop in choices:
            # The narrower of two options prevails, so one of them can be "." for all the other strays.
            options = _naming("--allow", allow) + _naming("--drop", drop, may_shorten=not allow)
            found = self._say(action, f"Land the change {how}, with no request", unit_id, *options)
            yield structs.replace(found, allow=tuple(allow), drop=tuple(drop))

    def _for_dispute(
        self, unit_id: str, history: UnitHistory, failure: Fault, around: Circumstances
    ) -> Iterator[Suggestion]:
        if lifted := self._if_lifted(history, failure, around.facts, around.brief_file):
            yield lifted
        yield self._say("accept", "Take the first answer", unit_id)
        yield self._say("second", "Take the second answer", unit_id)
        compared = history.current.compared if history.current else None
        pointer = compared.differing[0] if compared and compared.differing else ""
        if can_be_named(pointer):
            yield self._correct("Give the right value", unit_id, pointer)
        else:
            yield self._say("correct", "Give the right result", unit_id, "--result", "FILE")
        yield self._skip(unit_id)
        if not lifted:
            yield self._how_to_lift(history, failure, around)

    def _for_halt(
        self, unit_id: str, history: UnitHistory, failure: Fault, around: Circumstances
    ) -> Iterator[Suggestion]:
        facts, brief_file = around.facts, around.brief_file
        judged = [name for name in around.judged if name not in around.settled_by_person]
        already_lifted = self._if_lifted(history, failure, facts, brief_file)
        if already_lifted:
            yield already_lifted
        elif history.current and withheld_from(failure, history.current):
            free = " (which costs no request)" if failure.kind == "verify_failed" else ""
            text = f"Give the sandbox what it withheld in {brief_file or 'the brief'}{free}, then"
            yield self._say("resume", text, after_edit=True)
        if failure.cause == "looping":
            text = "Tell the model how to get out of the loop, with one approved attempt"
            yield self._say("revise", text, unit_id, "--note", "what to do instead")
        may_have_asked = _may_have_asked(history, failure)
        if may_have_asked:
            yield self._say("revise", "Answer the agent, and let it go on", unit_id, "--note", "your answer")
        is_verdict = failure.kind == "rejected" or (facts is not None and _is_check(facts))
        if is_verdict:
            for brief_id in judged[:3]:
                yield self._say("revise", f"Have {brief_id} mended, with what was found", brief_id)
            for settled in around.settled_by_person[:3]:
                yield self._correct(f"Correct {settled}, whose result a person gave or confirmed", settled, ANY_FIELD)
        kept = history.last_valid
        if history.current and history.current.worked:
            yield self._say("diff", "See the agent's change", unit_id)
        is_revisable = failure.kind != "rejected" and failure.cause != "stray" and not may_have_asked
        if kept and kept is history.current and is_revisable:
            note = ["--note", "what it lacks"] if failure.kind in ("blocked", "no_work", "low_confidence") else []
            yield self._say("revise", "Show the model what was wrong, with one approved attempt", unit_id, *note)
        if around.to_correct:
            yield self._correct("Give the right value", unit_id, around.to_correct)
        if not is_verdict and failure.kind in ("verify_failed", "blocked") and failure.cause != "stray":
            for brief_id in judged[:3]:
                yield self._say("revise", f"If the cause lies in {brief_id}, show it this failure", brief_id)
        if not already_lifted:
            yield self._how_to_lift(history, failure, around)
            if failure.cause == "truncated" and around.split:
                text = f'Split it by file: in {brief_file}, end the task with "{ONLY_THIS_FILE}" and set these keys'
                yield structs.replace(self._say("resume", text, after_edit=True), lines=tuple(around.split))
        if failure.kind == "tool_error" and history.current and history.current.calls:
            yield self._say("continue", "Let the model finish from the partial results", unit_id)
        may_be_overruled = ("verify_failed", "low_confidence", "no_work", "rejected", "ungrounded")
        if kept and kept.latest_fault and kept.latest_fault.kind in may_be_overruled:
            text = "Verify the kept reply again, with no request" if kept.verifies else "Take the reply as it is"
            if kept.latest_fault.kind == "ungrounded":
                text = "Take the reply as it is, with quotes that were not found"
            elif kept.latest_fault.cause == "rule":
                text = "Take the reply as it is, though it fails the rule"
            yield self._say("accept", text, unit_id)
        if kept and kept.referred and history.current and history.current.is_second:
            yield self._say("accept", "Take the first answer, with no cross-check", unit_id)
        if kept and kept is history.current and failure.cause == "stray":  # the model's code may be what wrote it
            yield self._say("revise", "Show the model what was wrong, with one approved attempt", unit_id)
        if not already_lifted or lifted_by(failure) == "resume":
            for cure in around.cures:
                if cure.way in ("limit", "model", "chance"):
                    yield self._cure(cure, unit_id, failure, around.tally)

    def _if_lifted(
        self, history: UnitHistory, failure: Fault, facts: Facts | None, brief_file: str
    ) -> Suggestion | None:
        """Plain `resume` is advised if it would move the unit as things stand."""
        if facts is None:
            would_send = lifted_by(failure) == "resume"
        elif _is_check(facts):
            return None
        else:
            step = next_step(history, facts, Mode())
            if isinstance(step, Apply):
                text = "How it is judged has changed, so judge the kept reply again, with no request"
                if facts.second_model and not second_answer(history, step.attempt, facts.request.manifest):
                    text += f" but one to {facts.second_model}"
                return self._say("resume", text)
            would_send = isinstance(step, Send | Supply)
        if not would_send:
            return None
        if failure.cause == "deadline":
            return self._say("resume", f"Raise timeout in {brief_file or 'the brief'}, then")
        if failure.kind == "transport_error":
            return self._say("resume", "Send it again, once the provider answers")
        if lifted_by(failure) == "resume":
            return self._say("resume", _what_to_mend(history, failure, brief_file) or "Once that is mended")
        return self._say("resume", "The request has changed since, so send it")

    def _how_to_lift(self, history: UnitHistory, failure: Fault, around: Circumstances) -> Suggestion:
        facts, brief_file = around.facts, around.brief_file
        if facts is None:
            resend_would_do = lifted_by(failure) == "resend"
        elif _is_check(facts):
            return self._say("resume", "Mend what it found, and run it again")
        else:
            resend_would_do = isinstance(next_step(history, facts, Mode(resend=True)), Send)
        if not resend_would_do:
            if mend := _what_to_mend(history, failure, brief_file):
                return self._say("resume", mend, after_edit=True)
            edit, costly_part = by_fault(_EDITS, failure) or _USUAL_EDIT
            if history.current and history.current.is_second:
                edit, costly_part = _EDITS_FOR_A_SECOND.get(failure.cause, "Change the model of cross_check"), None
            text = f"{edit} in {brief_file or 'the brief'}"
            if costly_part and around.tally.done:
                text += f" ({costly_part} makes {many(around.tally.done, 'done unit')} stale)"
            return self._say("resume", f"{text}, then", after_edit=True)
        if history.current and history.current.worked:
            return self._say("resend", "Go on from the change so far")
        if history.current and history.current.calls and not history.current.started.agent:
            return self._say("resend", "Go on from the last good turn")
        return self._say("resend", "Send it again, perhaps paying twice")

    def _cure(self, cure: Cure, unit_id: str, failure: Fault, tally: Tally, count: int = 1) -> Suggestion:
        """With a `count` over 1, the advice is for all the units of the brief that have this fault."""
        target, alike, whom, attempts = unit_id, [], "it", "with one approved attempt"
        if count > 1:
            target, alike = UnitId.parse(unit_id).brief, _choosing(failure, tally)
            whom, attempts = f"the {count:,} such units of {target}", "with one approved attempt each"
        match cure.way:
            case "resume":
                return self._say("resume", f"Send {whom} again")
            case "resend":
                return self._say("resend", f"Send {whom} again, perhaps paying twice")
            case "verify":
                return self._say("accept", f"Verify {whom} again, with no request", target, *alike)
            case "revise":
                return self._say("revise", f"Have the model mend {whom}, {attempts}", target, *alike)
            case "limit":
                text, reason = f"Give {whom} a generous limit", "limit too low?"
                change = ["--max-tokens", str(cure.max_tokens)]
            case "model":
                text, reason = f"Send {whom} to another of the plan's models", "wrong model?"
                change = ["--model", str(cure.model)]
            case "chance":
                text, reason, change = f"Send {whom} again in case it was chance", "chance?", []
        found = self._say("experiment", f"{text}, {attempts}", target, *alike, *change, "--reason", reason)
        return structs.replace(found, max_tokens=cure.max_tokens, model=cure.model, reason=reason)

    def _correct(self, text: str, unit_id: str, name: str) -> Suggestion:
        return self._say("correct", text, unit_id, "--field", f"{name}=VALUE")

    def _skip(self, unit_id: str) -> Suggestion:
        return self._say("skip", "Go on without this unit and its dependants", unit_id)

    def _say(
        self, action: Action, text: str, unit_id: str | None = None, *options: str, after_edit: bool = False
    ) -> Suggestion:
        before, after = _COMMANDS[action]
        words = ["haltline", *before.split()]
        if unit_id:
            words.append(unit_id)
        words += [*after.split(), *options]
        if self.plan_path:
            words += ["--plan", self.plan_path]
        return Suggestion(action, text, shlex.join(words), unit_id, after_edit=after_edit)


def _naming(option: str, files: Sequence[str], *, may_shorten: bool = True) -> list[str]:
    if may_shorten and (len(files) > _MOST_STRAYS or not all(path.isprintable() for path in files)):
        files = ["."]
    return [word for path in files for word in (option, path)]


def _choosing(failure: Fault, tally: Tally) -> list[str]:
    if sum(cause == failure.cause for _, cause in tally.halted) > 1:
        return ["--kind", failure.kind, "--cause", failure.cause]
    return ["--cause", failure.cause]


def _does_the_same(for_group: Suggestion, other: Suggestion) -> bool:
    if other.after_edit or (for_group.action, for_group.reason) != (other.action, other.reason):
        return False
    return UnitId.parse(for_group.unit or "").brief == UnitId.parse(other.unit or "").brief


def _what_to_mend(history: UnitHistory, failure: Fault, brief_file: str) -> str | None:
    found = remedy(failure, by_agent=bool(history.current and history.current.started.agent))
    if found is None:
        return None
    if history.current and history.current.is_second:
        found = found._replace(edit=re.sub(r"(?<!a )\bmodel\b", "the model of cross_check", found.edit))
    return f"{instruction(found, brief_file or 'the brief')}, then"


def _holds_a_change(history: UnitHistory) -> bool:
    attempt = history.current
    if history.hold != "approval" or attempt is None:  # It was taken back.
        return True
    return bool(attempt.worked or attempt.held_for or (attempt.judged and attempt.judged.changes))


def _may_have_asked(history: UnitHistory, failure: Fault) -> bool:
    """An agent that needs to know something can only end, with the question as its last words."""
    attempt = history.current
    return bool(attempt and attempt.started.agent and attempt.reply) and failure.cause == "no_change"


def _is_check(facts: Facts) -> bool:
    return facts.request.model is None and not facts.fault
