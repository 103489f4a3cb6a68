"""Jinja's sandbox is narrowed to what a rule needs, and made to compute as `values.py` says.

Only the filters, tests and methods that are listed here exist. None of them makes a large value from a small number,
as `center` or `ljust` would, so a reply cannot make a rule take much time or memory.
"""

import operator
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

from jinja2 import StrictUndefined, filters, nodes, tests
from jinja2.runtime import Context
from jinja2.sandbox import MAX_RANGE, ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from haltline.briefs.expressions import values
from haltline.briefs.expressions.values import Number, Unworkable, is_absent, number, present, shown, text

SIGNS = {"eq": "==", "ne": "!=", "lt": "<", "lteq": "<=", "gt": ">", "gteq": ">=", "in": "in", "notin": "not in"}
_TEXT_METHODS = {"startswith", "endswith", "split", "splitlines", "strip", "lstrip", "rstrip", "lower", "upper"}
_TEXT_METHODS |= {"count", "replace", "isdigit", "isalpha", "isalnum", "islower", "isupper"}
_OBJECT_METHODS = {"get", "keys", "values", "items"}
METHODS = _TEXT_METHODS | _OBJECT_METHODS
_METHOD = "a method"  # It is a filter that no rule can spell.
_JINJAS_TEXT_FILTERS = ("lower", "upper", "title", "capitalize", "trim", "wordcount")
_JINJAS_LIST_FILTERS = ["length", "count", "first", "last", "list", "items", "map", "reverse"]
_JINJAS_LIST_FILTERS += ["select", "reject", "selectattr", "rejectattr"]
_JINJAS_TESTS = ("defined", "undefined", "boolean", "true", "false", "integer", "string", "mapping", "sequence")


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = values.ARITHMETIC
    intercepted_unops = frozenset("+-")

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        return values.calculate(operator, left, right)

    def call_unop(self, context: Context, operator: str, arg: Any) -> Any:
        return values.calculate(operator, 0, arg)

    def getitem(self, obj: Any, argument: Any) -> Any:
        """A name is always a field and never an attribute of Python's, so a result may have a field `items`."""
        if isinstance(obj, StrictUndefined):
            return obj
        if obj is None:
            return self.undefined(f"null has no {shown(argument)}")
        try:
            return obj[text(argument) if isinstance(obj, dict) else argument]
        except (LookupError, TypeError):
            return self.undefined(f"{shown(argument)} is missing")

    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.getitem(obj, attribute)


class Exactly(NodeTransformer):
    """Jinja has no hook for literals, comparisons or `~`, so each is rewritten as a filter or a test."""

    def visit_Const(self, node: nodes.Const) -> nodes.Expr:
        return _filter(nodes.Const(repr(node.value)), "float") if isinstance(node.value, float) else node

    def visit_Concat(self, node: nodes.Concat) -> nodes.Expr:
        return _filter(nodes.List([self.visit(each) for each in node.nodes]), "join")

    def visit_Compare(self, node: nodes.Compare) -> nodes.Expr:
        left = self.visit(node.expr)
        whole: nodes.Expr | None = None
        for operand in node.ops:
            right = self.visit(operand.expr)
            test = nodes.Test(left, SIGNS[operand.op], [right], [], None, None)
            left, whole = right, nodes.And(whole, test) if whole else test
        assert whole
        return whole

    def visit_Call(self, node: nodes.Call) -> nodes.Expr:
        self.generic_visit(node)
        if isinstance(node.node, nodes.Getattr):
            return _filter(node.node.node, _METHOD, nodes.Const(node.node.attr), *node.args)
        return node


