"""The stop rule, written a second time and as simply as possible, for tests to compare haltline with.

The model knows three units: `a`, `b`, and `c`, which needs `a`. They run one at a time, and each reads one file of
notes. Each command of the model changes the model's state, adds the requests that must be sent to `expected`, or
raises `Refusal`. It imports nothing from haltline. To learn whether two requests differ it calls `bytes_of`, which
gives what a server received when the brief was sent from a workspace with no history.
"""

from dataclasses import dataclass, field, replace
from enum import Enum, auto


class Effect(Enum):
    """What a brief key is to the stop rule."""

    MEANING = auto()  # It lifts a halt and makes a done unit stale, if it changes the bytes that are sent.
    SETTING = auto()  # It lifts a halt if it changes the bytes that are sent, and makes nothing stale.
    UNSENT = auto()  # It is not in the bytes, and bears on no fault in ANSWERS, so it lifts nothing.
    JUDGING = auto()  # It lifts no halt by a request: the kept reply is judged again.


@dataclass(frozen=True)
class Edit:
    effect: Effect
    values: list  # A brief starts with the first. None leaves the key out.


REJECTS_RED = '! grep -q red "$HALTLINE_RESULT"'
ACCEPTS_ALL = "true"

# The keys that the random walk edits. planner/test_lifting.py goes through every key of a brief.
# Every result in ANSWERS must fit every output_schema here.
EDITS = {
    "task": Edit(Effect.MEANING, ["Count.", "Count again.", "Count.  \n"]),
    "instructions": Edit(Effect.MEANING, [None, "Be brief."]),
    "examples": Edit(Effect.MEANING, [None, [{"task": "Say one.", "reply": {"summary": "One.", "result": {}}}]]),
    "output_schema": Edit(Effect.MEANING, [{"type": "object"}, {"type": "object", "maxProperties": 5}]),
    "model": Edit(Effect.SETTING, [None, "lab/other", "lab/m"]),  # The role's model is lab/m.
    "max_tokens": Edit(Effect.SETTING, [None, 900, 300]),  # The role's limit is 300.
    "params": Edit(Effect.SETTING, [None, {"temperature": 0.5}]),
    "structured": Edit(Effect.SETTING, [None, "native", "prompt"]),  # With these schemas, auto is prompt.
    "max_turns": Edit(Effect.UNSENT, [None, 21]),
    "timeout": Edit(Effect.UNSENT, [None, 500]),
    "unwrap": Edit(Effect.UNSENT, [None, ["fence"], ["think"]]),
    "verify": Edit(Effect.JUDGING, [REJECTS_RED, ACCEPTS_ALL, f"{REJECTS_RED} && true"]),
    "confidence": Edit(Effect.JUDGING, [None, {"accept": 0.9}]),
    "allow_no_change": Edit(Effect.JUDGING, [None, True]),
}


@dataclass(frozen=True)
class Answer:
    """What the provider does with a request: it gives a valid reply with this result, or causes this fault."""

    result: dict | None = None
    fault: str | None = None


ANSWERS = {
    "one": Answer(result={"n": 1}),
    "two": Answer(result={"n": 2}),
    "red": Answer(result={"n": "red"}),
    "prose": Answer(fault="invalid_json"),
    "list": Answer(fault="invalid_schema"),
    "504": Answer(fault="gateway_error"),
    "503": Answer(fault="transport_error"),
    "401": Answer(fault="provider_error"),
}
LOGICAL_FAULTS = ("invalid_json", "invalid_schema", "verify_failed")
TRANSPORT_TRIES = 2
NEEDS = {"a": None, "b": None, "c": "a"}
VIA = {"plan": "model", "experiment": "experiment", "revision": "revision", "human": "human"}


def keys_with(*effects):
    return [key for key, edit in EDITS.items() if edit.effect in effects]


class Refusal(Exception):
    """The command must be refused, with nothing sent and nothing changed."""


@dataclass(frozen=True)
class Draft:
    """All that goes into one unit's request."""

    unit: str
    keys: dict
    notes: str
    upstream: dict | None  # the result of the unit that it needs

    def with_keys(self, keys):
        return replace(self, keys=self.keys | keys)

    def values_of(self, keys):
        return {key: self.keys[key] for key in keys}


