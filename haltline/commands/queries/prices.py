"""Each choice that would send a request for the unit is priced as its confirmation would price it."""

from collections.abc import Sequence
from contextlib import suppress

from haltline.briefs.expand import Unit
from haltline.commands.approve import why_unsendable
from haltline.commands.pricing import Pricing
from haltline.commands.queries.query import PlanReader
from haltline.planner.rules.step import ApprovedAttempt, Mode, to_revise
from haltline.protocol.choices import Choice
from haltline.protocol.errors import Refused
from haltline.protocol.results import Proposal


def prices(reader: PlanReader, unit: Unit | None, choices: Sequence[Choice]) -> dict[str, Proposal]:
    """The answer goes by the choices' names. One that is missing there has to be confirmed before it is made."""
    sending = [choice for choice in choices if choice.sends and not choice.target]
    if not (sending and unit and reader.inputs) or why_unsendable(reader.inputs, unit):
        return {}
    pricing, history, found = Pricing(reader.inputs), reader.state.of(unit.id), {}
    for choice in sending:
        with suppress(Refused):
            if choice.does in ("resume", "resend"):
                found[choice.name] = pricing.going_again([unit], Mode(resend=choice.does == "resend"))
            elif choice.does == "experiment":
                approved = ApprovedAttempt("experiment", None, choice.model, choice.max_tokens)
                found[choice.name] = pricing.attempts(choice.label, [unit], approved)
            elif choice.does == "continue" or to_revise(history):
                approved = ApprovedAttempt("revision", None, waives=choice.does == "continue")
                found[choice.name] = pricing.attempts(choice.label, [unit], approved)
    return found
