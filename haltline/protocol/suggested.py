"""Each command that haltline suggests gets the `--branch` that it needs here, so no message has to think of it."""

import dataclasses
import inspect
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

from msgspec import Struct, structs

from haltline.protocol.errors import HaltlineError, Interrupted, PlanError
from haltline.protocol.results import Event

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

chosen_branch: ContextVar[str | None] = ContextVar("chosen_branch", default=None)  # that of the command at work

_COMMANDS = "run resume cancel check status inspect log experiment revise resolve queue review diff undo stats trial"
_COMMANDS += " report export doctor draft do"
_COMMAND = re.compile(rf"(?<![\w/.-])haltline (?:{_COMMANDS.replace(' ', '|')})(?![\w-])(?! --branch\b)")
# Only these fields hold haltline's own advice. What a model or a tool wrote stays as it is.
_ADVICE = {"next", "notes", "hint", "reason", "diagnosis", "prevention", "conclusion"}
_ADVICE_OF = {"Suggestion": {"text", "command"}, "Advice": {"text", "command"}, "Problem": {"message"}}


def takes_branch(function: F) -> F:
    """A function of the API works on the branch that its `branch` names, and all that it gives out is `advised`."""

    @wraps(function)
    def plain(*args: Any, **keys: Any) -> Any:
        with _chosen_by(keys):
            return advised(function(*args, **keys))

    @wraps(function)
    async def awaited(*args: Any, **keys: Any) -> Any:
        with _chosen_by(keys):
            return advised(await function(*args, **keys))

    return cast("F", awaited if inspect.iscoroutinefunction(function) else plain)


@contextmanager
def _chosen_by(keys: dict[str, Any]) -> Iterator[None]:
    token = chosen_branch.set(chosen_branch.get() if keys.get("branch") is None else keys["branch"])
    try:
        yield
    except (HaltlineError, Interrupted) as error:
        advised(error)
        raise
    finally:
        chosen_branch.reset(token)


def with_branch(text: str, name: str | None = None) -> str:
    """The flag comes straight after the command's name, where no `--` and no sentence's end can be in its way."""
    branch = name or chosen_branch.get()
    return _COMMAND.sub(lambda found: f"{found[0]} --branch {shlex.quote(branch)}", text) if branch else text


def advised(result: T) -> T:
    """A result, an event or an error is given back with the flag in all of its advice."""
    if chosen_branch.get() is None:
        return result
    if isinstance(result, Interrupted):
        result.result = advised(result.result)
    elif isinstance(result, HaltlineError):
        result.args = tuple(_rewritten(each, is_advice=True) for each in result.args)
        if isinstance(result, PlanError):
            result.problems = advised(result.problems)
    found: T = _rewritten(result, is_advice=False)
    return found


def _rewritten(value: Any, *, is_advice: bool) -> Any:
    if isinstance(value, str):
        return with_branch(value) if is_advice else value
    if isinstance(value, list):
        return [_rewritten(each, is_advice=is_advice) for each in value]
    if isinstance(value, Struct):
        return structs.replace(value, **_fields(value, value.__struct_fields__))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.replace(value, **_fields(value, [each.name for each in dataclasses.fields(value)]))
    return value


def _fields(value: Any, names: Any) -> dict[str, Any]:
    advice = _ADVICE | _ADVICE_OF.get(type(value).__name__, set())
    if isinstance(value, Event) and value.type not in ("said", "output", "calling", "working"):
        advice = {"text"}
    return {name: _rewritten(getattr(value, name), is_advice=name in advice) for name in names}
