"""A brief and its items become units."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, Protocol, overload

from msgspec import Struct, structs
from msgspec import json as json_codec

from haltline.briefs import shell, slots
from haltline.briefs.models import PATH_KEYS
from haltline.briefs.plan import Brief
from haltline.briefs.source import Place
from haltline.protocol import globs, limits, paths
from haltline.protocol.digest import digest_of
from haltline.protocol.errors import nearest
from haltline.protocol.results import Problem
from haltline.protocol.texts import text_of

_MOST_PROBLEMS = 20
_NESTED = (dict, list)


class Rows(Protocol):
    """Rows are a brief's items, kept outside memory. They iterate as keys, in order, and give each item as JSON."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[str]: ...

    def number(self, key: str) -> int | None:
        """The number is the key's place in that order."""

    def __getitem__(self, key: str, /) -> bytes: ...


class Unit(Struct, frozen=True, gc=False):
    id: str
    brief: Brief
    row: bytes | Rows = b"null"  # the item as JSON, or where to fetch that
    allowed: tuple[str, ...] = ()
    context: tuple[str, ...] = ()
    browse: tuple[str, ...] = ()
    protected: tuple[str, ...] = ()
    granted: tuple[str, ...] = ()  # the files that a person has allowed it afterwards, of which no manifest knows

    @property
    def packed(self) -> bytes:
        if isinstance(self.row, bytes):
            return self.row
        return self.row[self.id[len(self.brief.id) + 1 :]]

    def loaded(self) -> "Unit":
        """The copy has its row at hand, as it must for use in a thread."""
        return self if isinstance(self.row, bytes) else structs.replace(self, row=self.packed)

    @property
    def item(self) -> Any:
        return json_codec.decode(self.packed)

    @property
    def writable(self) -> tuple[str, ...]:
        return self.allowed + self.granted

    def may_write(self, path: str) -> bool:
        return path in self.granted or (globs.covers(self.allowed, path) and not self.guards(path))

    def guards(self, path: str) -> bool:
        """A folder or a glob in `allowed_files` never covers the files that the plan is made of."""
        return globs.protects(self.protected, path) or (path in self.brief.plan_files and path not in self.allowed)

    @property
    def browsable(self) -> tuple[str, ...]:
        if self.brief.lists_files and not self.brief.agent:
            return (*self.browse, *self.writable, *self.context)
        return self.browse

    @property
    def task(self) -> str:
        task, pattern = self.brief.keys.task or "", self.brief.slots
        return _fill(task, self.brief, self.item, pattern) if pattern else slots.unescaped(task)

    def task_with(self, results: Mapping[str | None, Any]) -> str:
        """The results fill the brief's `result_fields`. No value is searched for slots."""
        item = self.item

        def value(slot: re.Match[str]) -> str:
            return text_of(results[slot["result_field"]]) if slot["result"] else _value(slot, self.brief, item)

        return slots.fill(self.brief.keys.task or "", slots.ANY, value)

    @property
    def command(self) -> str | None:
        """The command is `verify` as it is shown and fingerprinted, with each value quoted. `runnable` is what runs."""
        verify = self.brief.keys.verify
        if not verify:
            return None
        if self.brief.slots is None:
            return slots.unescaped(verify.run)
        script = shell.script(verify.run, self.brief.slots)
        return script.shown(_values(script, self.brief, self.item))

    @property
    def runnable(self) -> tuple[str, dict[str, str]]:
        """The script is `verify` with no value in it. The variables beside it hold the values."""
        verify = self.brief.keys.verify
        assert verify
        if self.brief.slots is None:
            return slots.unescaped(verify.run), {}
        script = shell.script(verify.run, self.brief.slots)
        return script.runnable(_values(script, self.brief, self.item))


class RowUnits(Sequence[Unit]):
    """A brief whose rows are kept outside memory makes each unit when it is asked for."""

    def __init__(self, brief: Brief, rows: Rows) -> None:
        self.rows = rows
        self._base, self._fills_paths = single(brief), has_item_in_paths(brief)

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Unit]:
        return map(self.unit, self.rows)

    @overload
    def __getitem__(self, index: int) -> Unit: ...
    @overload
    def __getitem__(self, index: slice) -> list[Unit]: ...
    def __getitem__(self, index: int | slice) -> Unit | list[Unit]:
        if isinstance(index, slice):
            return [self.unit(key) for key in self._keys[index]]
        return self.unit(self._keys[index])

    def unit(self, key: str) -> Unit:
        base = self._base
        unit = Unit(f"{base.id}:{key}", base.brief, self.rows, base.allowed, base.context, base.browse, base.protected)
        return with_paths(unit) if self._fills_paths else unit

    @cached_property
    def _keys(self) -> list[str]:
        return list(self.rows)