@dataclass(frozen=True)
class Expected:
    """A request that must be sent. A revision also shows the model the result that it gave before."""

    draft: Draft
    revises: dict | None = None


@dataclass
class Attempt:
    origin: str
    draft: Draft
    result: dict | None  # None if there was no valid reply
    fault: str | None
    judged_by: dict | None = None  # the judging keys as they were at its last verdict


@dataclass
class Unit:
    name: str
    keys: dict = field(default_factory=lambda: {key: edit.values[0] for key, edit in EDITS.items()})
    answer: str = "one"
    state: str = "pending"
    fault: str | None = None
    via: str | None = None
    skipped_by_person: bool = False
    attempts: list = field(default_factory=list)
    done_by: Attempt | None = None
    last_valid: Attempt | None = None  # the latest valid reply since the unit was last done
    confirmed_for: Draft | None = None  # what a person went by, who gave or confirmed its result
    was_via: str | None = None  # how it was done, before a new judging failed it
    rejudged: tuple | None = None  # how many attempts it had by then, and its draft

    @property
    def kept(self):
        """The attempt whose reply can be revised, accepted or judged again."""
        if self.state == "done":
            return self.done_by
        return self.last_valid

    def become(self, state, *, fault=None, via=None):
        self.state, self.fault, self.via = state, fault, via
        self.skipped_by_person = False

    def start_over(self):
        self.become("pending")
        self.attempts = []
        self.last_valid = None