def _filter(node: nodes.Expr, name: str, *arguments: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(node, name, list(arguments), [], None, None)


def _method(value: Any, name: str, *arguments: Any) -> Any:
    if name in _TEXT_METHODS:
        return getattr(text(value), name)(*(tuple(each) if isinstance(each, list) else each for each in arguments))
    if name not in _OBJECT_METHODS or not isinstance(present(value), dict):
        raise Unworkable(f"{shown(value)} has no {name}()")
    found = getattr(value, name)(*arguments)
    return found if name == "get" else list(found)


def _strict(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Jinja's own filter would take null for an empty list, and give an iterator, which is true even when empty."""
    place = 1 if hasattr(function, "jinja_pass_arg") else 0

    @wraps(function)
    def strict(*arguments: Any, **keywords: Any) -> Any:
        if not isinstance(value := present(arguments[place]), str | list | tuple | dict | range):
            raise Unworkable(f"{name} cannot take {shown(value)}")
        found = function(*arguments, **keywords)
        return list(found) if isinstance(found, Iterator) else found

    return strict


def _on(convert: Callable[[Any], Any], function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda value, *arguments, **keywords: function(convert(value), *arguments, **keywords)


def _each(elements: Any, attribute: str | int | None) -> list[Any]:
    if not isinstance(present(elements), list | tuple | range):
        raise Unworkable(f"{shown(elements)} is not a list")
    return list(elements if attribute is None else map(filters.make_attrgetter(SANDBOX, attribute), elements))


def _sum(elements: Any, attribute: str | int | None = None, start: Any = 0) -> Any:
    return values.total([number(each) for each in (start, *_each(elements, attribute))])


def _join(elements: Any, d: str = "", attribute: str | int | None = None) -> str:
    return text(d).join(map(text, _each(elements, attribute)))


def _cased(each: list[Any], case_sensitive: bool) -> list[Any]:
    return [key.lower() if isinstance(key, str) and not case_sensitive else present(key) for key in each]


def _sort(elements: Any, reverse: bool = False, case_sensitive: bool = False, attribute: Any = None) -> list[Any]:
    keys = values.comparable(_cased(_each(elements, attribute), case_sensitive))
    return [each for _, each in sorted(zip(keys, elements, strict=True), key=operator.itemgetter(0), reverse=reverse)]


def _extreme(*, is_max: bool) -> Callable[..., Any]:
    def extreme(elements: Any, case_sensitive: bool = False, attribute: Any = None) -> Any:
        in_order = _sort(elements, is_max, case_sensitive, attribute)
        return in_order[0] if in_order else SANDBOX.undefined("the list is empty")

    return extreme


def _unique(elements: Any, case_sensitive: bool = False, attribute: Any = None) -> list[Any]:
    first: dict[str, Any] = {}
    for key, each in zip(_cased(_each(elements, attribute), case_sensitive), elements, strict=True):
        first.setdefault(repr(sorted(key.items()) if isinstance(key, dict) else key), each)
    return list(first.values())


def _default(value: Any, default_value: Any = "", boolean: bool = False) -> Any:
    return default_value if is_absent(value) or (boolean and not value) else value


def _replace(value: Any, old: Any, new: Any, count: int = -1) -> str:
    return text(value).replace(text(old), text(new), count)


def _range(*bounds: Any) -> range:
    numbers: list[Any] = [number(bound) for bound in bounds]
    if range(*numbers)[MAX_RANGE:]:
        raise Unworkable(f"a range may have at most {MAX_RANGE:,} numbers")
    return range(*numbers)


def _ordered(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    return lambda left, right: compare(*values.comparable([left, right]))


def _divides(value: Any, num: Any) -> bool:
    remainder: Number = values.calculate("%", value, num)
    return remainder == 0


def _made() -> _Sandbox:
    sandbox = _Sandbox(undefined=StrictUndefined, optimized=False)
    sandbox.globals = {"range": _range}
    sandbox.filters = {
        **{name: _on(text, filters.FILTERS[name]) for name in _JINJAS_TEXT_FILTERS},
        **{name: _strict(name, filters.FILTERS[name]) for name in _JINJAS_LIST_FILTERS},
        **dict.fromkeys(["default", "d"], _default),
        "abs": _on(number, abs),
        "float": number,
        "int": _on(number, int),
        "round": values.rounded,
        "sum": _sum,
        "min": _extreme(is_max=False),
        "max": _extreme(is_max=True),
        "sort": _sort,
        "unique": _unique,
        "string": text,
        "join": _join,
        "replace": _replace,
        _METHOD: _method,
    }
    own_tests: dict[str, Any] = {
        **{name: tests.TESTS[name] for name in _JINJAS_TESTS},
        **dict.fromkeys(["==", "eq", "equalto"], values.equal),
        **dict.fromkeys(["!=", "ne"], lambda left, right: not values.equal(left, right)),
        **dict.fromkeys(["<", "lt", "lessthan"], _ordered(operator.lt)),
        **dict.fromkeys(["<=", "le"], _ordered(operator.le)),
        **dict.fromkeys([">", "gt", "greaterthan"], _ordered(operator.gt)),
        **dict.fromkeys([">=", "ge"], _ordered(operator.ge)),
        "in": values.is_in,
        "not in": lambda value, whole: not values.is_in(value, whole),
        "none": is_absent,
        "number": lambda value: values.is_number(value) or values.is_numeral(value),
        "divisibleby": _divides,
        "even": lambda value: _divides(value, 2),
        "odd": lambda value: _divides(values.calculate("-", value, 1), 2),
        "lower": _on(text, str.islower),
        "upper": _on(text, str.isupper),
    }
    sandbox.tests = own_tests
    return sandbox


SANDBOX = _made()