def templates(brief: Brief) -> Iterator[tuple[str, str]]:
    keys = brief.keys
    yield "task", keys.task or ""
    yield "verify", keys.verify.run if keys.verify else ""
    for key in PATH_KEYS:
        for path in getattr(keys, key):
            yield key, path


def fields_used(brief: Brief) -> list[str]:
    named = [slot[1] for _, template in templates(brief) for slot in slots.ITEM.finditer(template)]
    return list(dict.fromkeys(name for name in (*named, brief.keys.key) if name))


def single(brief: Brief) -> Unit:
    keys = brief.keys
    groups = (keys.allowed_files, keys.context_files, keys.browse, keys.protected_files)
    return Unit(brief.id, brief, b"null", *map(tuple, groups))


def has_item_in_paths(brief: Brief) -> bool:
    return any(slots.ITEM.search(template) for key, template in templates(brief) if key in PATH_KEYS)


def with_paths(unit: Unit) -> Unit:
    """The item, which must have passed `check_items`, is filled into the brief's paths."""
    item = unit.item
    groups = (unit.allowed, unit.context, unit.browse, unit.protected)
    allowed, context, browse, protected = (_paths(unit.brief, item, group) for group in groups)
    return structs.replace(unit, allowed=allowed, context=context, browse=browse, protected=protected)


def expand(
    brief: Brief, items: Iterable[tuple[Any, int | None]], origin: Place, keys: Iterable[str] | None = None
) -> tuple[list[Unit], list[Problem]]:
    base, fills_paths = single(brief), has_item_in_paths(brief)
    units: list[Unit] = []

    def keep(key: str, packed: bytes) -> None:
        unit = Unit(f"{brief.id}:{key}", brief, packed, base.allowed, base.context, base.browse, base.protected)
        units.append(with_paths(unit) if fills_paths else unit)

    problems = check_items(brief, items, origin, keep, keys)
    return units, problems


def check_items(
    brief: Brief,
    items: Iterable[tuple[Any, int | None]],
    origin: Place,
    keep: Callable[[str, bytes], None],
    keys: Iterable[str] | None = None,
) -> list[Problem]:
    """`keep` is given the key and the JSON of each item that is sound.

    `items` come with their lines in the file of `origin`, where they have any. A later stage gives their `keys`.
    """
    base, fields = single(brief), fields_used(brief)
    templated = (*base.allowed, *base.context, *base.browse, *base.protected) if has_item_in_paths(brief) else ()
    given_keys = iter(keys or ())
    problems: list[Problem] = []
    first_seen: dict[str, int] = {}  # each key's line, or its item's number where there are no lines
    for number, (item, line) in enumerate(items, 1):
        if number > limits.UNITS:
            return [origin.problem(f'brief "{brief.id}" has more than the limit of {limits.UNITS:,} units')]
        key = next(given_keys, None)
        try:
            packed = _packed(item)
            for name in fields:
                field_of(brief, item, name)
            _check_for_verify(brief, item)
            if key is None:
                key = _key(brief, item)
                if key in first_seen:
                    first = f"on line {first_seen[key]}" if line else f"item {first_seen[key]}"
                    hint = "make the keys differ" if brief.keys.key else 'remove one, or name a field in "key"'
                    raise _BadItem(f'has the key "{key}", which is taken (first {first})', hint)
                first_seen[key] = line or number
            _paths(brief, item, templated)
            keep(key, packed)
        except _BadItem as error:
            place = Place(origin.file, line) if line else origin
            problems.append(place.problem(f'item {number} of brief "{brief.id}" {error.message}', error.hint))
            if len(problems) == _MOST_PROBLEMS:
                problems.append(origin.problem(f'the items of brief "{brief.id}" after that were not checked'))
                break
    return problems


def groups(brief: Brief, earlier: Sequence[Unit]) -> tuple[dict[str, tuple[Any, list[str]]], list[Problem]]:
    """The earlier stage is grouped as `by` says. Each group's key maps to its item and the ids of its units."""
    assert brief.by
    found: dict[str, tuple[Any, list[str]]] = {}
    for unit in earlier:
        try:
            item = {brief.by: field_of(brief, unit.item, brief.by)}
            found.setdefault(_key(brief, item), (item, []))[1].append(unit.id)
        except _BadItem as error:
            message = f'"{brief.id}" cannot group the item of {unit.id}, which {error.message}'
            return {}, [brief.at("for_each", "by").problem(message, error.hint)]
    return found, []


