"""A rule's mistakes are found when the plan is read, before any request is paid for."""

from collections.abc import Iterable, Iterator

from jinja2 import TemplateSyntaxError, nodes

from haltline.briefs.expressions.expression import Expression, compiled, expression, parsed, spelled
from haltline.briefs.expressions.fields import Path
from haltline.briefs.expressions.sandbox import METHODS, SANDBOX
from haltline.briefs.plan import Brief
from haltline.briefs.quoted import EACH, NoSuchStep, fields_of, may_be, shapes_at
from haltline.protocol.errors import Mistake, nearest
from haltline.protocol.results import Problem

_MOST_CHARS = 2000
_NAMES = ("result", "item")
_OTHER_SPELLINGS = {"&&": "and", "||": "or", "!": "not", "=": "=="}
_FILTER_FOR_FUNCTION = {"len": "length", "str": "string", "sorted": "sort"}
_PLACE_OF_TEST = {"select": 0, "reject": 0, "selectattr": 1, "rejectattr": 1}


def check_rules(brief: Brief) -> Iterator[Problem]:
    for key, place, rule in brief.rules:
        for mistake in dict.fromkeys(_mistakes(brief, rule)):
            yield place.problem(f"a rule in {key} {mistake[0]}", mistake[1])


def _mistakes(brief: Brief, source: str) -> Iterator[Mistake]:
    if "{{" in source or "{%" in source:
        yield Mistake("has braces, and nothing is filled into a rule", "write item.name in place of {{ item.name }}")
        return
    if len(source) > _MOST_CHARS:
        yield Mistake(f"has over {_MOST_CHARS:,} characters", "split it, or check that in verify")
        return
    try:
        rule = expression(source)
        if not (mistakes := list(_unknown_words(rule))):
            compiled(parsed(source))
    except TemplateSyntaxError as error:
        why = str(error.message).replace("end of template", "end").replace("end of print statement", "}}")
        yield Mistake(f"cannot be read: {why}", _hint_for_syntax(source, why))
        return
    except (RecursionError, SyntaxError, MemoryError):  # Python refuses what Jinja has made of it.
        yield Mistake("cannot be read: it is nested too deeply, or repeats an argument", "write it more simply")
        return
    yield from mistakes
    if not rule.paths and not mistakes:
        yield Mistake("reads neither result nor item", "write an expression such as result.total > 0")
    for path in rule.paths:
        if path[0] == "result":
            yield from _not_in_schema(brief, path)
        elif brief.for_each is None:
            yield Mistake("reads item, and the brief has no for_each", "")


def _hint_for_syntax(source: str, why: str) -> str:
    for other, own in _OTHER_SPELLINGS.items():
        if other in source and f"'{other[0]}'" in why:
            return f"write {own} in place of {other}"
    return 'write one Jinja expression, such as result.total > 0 or item["Net amount"] == result.net'


def _unknown_words(rule: Expression) -> Iterator[Mistake]:
    whole = nodes.List([rule.tree])  # `find_all` leaves out the node that it starts from.
    called = set()
    for call in whole.find_all(nodes.Call):
        if call.kwargs or call.dyn_args or call.dyn_kwargs:
            yield Mistake("gives a call more than plain arguments", "list them in order, with no names")
        if isinstance(call.node, nodes.Getattr):
            yield from _unless_known("method", call.node.attr, METHODS)
        elif not isinstance(call.node, nodes.Name):
            yield Mistake("calls what is no method", "")
        else:
            called.add(name := call.node.name)
            if name not in SANDBOX.globals:
                meant = _FILTER_FOR_FUNCTION.get(name, name)
                hint = f"write VALUE | {meant}" if meant in SANDBOX.filters else "the only function is range"
                yield Mistake(f'has the unknown function "{name}"', hint)
    for name in (each.name for each in whole.find_all(nodes.Name)):
        if name not in _NAMES and name not in called:
            hint = "write none" if name == "null" else nearest(name, _NAMES)
            yield Mistake(f'has the unknown name "{name}"', hint or f'write result.{name}, item.{name} or "{name}"')
    if any(each.expr2 is None for each in whole.find_all(nodes.CondExpr)):
        yield Mistake('has an "if" with no "else"', "end it with else true, or else false")
    for test in whole.find_all(nodes.Test):
        yield from _unless_known("test", test.name, SANDBOX.tests)
    for each in whole.find_all(nodes.Filter):
        yield from _unless_known("filter", each.name, SANDBOX.filters)
        place = 0 if each.name == "map" else _PLACE_OF_TEST.get(each.name, len(each.args))
        for named in each.args[place : place + 1]:
            if isinstance(named, nodes.Const):
                kind, known = ("filter", SANDBOX.filters) if each.name == "map" else ("test", SANDBOX.tests)
                yield from _unless_known(kind, str(named.value), known)


def _unless_known(kind: str, name: str, known: Iterable[str]) -> Iterator[Mistake]:
    if name not in known:
        words = sorted(filter(str.isidentifier, known))
        hint = "write none" if name == "null" else nearest(name, words)
        yield Mistake(f'has the unknown {kind} "{name}"', hint or f"there are: {', '.join(words)}")


def _not_in_schema(brief: Brief, path: Path) -> Iterator[Mistake]:
    if brief.keys.output_schema is None:
        yield Mistake("reads result, and the brief has no output_schema", "give the result a schema")
    if brief.schema is None:  # One that cannot be read has been reported.
        return
    try:
        shapes_at(brief.schema, path[1:])
    except NoSuchStep as error:
        place, step, shapes = spelled(path[: error.number + 1]), path[error.number + 1], error.shapes
        if (step == EACH or step.isdecimal()) and any(may_be(shape, "string") for shape in shapes):
            return  # It is a character of a text.
        if fields := fields_of(shapes):
            hint = nearest(step, fields) or f"it has: {', '.join(fields[:12])}"
        elif any(may_be(shape, "array") for shape in shapes):
            hint = f"it is a list, so write {place} | " + ("length" if step == "length" else f'map(attribute="{step}")')
        else:
            hint = "it is neither an object nor a list"
        lacks = "no elements" if step == EACH else f'no "{step}"'
        yield Mistake(f"reads {spelled(path)}, but in output_schema {place} has {lacks}", hint)
