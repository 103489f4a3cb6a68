"""The stop rule rests on whether a request is the one that an earlier attempt made."""

from msgspec import Struct

from haltline.protocol import events as ev
from haltline.protocol.manifest import ASKS, JUDGES, SETS, SHOWS, Effect, Manifest, changed, changed_for, parts_with
from haltline.runs.attempt import Attempt


class Comparison(Struct, frozen=True, gc=False):
    request: ev.Fingerprint
    outdated: frozenset[int] = frozenset()  # attempts that browsed something that has changed since

    def differs(self, attempt: Attempt, effects: Effect) -> bool:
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
        """A reply is judged again only while it still answers today's question."""
        is_new = not changed(attempt.basis, self.request.manifest).isdisjoint(parts_with(JUDGES))
        return is_new and self.is_same_question(attempt)

    def basis_for(self, attempt: Attempt) -> Manifest:
        """A reply to today's question rests on today's manifest. Any other takes only the judging from it."""
        then, now = attempt.started.request.manifest, self.request.manifest
        if then is now or not self.differs(attempt, ASKS | SHOWS):
            return now
        judging = parts_with(JUDGES) - {"upstream"}
        # Nothing about such a mixture is sure without a closer look, so the index is not to vouch for it.
        made_from = {part: value for part, value in then.items() if part not in judging and part != "shared"}
        return made_from | {part: now[part] for part in judging & now.keys()}