class _BadItem(Exception):
    def __init__(self, message: str, hint: str = "") -> None:
        self.message, self.hint = message, hint


def _values(script: shell.Script, brief: Brief, item: Any) -> list[str]:
    return [_value(slot, brief, item) for slot in script.slots]


def _value(slot: re.Match[str], brief: Brief, item: Any) -> str:
    if name := slots.input_of(slot):
        return brief.inputs.get(name, slot[0])  # one that is missing has been reported
    return text_of(field_of(brief, item, slot["field"]))


def _check_for_verify(brief: Brief, item: Any) -> None:
    if not brief.keys.verify:
        return
    script = shell.script(brief.keys.verify.run, brief.slots or slots.ITEM)
    from_file = 'read the item from the JSON file "$HALTLINE_ITEM"'
    for number, value in enumerate(_values(script, brief, item)):
        if slots.input_of(script.slots[number]):  # checked with the brief
            continue
        if "\0" in value:
            raise _BadItem("has a NUL character, which verify cannot be given", from_file)
        if len(value.encode()) > shell.MOST_BYTES:
            raise _BadItem(f"has a value of over {shell.MOST_BYTES:,} bytes, which verify cannot be given", from_file)
        if (parser := script.reparsed.get(number)) and not parser.takes(value):
            shown = json.dumps(value[:60], ensure_ascii=False)
            raise _BadItem(
                f"has the value {shown}, which {parser.name} in verify could take for code",
                f"{parser.advice(script.slots[number][0])}, or {from_file}",
            )


def with_file_fields(brief: Brief, item: Any) -> Any:
    """An item that is a file has the parts of its path as fields."""
    if brief.names_files and (path := item if isinstance(item, str) else item.get("path")):
        file = PurePosixPath(path)
        of_file = {"path": path, "stem": file.stem, "dir": str(file.parent), "name": file.name}
        return of_file | item if isinstance(item, dict) else of_file
    return item


def field_of(brief: Brief, item: Any, name: str | None) -> Any:
    if name is None:
        return item
    item = with_file_fields(brief, item)
    if isinstance(item, dict) and name in item:
        return item[name]
    value = item
    for step in name.split("."):
        if not isinstance(value, dict):
            raise _BadItem(f'has no field "{name}"', "it is a plain value, so write {{ item }}")
        if step not in value:
            raise _BadItem(f'has no field "{name}"', nearest(step, value) or f"it has: {', '.join(list(value)[:12])}")
        value = value[step]
    return value


def _packed(item: Any) -> bytes:
    try:
        return bytes(memoryview(json_codec.encode(item)))  # the copy is no larger than it has to be
    except (TypeError, ValueError) as error:
        raise _BadItem(f"is not a JSON value ({error})") from None


def _key(brief: Brief, item: Any) -> str:
    """A key names an item in its unit's id. It is the item's own text if short and printable, or else a digest."""
    if brief.split:
        return f"{_key_of(brief, item['path'])}#{item['piece']}"
    return _key_of(brief, field_of(brief, item, brief.keys.key))


def _key_of(brief: Brief, value: Any) -> str:
    key_field = brief.keys.key
    if value is None or isinstance(value, _NESTED):
        key = ""
    elif type(value) is int:
        key = str(value)  # the same as text_of gives, and quicker
    else:
        key = text_of(value)
    if key_field:
        key = key.strip()
        if not key:
            raise _BadItem(f'has no plain value in its key field "{key_field}"', "give it a text or a number")
    longest = 80 if isinstance(brief.for_each, list | str) and not key_field else 400
    if 0 < len(key) <= longest and key.isprintable() and key == key.strip():
        return key
    return digest_of(value)[:16]


def _fill(template: str, brief: Brief, item: Any, pattern: re.Pattern[str] = slots.ITEM) -> str:
    return slots.fill(template, pattern, lambda slot: _value(slot, brief, item))


def _paths(brief: Brief, item: Any, group: tuple[str, ...]) -> tuple[str, ...]:
    """Rows are not trusted: what they fill in can name a file, but never widen a path to a folder or a glob."""
    filled = []
    for template in group:
        path = _fill(template, brief, item)
        values = [text_of(field_of(brief, item, slot[1])) for slot in slots.ITEM.finditer(template)]
        widened = any(not value or paths.is_glob(value) for value in values)
        if widened or path.endswith("/.") or paths.tidy(path).endswith("/") != template.endswith("/"):
            raise _BadItem(f'would widen "{template}" to "{path}"', "a value in a path must be a plain name")
        if objection := paths.objection(path):
            raise _BadItem(f'makes the path "{path}", which {objection}')
        filled.append(paths.tidy(path))
    return tuple(filled)
