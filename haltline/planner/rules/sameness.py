"""Whether a request is the one that an earlier attempt made. The stop rule rests on this question."""

from msgspec import Struct

from haltline.protocol import events as ev
from haltline.protocol.manifest import ASKS, JUDGES, SETS, SHOWS, Effect, Manifest, changed, changed_for, parts_with
from haltline.runs.attempt import Attempt


class Comparison(Struct, frozen=True, gc=False):
    """This is the request as it would be sent today, for comparing attempts with."""

    request: ev.Fingerprint
    outdated: frozenset[int] = frozenset()  # attempts that browsed something that has changed since

    def differs(self, attempt: Attempt, effects: Effect) -> bool:
        """This tells whether a part with one of these effects has changed since the attempt was made."""
        parts = changed_for(attempt.latest_fault, attempt.started.request.manifest, self.request.manifest)
        parts.discard("browsed")  # Only a new reading can tell that, so today's manifest does not have it.
        if attempt.number in self.outdated:
            parts.add("browsed")
        return not parts.isdisjoint(parts_with(effects))

    def is_same_request(self, attempt: Attempt, request: ev.Fingerprint) -> bool:
        """`request` is today's, perhaps with another model or max_tokens."""
        return self.is_same_brief(attempt, request) and not self.differs(attempt, SHOWS)

    def is_same_brief(self, attempt: Attempt, request: ev.Fingerprint) -> bool:
        earlier = attempt.started.request
        has_same_model = (earlier.model, earlier.max_tokens) == (request.model, request.max_tokens)
        return has_same_model and not self.differs(attempt, ASKS | SETS)

    def is_same_question(self, attempt: Attempt) -> bool:
        """The model and max_tokens may differ, since experiments and fallbacks vary them."""
        return not self.differs(attempt, ASKS | SETS | SHOWS)

    def has_new_judging(self, attempt: Attempt) -> bool:
        """This tells whether its reply still answers today's question, and would now be judged in another way."""
        is_new = not changed(attempt.basis, self.request.manifest).isdisjoint(parts_with(JUDGES))
        return is_new and self.is_same_question(attempt)

    def basis_for(self, attempt: Attempt) -> Manifest:
        """This returns what the attempt's reply rests on, once it has been judged as things stand today."""
        then, now = attempt.started.request.manifest, self.request.manifest
        if then is now or not self.differs(attempt, ASKS | SHOWS):
            return now
        judging = parts_with(JUDGES) - {"upstream"}
        # Nothing about such a mixture is sure without a closer look, so the index is not to vouch for it.
        made_from = {part: value for part, value in then.items() if part not in judging and part != "shared"}
        return made_from | {part: now[part] for part in judging & now.keys()}
