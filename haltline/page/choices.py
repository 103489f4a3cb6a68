"""The advice on a unit becomes buttons."""

from typing import NamedTuple

from haltline.protocol.cases import Case

_KEYS = {"accept": "a", "revise": "r", "skip": "s"}


class Choice(NamedTuple):
    value: str
    key: str
    label: str
    cost: str = ""
    hint: str = ""


def choices(case: Case) -> list[Choice]:
    advice = {each.action: each.text for each in case.suggestions if each.action in _KEYS}
    return [Choice(action, _KEYS[action], action.capitalize(), hint=text) for action, text in advice.items()]
