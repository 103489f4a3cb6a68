"""A slot that nothing would fill is a mistake in the plan.

Other programs write `{{ name }}` too, and a task may well be about them. So only haltline's own three names count,
with what looks like a slip for one of them, and the bare name of an input.
"""

import re
from collections.abc import Collection, Iterator, Mapping

from haltline.briefs import slots
from haltline.briefs.models import PATH_KEYS, BriefKeys
from haltline.briefs.plan import Brief
from haltline.protocol.results import Problem

_LIKE_A_SLOT = re.compile(slots.OPENING + r"(?P<name>[A-Za-z][\w-]*+)(?P<rest>[^{}\n]*+)\}\}")
_FORMS = {
    "item": "{{ item }} or {{ item.field }}",
    "inputs": "{{ inputs.name }}",
    "result": "{{ result }} or {{ result.field }}",
}
_FILLED_IN = {
    "item": ("task", "verify", *PATH_KEYS),
    "inputs": ("task", "verify", *PATH_KEYS, "model", "fallback", "for_each"),
    "result": ("task",),
}
_LACKS = {
    "item": ("the brief has no for_each", "add one"),
    "inputs": ("the plan has no inputs", 'declare it under "inputs"'),
    "result": ("the brief follows no earlier stage", "write for_each: {after: BRIEF}, or leave it to needs"),
}


def check_slots(brief: Brief, as_written: BriefKeys, inputs: Collection[str]) -> Iterator[Problem]:
    """The keys `as_written` still have their escapes, and no input in them is filled."""
    has = {"item": brief.for_each is not None, "inputs": bool(inputs), "result": brief.after is not None}
    at_hand = {name for name in has if has[name]}
    found = {}
    for key, text in _texts(as_written):
        for slot in _LIKE_A_SLOT.finditer(text):
            if mistake := _mistake(slot, key, at_hand, inputs):
                found[key, slot[0]] = mistake
    for (key, slot_text), (why, remedy) in found.items():
        hint = f"{remedy}. For the text itself, write \\{slot_text}"
        yield brief.at(key).problem(f"nothing fills {slot_text} in {key}: {why}", hint)


def is_slip_for(word: str, meant: str) -> bool:
    """A slip is a change of case, or a letter that is added, missing, wrong or swapped. A long name may have two."""
    from rapidfuzz.distance import OSA

    return OSA.distance(word.casefold(), meant.casefold()) <= (1 if len(meant) < 7 else 2)


def _texts(keys: BriefKeys) -> Iterator[tuple[str, str]]:
    sources = keys.for_each.values() if isinstance(keys.for_each, Mapping) else [keys.for_each]
    texts = {
        "task": [keys.task],
        "instructions": [keys.instructions],
        "examples": [example.task for example in keys.examples],
        "verify": [keys.verify and keys.verify.run],
        "model": [keys.model],
        "cross_check": [keys.cross_check and keys.cross_check.model],
        "fallback": [step.model for step in keys.fallback.steps] if keys.fallback else [],
        "for_each": [each for source in sources for each in (source if isinstance(source, list) else [source])],
        **{key: getattr(keys, key) for key in PATH_KEYS},
    }
    if isinstance(keys.for_each, list):  # these are items, which are never searched for slots
        del texts["for_each"]
    return ((key, text) for key, group in texts.items() for text in group if isinstance(text, str))


def _mistake(slot: re.Match[str], key: str, at_hand: set[str], inputs: Collection[str]) -> tuple[str, str] | None:
    name, rest = slot["name"], slot["rest"].strip()
    is_sound = slots.ANY.fullmatch(slot[0]) is not None
    if slot.string.endswith("$", 0, slot.start()) and name != "item" and name not in at_hand:
        return None  # GitHub Actions has ${{ inputs.name }} too
    if name in _FORMS:
        if key not in _FILLED_IN[name]:
            return f"it is filled in only in the {', '.join(_FILLED_IN[name])}", "move it to the task"
        if name not in at_hand:
            return _LACKS[name]
        return None if is_sound else ("a slot holds only a name", f"write {_FORMS[name]}")
    if name in inputs and not rest:
        return "an input goes by its full name", f"write {{{{ inputs.{name} }}}}"
    if re.fullmatch(r"(\.[^|()]+)?", rest):
        for meant in _FORMS:
            # {{ items }} is a likely slip only where there is an item. {{ itme }} is one anywhere.
            if (meant in at_hand or sorted(name) == sorted(meant)) and is_slip_for(name, meant):
                return "there is no such slot", f"did you mean {{{{ {meant}{rest} }}}}? If so, write that"
    return None