class Model:
    def __init__(self, on_halt, bytes_of, units):
        self.on_halt = on_halt
        self.bytes_of = bytes_of
        self.units = {name: Unit(name) for name in units}
        self.notes = "first notes"
        self.expected = []
        self.requests = 0  # since the plan last started over

    # Commands. Their arguments are those of haltline's functions.

    def run(self, *, resend=False, redo=(), fresh=False, confirm=False):
        if fresh and not confirm and any(unit.via == "human" for unit in self.units.values()):
            raise Refusal("it would replace a person's result")
        for name in redo:
            self._redo(self.units[name])
        if fresh:
            self.requests = 0
            for unit in self.units.values():
                unit.start_over()
        self._work(resend=resend, redo_stale=True)

    def resume(self, *, resend=False):
        self._work(resend=resend, redo_stale=False)

    def experiment(self, name, *, reason, **changes):
        unit = self.units[name]
        if len(changes) > 1:
            raise Refusal("an experiment changes at most one thing")
        if unit.state != "halted":
            raise Refusal("only a halted unit takes an experiment")
        self._require_fresh_needs(unit)
        draft = self._draft(unit).with_keys(changes)
        for earlier in unit.attempts:
            had_reply = earlier.result is not None or earlier.fault in LOGICAL_FAULTS
            if earlier.origin == "experiment" and had_reply and self._same_request(earlier.draft, draft):
                raise Refusal("this experiment has had a reply")
        self._settle_approved(unit, self._send(unit, "experiment", draft))

    def revise(self, name, *, note):
        unit = self.units[name]
        if unit.state not in ("halted", "done") or unit.kept is None:
            raise Refusal("there is no valid reply to revise")
        if unit.via == "human":
            raise Refusal("only --redo replaces a person's result")
        self._require_fresh_needs(unit)
        draft = self._draft(unit)
        if self._same_question(unit.kept.draft, draft):
            # The model and the limit that gave the reply also revise it.
            draft = draft.with_keys(unit.kept.draft.values_of(["model", "max_tokens"]))
        self._settle_approved(unit, self._send(unit, "revision", draft, revises=unit.kept.result))

    def resolve(self, name, choice, *, note, result=None):
        unit = self.units[name]
        if unit.state == "skipped" or (unit.state == "done" and choice == "skip"):
            raise Refusal("it waits for no decision")
        if choice == "skip":
            unit.become("skipped")
            unit.skipped_by_person = True
            self._skip_dependants(unit)
            return
        self._require_needs(unit)
        if choice == "done":
            attempt = Attempt("human", self._draft(unit), result, fault=None)
        elif unit.state != "pending" and unit.kept is not None:
            attempt = unit.kept
        else:
            raise Refusal("there is no valid reply to accept")
        self._judge(unit, attempt)
        if unit.state == "done" and attempt.fault:
            if choice == "accept":
                self._halt_done_work(unit)
            return
        if unit.state == "done":  # It is confirmed as things are today.
            unit.confirmed_for = self._draft(unit)
        else:
            unit.confirmed_for = attempt.draft
        self._settle(unit, attempt, via="human")

    # Questions.

    def state_of(self, unit):
        is_skip_over = unit.state == "skipped" and not (unit.skipped_by_person or self._need_is_skipped(unit))
        return "pending" if is_skip_over else unit.state

    def is_stale(self, unit):
        if unit.state != "done":
            return False
        if not self._needs_are_done(unit) or self._need_is_stale(unit):
            return True
        if unit.via == "human":
            return not self._has_same_grounds(unit.confirmed_for, self._draft(unit))
        then = unit.done_by.draft
        settings_then = then.values_of(keys_with(Effect.SETTING, Effect.UNSENT, Effect.JUDGING))
        return not self._same_request(then, self._draft(unit).with_keys(settings_then))

    # Which unit goes next in a run.

    def _work(self, *, resend, redo_stale):
        """Each unit gets at most one turn. The first in the plan that is free to go takes it."""
        waiting = list(self.units.values())
        while unit := next((each for each in waiting if self._may_go(each, redo_stale)), None):
            waiting.remove(unit)
            self._take_turn(unit, resend)

    def _may_go(self, unit, redo_stale):
        if unit.skipped_by_person:
            return False
        if unit.state == "done" and not ((redo_stale and self.is_stale(unit)) or self._owes_judging(unit)):
            return False
        if self._need_is_skipped(unit):
            return True
        if not self._needs_are_done(unit) or self._need_is_stale(unit):
            return False
        halted = [each.name for each in self.units.values() if each.state == "halted"]
        if self.on_halt == "continue" or not halted:
            return True
        # An open halt stops neither a unit that is itself halted, nor what such a unit needs.
        return any(unit.name in (name, NEEDS[name]) for name in halted)

    def _take_turn(self, unit, resend):
        if self._need_is_skipped(unit):
            unit.become("skipped")
            return
        if self._owes_judging(unit):
            self._judge_done_work(unit)
            return
        draft = self._draft(unit)
        if self._has_only_failed_a_new_judging(unit, draft):
            if unit.done_by.judged_by != self._judging(unit):
                self._judge(unit, unit.done_by)
                self._settle(unit, unit.done_by, via=unit.was_via)
            return
        forbidding = self._forbidding_attempt(unit, draft, resend)
        if forbidding is None:
            self._settle(unit, self._send(unit, "plan", draft))
        elif self._only_the_judging_changed(unit, draft):
            self._judge(unit, unit.kept)
            self._settle(unit, unit.kept)
        elif unit.state != "halted":
            unit.become("halted", fault=forbidding.fault)

    # The stop rule itself.

    def _forbidding_attempt(self, unit, draft, resend):
        """The earlier attempt because of which this request must not be sent, if there is one."""
        earlier = [attempt for attempt in unit.attempts if attempt.origin != "revision"]
        for attempt in earlier:
            if attempt.fault in LOGICAL_FAULTS and self._same_request(attempt.draft, draft):
                return attempt
        if resend:
            return None
        # A request that may have been billed is lifted by a change to the brief, not by one to what it reads.
        for attempt in reversed(earlier):
            with_old_inputs = replace(attempt.draft, keys=draft.keys)
            if self._same_request(attempt.draft, with_old_inputs):
                return attempt if attempt.fault == "gateway_error" else None
        return None

    def _only_the_judging_changed(self, unit, draft):
        kept = unit.kept
        if kept is None or kept.fault != "verify_failed":
            return False
        return kept.judged_by != self._judging(unit) and self._same_question(kept.draft, draft)

    def _owes_judging(self, unit):
        if unit.state != "done" or self.is_stale(unit):
            return False
        if unit.via == "human":  # A person's word overrules all but verify.
            return unit.done_by.judged_by["verify"] != unit.keys["verify"]
        return unit.done_by.judged_by != self._judging(unit)

    def _has_same_grounds(self, one, other):
        return (one.notes, one.upstream) == (other.notes, other.upstream)

    def _has_only_failed_a_new_judging(self, unit, draft):
        if unit.state != "halted" or not unit.rejudged or unit.rejudged[0] != len(unit.attempts):
            return False
        if unit.was_via == "human":
            then = unit.rejudged[1]
            return self._has_same_grounds(then, draft) and then.keys["output_schema"] == draft.keys["output_schema"]
        planned = [each.draft for each in unit.attempts if each.origin == "plan"] or [draft]
        return self._same_request(unit.rejudged[1].with_keys(planned[-1].values_of(["model", "max_tokens"])), draft)

    def _judge_done_work(self, unit):
        attempt = unit.done_by
        if attempt.judged_by["verify"] == unit.keys["verify"]:
            attempt.judged_by = self._judging(unit)
            return
        self._judge(unit, attempt)
        if attempt.fault:
            self._halt_done_work(unit)

    def _halt_done_work(self, unit):
        attempt = unit.done_by
        unit.was_via, unit.rejudged = unit.via, (len(unit.attempts), self._draft(unit))
        unit.become("halted", fault=attempt.fault)
        unit.last_valid = None if attempt.origin == "human" else attempt

    def _same_request(self, one, other):
        return one == other or self.bytes_of(one) == self.bytes_of(other)

    def _same_question(self, one, other):
        """The same request, apart from what an experiment may change."""
        return self._same_request(one, other.with_keys(one.values_of(["model", "max_tokens"])))

    # One attempt, and what it does to its unit.

    def _send(self, unit, origin, draft, revises=None):
        answer = ANSWERS[unit.answer]
        tries = TRANSPORT_TRIES if answer.fault == "transport_error" else 1
        self.expected += [Expected(draft, revises)] * tries
        self.requests += tries
        attempt = Attempt(origin, draft, answer.result, answer.fault)
        unit.attempts.append(attempt)
        if attempt.result is not None:
            unit.last_valid = attempt
            self._judge(unit, attempt)
        return attempt

    def _judge(self, unit, attempt):
        attempt.judged_by = self._judging(unit)
        if attempt.result == ANSWERS["red"].result and unit.keys["verify"] != ACCEPTS_ALL:
            attempt.fault = "verify_failed"
        else:
            attempt.fault = None

    def _settle(self, unit, attempt, via=None):
        if attempt.fault:
            unit.become("halted", fault=attempt.fault)
        else:
            unit.become("done", via=via or VIA[attempt.origin])
            unit.done_by, unit.rejudged = attempt, None
            unit.last_valid = None

    def _settle_approved(self, unit, attempt):
        """A failure takes nothing from a done unit, and a request that got no reply says nothing about a halt."""
        if attempt.fault is None or (unit.state == "halted" and attempt.fault in LOGICAL_FAULTS):
            self._settle(unit, attempt)

    def _redo(self, unit):
        if unit.state == "done":
            unit.start_over()
        elif unit.state == "skipped":
            unit.become("pending")  # What it halted on before the skip still counts.
        else:
            raise Refusal("only a done or skipped unit can be redone")

    def _skip_dependants(self, skipped):
        for unit in self.units.values():
            if NEEDS[unit.name] == skipped.name and unit.state in ("pending", "halted"):
                unit.become("skipped")

    def _draft(self, unit):
        upstream = None
        if need := NEEDS[unit.name]:
            upstream = self.units[need].done_by.result
        return Draft(unit.name, dict(unit.keys), self.notes, upstream)

    def _judging(self, unit):
        return {key: unit.keys[key] for key in keys_with(Effect.JUDGING)}

    def _needs_are_done(self, unit):
        need = NEEDS[unit.name]
        return need is None or self.units[need].state == "done"

    def _need_is_skipped(self, unit):
        need = NEEDS[unit.name]
        return need is not None and self.units[need].state == "skipped"

    def _require_needs(self, unit):
        if not self._needs_are_done(unit):
            raise Refusal("what it needs is not done")

    def _need_is_stale(self, unit):
        need = NEEDS[unit.name]
        return need is not None and self.is_stale(self.units[need])

    def _require_fresh_needs(self, unit):
        self._require_needs(unit)
        if self._need_is_stale(unit):
            raise Refusal("nothing is sent on top of a stale result")
