"""An expression is compiled once from its text alone. The result and the item reach it only as values."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any

from jinja2 import TemplateError, TemplateSyntaxError, Undefined, nodes
from jinja2.environment import TemplateExpression
from jinja2.parser import Parser

from haltline.briefs.expand import with_file_fields
from haltline.briefs.expressions import values
from haltline.briefs.expressions.fields import Path, paths_read
from haltline.briefs.expressions.sandbox import SANDBOX, SIGNS, Exactly
from haltline.briefs.expressions.values import Unworkable, shown
from haltline.briefs.plan import Brief
from haltline.briefs.quoted import EACH
from haltline.protocol import strict_json

Scope = Mapping[str, Any]

_MOST_VALUES = 8  # in a message
_FAILURES = (TemplateError, ArithmeticError, TypeError, ValueError, LookupError, RecursionError)


class Expression:
    def __init__(self, source: str) -> None:
        self.source = source
        self.text = re.sub(r"\s*\n\s*", " ", source.strip())
        self.tree = parsed(source)
        self.paths = paths_read(self.tree)
        self.reads_item = any(path[0] == "item" for path in self.paths)
        self._item_fields = {path[1] for path in self.paths if path[0] == "item" and len(path) > 1}

    @cached_property
    def _whole(self) -> TemplateExpression:
        return compiled(parsed(self.source))  # Compiling rewrites a tree, so it gets one of its own.

    @cached_property
    def _sides(self) -> tuple[TemplateExpression, str, TemplateExpression] | None:
        """The sides of a single comparison are worth showing if one of them is computed."""
        tree = parsed(self.source)
        if not isinstance(tree, nodes.Compare) or len(tree.ops) > 1:
            return None
        left, right = tree.expr, tree.ops[0].expr
        if not any(map(tree.find, (nodes.Filter, nodes.BinExpr, nodes.Call, nodes.Concat))):
            return None
        return compiled(left), SIGNS[tree.ops[0].op], compiled(right)

    def item_as_read(self, brief: Brief, item: Any) -> Any:
        """As in a task, a file is its path, unless one of its fields is named."""
        if brief.names_files and any(map(str.isidentifier, self._item_fields)):
            return with_file_fields(brief, item)
        return item

    def scope(self, brief: Brief, result: Any, item: Any) -> Scope:
        """`result` is exact already, since all rules share it."""
        return {"result": result, "item": values.exact(self.item_as_read(brief, item)) if self.reads_item else None}

    def is_true(self, scope: Scope) -> bool:
        """Unworkable is raised if it is neither true nor false."""
        try:
            value = self._whole(scope)
            if value is None:
                raise Unworkable("it comes to null")
            return bool(value)
        except _FAILURES as error:
            raise Unworkable(str(error)) from None

    def comparison(self, scope: Scope) -> str | None:
        """The text is such as `0.4 == 0.3`. Ask only if the expression could be worked out."""
        if self._sides is None:
            return None
        left, sign, right = self._sides
        return f"{shown(left(scope))} {sign} {shown(right(scope))}"

    def values_read(self, scope: Scope) -> str:
        said = []
        for path in self.paths[:_MOST_VALUES]:
            reached = [value for _, value in _reached(scope, path, ())]
            said.append(f"{spelled(path)} is {shown(reached if EACH in path else reached[0])}")
        return ", ".join(said)

    def pointers(self, scope: Scope) -> tuple[str, ...]:
        """They lead into the result, to each field that is read, even a missing one."""
        places = (place for path in self.paths if path[0] == "result" for place, _ in _reached(scope, path, ()))
        return tuple(dict.fromkeys(strict_json.pointer(place[1:]) for place in places))


expression = lru_cache(maxsize=1000)(Expression)


def leads_somewhere(path: Path, value: Any) -> bool:
    """`value` is what the path's first name stands for."""
    return any(not isinstance(each, Undefined) for _, each in _reached(value, path[1:], ()))


def parsed(source: str) -> nodes.Expr:
    parser = Parser(SANDBOX, source, state="variable")
    tree = parser.parse_expression()
    if not parser.stream.eos:
        raise TemplateSyntaxError(f"unexpected {parser.stream.current.value!r}", parser.stream.current.lineno)
    return tree


def spelled(path: Path) -> str:
    steps = (
        f".{step}" if step.isidentifier() else f"[{step}]" if step == EACH or step.isdigit() else f'["{step}"]'
        for step in path[1:]
    )
    return path[0] + "".join(steps)


def compiled(tree: nodes.Expr) -> TemplateExpression:
    """This is Jinja's `compile_expression`, which takes no tree. It too passes the value out as `result`."""
    value = Exactly().visit(tree)
    template = nodes.Template([nodes.Assign(nodes.Name("result", "store"), value)])
    template.set_lineno(1).set_environment(SANDBOX)
    made = SANDBOX.from_string(template)
    made.globals = dict(made.globals)  # Jinja copies them for each use, which is slow for its ChainMap.
    return TemplateExpression(made, undefined_to_none=False)


def _reached(value: Any, steps: Path, place: Path) -> Iterator[tuple[Path, Any]]:
    if not steps:
        yield place, value
    elif steps[0] == EACH and isinstance(value, dict | list):
        for name, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _reached(child, steps[1:], (*place, str(name)))
    elif values.is_absent(value) or steps[0] == EACH:
        yield place, value
    else:
        index = int(steps[0]) if not isinstance(value, dict) and steps[0].isdecimal() else steps[0]
        yield from _reached(SANDBOX.getitem(value, index), steps[1:], (*place, steps[0]))
