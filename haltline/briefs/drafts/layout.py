"""A plan is written as YAML that is pleasant to read, and that reads back to exactly the same values."""

import re
import textwrap
from collections.abc import Mapping
from typing import Any

import yaml

_WIDTH = 100
_MAY_BE_A_NUMBER = re.compile(r"[-+.\deE]*\d")  # haltline reads 1e3 as a number, and PyYAML does not


def plan_text(comment: str, plan: Mapping[str, Any]) -> str:
    words = "".join(char if char.isprintable() else " " for char in comment)
    head = "".join(f"# {line}\n" for line in textwrap.wrap(words, _WIDTH))
    settings = {key: value for key, value in plan.items() if key != "briefs"}
    briefs = [textwrap.indent(_dump([_folding_its_task(brief)]), "  ") for brief in plan["briefs"]]
    return "\n".join([head, *([_dump(settings)] if settings else []), "briefs:\n"]) + "\n".join(briefs)


class _Paragraph(str):
    """A paragraph has single spaces between its words, so YAML can fold it into lines and join them again."""


def _folding_its_task(brief: Mapping[str, Any]) -> dict[str, Any]:
    task = brief.get("task", "")
    if len(task) > _WIDTH - 10 and task.isprintable() and task == " ".join(task.split()):
        return {**brief, "task": _Paragraph(task)}
    return dict(brief)


class _Dumper(yaml.SafeDumper):
    """The dumper breaks no line but a paragraph's, so that a command or a path stays in one piece."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def choose_scalar_style(self) -> str:
        style: str = super().choose_scalar_style()
        assert self.analysis
        may_be_a_block = self.analysis.allow_block and not (self.flow_level or self.simple_key_context)
        if style == "'" and "'" in self.analysis.scalar and may_be_a_block:
            return "|"  # in which quotes are not doubled
        return style

    def write_plain(self, text: str, split: bool = True) -> None:
        super().write_plain(text, split=False)

    def write_single_quoted(self, text: str, split: bool = True) -> None:
        super().write_single_quoted(text, split=False)

    def write_double_quoted(self, text: str, split: bool = True) -> None:
        self.allow_unicode = re.sub("[\n\t]", "", text).isprintable()  # what cannot be seen is spelled out
        super().write_double_quoted(text, split=False)
        self.allow_unicode = True


def _text(dumper: _Dumper, text: str) -> yaml.Node:
    style = None
    if isinstance(text, _Paragraph):
        style = ">"
    elif _needs_double_quotes(text):
        style = '"'
    elif "\n" in text:
        style = "|"
    return dumper.represent_scalar("tag:yaml.org,2002:str", str(text), style)


def _needs_double_quotes(text: str) -> bool:
    if text.endswith("\n\n") or text.isspace():  # as a block, it would take in the empty line after its brief
        return True
    return not text.replace("\n", "").isprintable() or bool(_MAY_BE_A_NUMBER.fullmatch(text))


def _list(dumper: _Dumper, values: list[Any]) -> yaml.Node:
    holds_names = all(isinstance(value, str) for value in values)
    return dumper.represent_sequence("tag:yaml.org,2002:seq", values, flow_style=holds_names)


_Dumper.add_representer(str, _text)
_Dumper.add_representer(_Paragraph, _text)
_Dumper.add_representer(list, _list)


def _dump(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=_WIDTH)
