"""Whether a request is the one that an earlier attempt made. The stop rule rests on this question.

A request differs only if what the plan and its files put into it differs. haltline's own wording is left out, so an
upgrade changes nothing, and so is every key that the model never sees. Three of those keys still count, each for the
faults that it can cure: `unwrap`, `max_turns` and an agent's `sandbox`.
"""

from collections.abc import Callable

from msgspec import Struct

from haltline.protocol import events as ev
from haltline.protocol.faults import Fault
from haltline.runs.attempt import Attempt

_WRAPPERS = {"fenced": "fence", "thinking": "think"}  # for each cause, the value of `unwrap` that takes it off
_MAY_BE_FROM_THE_SANDBOX = ("blocked", "no_work", "turn_limit", "agent_failed")


class Comparison(Struct, frozen=True, gc=False):
    """The request as it would be sent today, for comparing attempts with."""

    request: ev.Fingerprint
    terms: ev.Terms
    outdated: frozenset[int] = frozenset()  # attempts that browsed something that has changed since
    recover_terms: Callable[[str], ev.Terms | None] = lambda _: None  # from `limits`, for attempts that stored none
    inputs_in_1_0: str | None = None  # today's inputs as release 1.0 would gather them, if it made an attempt

    def is_same_request(self, attempt: Attempt, request: ev.Fingerprint) -> bool:
        """`request` is today's, perhaps with another model or max_tokens."""
        return self.is_same_brief(attempt, request) and self.has_same_inputs(attempt)

    def is_same_brief(self, attempt: Attempt, request: ev.Fingerprint) -> bool:
        earlier = attempt.started.request
        return (earlier.model, earlier.max_tokens) == (request.model, request.max_tokens) and self._asks_alike(attempt)

    def is_same_question(self, attempt: Attempt) -> bool:
        """The same but for the model and max_tokens, which experiments and fallbacks vary."""
        return self._asks_alike(attempt) and self.has_same_inputs(attempt)

    def has_same_inputs(self, attempt: Attempt) -> bool:
        started = attempt.started
        if attempt.number in self.outdated:
            return False
        if started.request.inputs == self.request.inputs:
            return True
        if started.terms is None and started.request.inputs == self.inputs_in_1_0:
            return True
        if attempt.latest_fault and attempt.latest_fault.kind == "bad_edit":
            return False  # that fault is about the bytes of a file, and not about how they were shown
        shown_then = started.terms and started.terms.shown
        return (shown_then or started.request.inputs) == (self.terms.shown or self.request.inputs)

    def _asks_alike(self, attempt: Attempt) -> bool:
        earlier = attempt.started.request
        if earlier.asked != self.request.asked:
            return False
        if earlier.limits == self.request.limits:
            return True
        then = attempt.started.terms or self.recover_terms(earlier.limits)
        if then is None or then.settings != self.terms.settings:
            return False
        return not (attempt.latest_fault and _may_cure(attempt.latest_fault, then, self.terms))


def _may_cure(failure: Fault, then: ev.Terms, now: ev.Terms) -> bool:
    """`timeout` needs no case here, since plain `resume` lifts a halt on a deadline."""
    if failure.kind in _MAY_BE_FROM_THE_SANDBOX and then.sandbox not in (None, now.sandbox):
        return True
    if failure.kind == "turn_limit":
        return now.max_turns > then.max_turns
    wrapper = _WRAPPERS.get(failure.cause)
    return wrapper in now.unwrap and wrapper not in then.unwrap
