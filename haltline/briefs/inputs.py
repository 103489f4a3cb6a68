"""A plan's inputs get their values here, and are filled in as the plan is read.

Only paths and models are filled then. A task and a command are filled later, in one pass with the item (`expand.py`),
so that neither kind of value is ever searched for slots.
"""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from haltline.briefs import braces
from haltline.briefs.models import PATH_KEYS, BriefKeys
from haltline.briefs.plan import Plan
from haltline.briefs.slots import INPUT, ITEM, OPENING, fill, fill_inputs, unescaped
from haltline.briefs.source import as_text
from haltline.protocol import paths
from haltline.protocol.errors import Mistake, nearest
from haltline.protocol.results import Problem

Values = Mapping[str, str | None]  # each declared input. None is a missing one, which has been reported

_NAME = re.compile(r"\w[\w-]*")
_ANY_SLOT = re.compile(OPENING + r"([^{}]*?)\s*\}\}")
_SURROGATE = re.compile("[\ud800-\udfff]")


def chosen(plan: Plan, given: Mapping[str, Any], remembered: Mapping[str, str]) -> dict[str, str]:
    """The values are those that a person has set, now or earlier. Mistakes go to the plan's problems."""
    declared, place = plan.keys.inputs, plan.at("inputs")
    values = {name: value for name, value in remembered.items() if name in declared}
    for name, value in given.items():
        text = as_text(value)
        if name not in declared:
            plan.problems.append(place.problem(*_unknown(str(name), declared)))
        elif not isinstance(text, str):
            plan.problems.append(place.problem(f'the input "{name}" must be text or a number'))
        elif _SURROGATE.search(text):
            plan.problems.append(place.problem(f'the input "{name}" is not UTF-8 text'))
        else:
            values[name] = text
    for name, default in declared.items():
        place = plan.at("inputs", name)
        if not _NAME.fullmatch(name):
            plan.problems.append(place.problem(f'"{name}" cannot name an input', "use letters, digits, _ and -"))
        elif default is None and name not in values and name not in given:
            plan.problems.append(place.problem(f'the input "{name}" needs a value', f"give it: --set {name}=VALUE"))
    return values


def check_commit_message(plan: Plan) -> Iterator[Problem]:
    known = ["id", "summary", *(f"inputs.{name}" for name in plan.keys.inputs)]
    for name in _ANY_SLOT.findall(plan.keys.commit_message or ""):
        if name not in known:
            hint = nearest(name, known) or f"it can hold: {', '.join(known)}"
            yield plan.at("commit_message").problem(f'commit_message has the unknown slot "{name}"', hint)


def commit_message(plan: Plan, unit_id: str, summary: str) -> str:
    values = {"id": unit_id, "summary": summary} | {f"inputs.{name}": text for name, text in plan.inputs.items()}
    # Each value is kept to one line, so that it cannot add a trailer of its own.
    return fill(plan.keys.commit_message or "", _ANY_SLOT, lambda slot: " ".join(values[slot[1]].split()))


class Filler:
    def __init__(self, values: Values) -> None:
        self._values = values
        self.known = {name: value for name, value in values.items() if value is not None}
        self.mistakes: list[tuple[str, Mistake]] = []
        self.in_paths: dict[str, str] = {}

    def fill(self, keys: BriefKeys) -> BriefKeys:
        if not self._values:
            return keys
        self._can_fill("task", keys.task or "")
        self._can_fill("verify", keys.verify.run if keys.verify else "")
        update: dict[str, Any] = {
            key: braces.changed(getattr(keys, key), partial(self._path, key)) for key in PATH_KEYS
        }
        update["model"] = self._name("model", keys.model)
        update["for_each"] = self._for_each(keys.for_each)
        if keys.cross_check:
            second = self._name("cross_check", keys.cross_check.model)
            update["cross_check"] = keys.cross_check.model_copy(update={"model": second})
        if keys.fallback:
            steps = [s.model_copy(update={"model": self._name("fallback", s.model)}) for s in keys.fallback.steps]
            update["fallback"] = keys.fallback.model_copy(update={"steps": steps})
        return keys.model_copy(update=update)

    def _can_fill(self, key: str, template: str) -> bool:
        names = INPUT.findall(template)
        self.mistakes += [(key, _unknown(name, self._values)) for name in names if name not in self._values]
        return bool(names) and all(name in self.known for name in names)

    def _name(self, key: str, name: str | None) -> str | None:
        if name and self._can_fill(key, name):
            return fill_inputs(name, self.known) or name
        return name

    def _for_each(self, for_each: Any) -> Any:
        if isinstance(for_each, str):
            return self._path("for_each", for_each)
        if not isinstance(for_each, Mapping):
            return for_each
        filled = dict(for_each)
        for key in filled.keys() & {"files", "exclude"}:
            globs = filled[key] if isinstance(filled[key], list) else [filled[key]]
            if all(isinstance(each, str) for each in globs):
                filled[key] = braces.changed(globs, partial(self._path, "for_each"))
        if isinstance(filled.get("table"), str):
            filled["table"] = self._path("for_each", filled["table"])
        for key in ("sheet", "encoding"):
            if isinstance(filled.get(key), str):
                filled[key] = self._name("for_each", filled[key])
        return filled

    def _path(self, key: str, template: str) -> str:
        """A value can name a file or a folder, but never widen the path, leave the workspace or make a slot."""
        if not self._can_fill(key, template):
            return template
        path = fill_inputs(template, self.known)
        used = {name: self.known[name] for name in INPUT.findall(template)}
        is_plain = not any(re.search(r"[*?{}]", value) or paths.tidy(value) == "./" for value in used.values())
        keeps_shape = path.endswith(("/", "/.")) == template.endswith(("/", "/."))
        if not (is_plain and keeps_shape and ITEM.findall(path) == ITEM.findall(template)):
            hint = "a value in a path must be a plain name, with no * ? { } and no / at the end"
            self.mistakes.append((key, Mistake(f'an input would widen "{template}" in {key}', hint)))
            return template
        if objection := paths.objection(unescaped(path)):
            self.mistakes.append((key, Mistake(f'with its input, "{template}" in {key} {objection}', "")))
            return template
        if key in PATH_KEYS:
            self.in_paths |= used
        return path


def _unknown(name: str, declared: Values) -> Mistake:
    listed = f"the inputs are: {', '.join(declared)}" if declared else 'declare it under "inputs"'
    return Mistake(f'the plan has no input "{name}"', nearest(name, declared) or listed)
