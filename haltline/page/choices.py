"""The choices for a unit become buttons, each with its key and with what it could cost."""

from collections.abc import Sequence
from typing import NamedTuple

from haltline.protocol.cases import Case, Glance
from haltline.protocol.choices import SUGGESTED, Choice, for_the_person, offered
from haltline.protocol.results import Proposal, Suggestion
from haltline.protocol.wording import many
from haltline.views.text import money

FOR_ALL = "all:"  # begins the value of a button that is for the whole group
RESUME = "resume"


class Button(NamedTuple):
    value: str
    key: str
    label: str
    hint: str = ""
    cost: str = ""  # If a button that sends has none, a dialog tells it.

    @property
    def terms(self) -> str:
        """These are sent back with the decision, so that nothing is spent on terms that the person has not seen."""
        return f"{self.label}: {self.cost}" if self.cost else ""


class Offer(NamedTuple):
    for_one: Sequence[Button]
    for_all: Sequence[Button] = ()
    group_size: int = 0
    suggested: str = ""
    by_hand: Sequence[Suggestion] = ()  # advice that no button can follow
    has_experiment: bool = False


def offer(glance: Glance, *, is_at_work: bool) -> Offer:
    if glance.case is None:
        go_on = Button(RESUME, "g", "Go on with the plan…", "Do the work that is left, as resume does")
        return Offer([go_on] if _has_work_left(glance) and not is_at_work else [])
    case, group = glance.case, glance.position.group if glance.position else None
    choices, size = offered(case.detail, case.suggestions), group.count if group else 0
    for_all = [each for each in choices if size > 1 and each.suits_a_group and each.key.islower()]
    return Offer(
        [button(case, each) for each in choices],
        [Button(FOR_ALL + each.name, each.key.upper(), f"{_label(each)}…") for each in for_all],
        size,
        next((each.advice for each in choices if each.name == SUGGESTED), ""),
        for_the_person(case.detail, case.suggestions),
        any(each.does == "experiment" for each in choices),
    )


def button(case: Case, choice: Choice) -> Button:
    """A price that needs a remark, and Enter, which is easily pressed, are left to the dialog."""
    price = case.prices.get(choice.name)
    if price and not price.notes and choice.name != SUGGESTED:
        return Button(choice.name, choice.key, _label(choice), f"{choice.advice}. {price.limits}".strip(), _cost(price))
    asks = choice.sends or choice.name == SUGGESTED
    return Button(choice.name, choice.key, _label(choice) + "…" * asks, f"{choice.advice}.")


def _label(choice: Choice) -> str:
    label = choice.label[0].upper() + choice.label[1:]
    if choice.name != SUGGESTED and (choice.model or choice.max_tokens):
        return f"{label} with {choice.model or f'{choice.max_tokens:,} tokens'}"
    return f"{label}, perhaps paying twice" if choice.does == "resend" and choice.name != SUGGESTED else label


def _cost(price: Proposal) -> str:
    if not price.requests:
        return "no request"
    if price.limits:
        return f"up to {many(price.requests, 'request')}"
    if price.cost_usd is None:
        return f"{many(price.requests, 'request')}, price unknown"
    return f"up to {money(price.cost_usd)}"


def _has_work_left(glance: Glance) -> bool:
    whole, status = glance.summary.whole, glance.summary.status
    return status.state != "running" and bool(whole.owing or whole.counts["pending"] or status.batches)
