"""A brief is merged with its role here, and checked."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from haltline.briefs import braces, shell, slots
from haltline.briefs.connections.providers import full_name, model_mistake
from haltline.briefs.cross_check import check_cross_check
from haltline.briefs.inputs import Filler, Values
from haltline.briefs.models import PATH_KEYS, BriefKeys, ForEachKeys, RoleKeys, SandboxKeys
from haltline.briefs.own_files import OwnFiles
from haltline.briefs.plan import Brief, place_of
from haltline.briefs.quoted import check_quoted
from haltline.briefs.result_class import require_accepted
from haltline.briefs.schemas import read_schema
from haltline.briefs.shown_item import with_item_shown
from haltline.briefs.source import Place, Unreadable, as_text
from haltline.briefs.tables import rows
from haltline.briefs.unfilled import check_slots, is_slip_for
from haltline.briefs.validate import validate
from haltline.protocol import paths
from haltline.protocol.config import Provider
from haltline.protocol.errors import nearest
from haltline.protocol.faults import STOP_KINDS, Faulted
from haltline.protocol.ids import ToolId
from haltline.protocol.messages import Contract
from haltline.protocol.reply.judge import judge
from haltline.protocol.reply.violations import violation
from haltline.protocol.results import Problem

_ID = re.compile(r"\w[\w.+-]*")
_CHECK_KEYS = {"id", "needs", "verify", "only_if", "for_each", "key", "canary", "isolate", "sandbox", "rework"}
_AGENT_DEFAULTS = {"max_tokens": 32_000, "max_turns": 100}
# haltline sets these itself, and its budget and its judging count on them.
_OWN_PARAMS = {"model", "messages", "input", "system", "instructions", "stream", "stream_options", "tools", "n"}
_OWN_PARAMS |= {"max_tokens", "max_completion_tokens", "max_output_tokens", "response_format", "background"}


@dataclass(frozen=True)
class PlanContext:
    """A brief is read against this context. A name maps to None when its own definition has mistakes."""

    root: Path
    roles: Mapping[str, tuple[RoleKeys, Mapping[str, Any]] | None]
    providers: Mapping[str, Provider] | None
    servers: list[str] | None
    problems: list[Problem]
    inputs: Values
    own_files: OwnFiles
    sandbox: SandboxKeys | bool | None
    is_on_a_branch: bool


def read_brief(raw: Any, default_id: str | None, place: Place, context: PlanContext) -> Brief | None:
    """Mistakes go to `context.problems`. None means that too little is right to make a brief of."""
    problems = context.problems
    given_id = as_text(raw.get("id")) if isinstance(raw, Mapping) else None
    name = given_id or default_id
    where = f'brief "{name}"' if isinstance(name, str) else "this brief"
    own, wrong = validate(BriefKeys, raw, where, place, problems)
    if own is None or "id" in wrong:
        return None
    if not isinstance(name, str):
        problems.append(place.problem('a brief written in place needs an "id"'))
        return None
    role, role_raw = context.roles.get(own.role or "") or (None, {})
    if own.role in context.roles and role is None:
        wrong |= {"model", "task"}
    filler = Filler(context.inputs)
    written = (raw, role_raw)
    as_written = _with_role(own, role)
    keys = _normalized(filler.fill(_spelled_out(as_written, partial(place_of, written, place), problems)))
    if keys.sandbox is None:
        keys = keys.model_copy(update={"sandbox": context.sandbox})

    schema = schema_text = None
    if keys.output_schema is not None:
        schema_place = place_of(written, place, "output_schema")
        try:
            schema, schema_text = read_schema(context.root, keys.output_schema, schema_place)
        except Unreadable as error:
            problems.append(error.problem)
            wrong.add("output_schema")
    for_each, table = keys.for_each, ForEachKeys.model_construct()
    if (frame := rows.from_frame(for_each)) is not None:
        for_each = frame
    elif isinstance(for_each, Mapping):
        for_each_keys, _ = validate(ForEachKeys, for_each, f"the for_each of {where}", place, problems)
        if for_each_keys and for_each_keys.files:  # validation has made a plain list of it
            files = braces.Spelled(for_each_keys.files, braces.origins(for_each["files"]))
            for_each_keys = for_each_keys.model_copy(update={"files": files})
        for_each = for_each_keys or []
        if for_each_keys and for_each_keys.table:
            for_each, table = for_each_keys.table, for_each_keys
    elif not isinstance(for_each, list | str | None):
        problems.append(place_of(written, place, "for_each").problem("for_each must be a list, a path or a mapping"))
        for_each = []
    has_files = bool(keys.allowed_files) and not keys.agent  # an agent's change is read from its copy
    contract = Contract(schema_text, has_files, bool(keys.reviews), tuple(sorted(set(keys.unwrap))))
    needs = _all_needs(keys, for_each)
    for file in (keys.output_schema, for_each):
        if isinstance(file, str) and "\0" not in file:
            context.own_files.add(file)
    brief = Brief(
        name,
        keys,
        needs,
        schema,
        contract,
        for_each,
        place,
        written,
        context.own_files,
        filler.known,
        filler.in_paths,
        table.sheet,
        table.encoding,
        table.hidden,
        is_on_a_branch=context.is_on_a_branch,
    )

    problems += [brief.at(key).problem(*mistake) for key, mistake in dict.fromkeys(filler.mistakes)]
    problems += _check_inputs(brief)
    problems += _check_basics(brief, wrong, context)
    lacks_an_input = len(filler.known) < len(context.inputs)  # then a model may not be filled in yet
    problems += _check_models(brief, None if lacks_an_input else context.providers)
    problems += _check_tools(brief, context.servers)
    problems += _check_agent(brief)
    problems += _check_paths(brief)
    problems += _check_templates(brief)
    if "for_each" not in wrong and not (isinstance(keys.for_each, Mapping) and for_each == []):
        problems += check_slots(brief, as_written, context.inputs)
    if not wrong & {"output_schema", "allowed_files", "reviews"}:
        problems += check_quoted(brief)
        problems += _check_rules(brief)
        problems += check_cross_check(brief)
        problems += _check_examples(brief)
        problems += _check_fallback(brief)
    return with_item_shown(brief)


def _spelled_out(keys: BriefKeys, at: Callable[..., Place], problems: list[Problem]) -> BriefKeys:
    update: dict[str, Any] = {
        key: braces.spelled_out(getattr(keys, key), partial(at, key), problems) for key in PATH_KEYS
    }
    if isinstance(keys.for_each, Mapping):
        update["for_each"] = for_each = dict(keys.for_each)
        for key in for_each.keys() & {"files", "exclude"}:
            globs = list(map(as_text, for_each[key] if isinstance(for_each[key], list) else [for_each[key]]))
            if all(isinstance(each, str) for each in globs):
                for_each[key] = braces.spelled_out(globs, partial(at, "for_each", key), problems)
    return keys.model_copy(update=update)


def _with_role(own: BriefKeys, role: RoleKeys | None) -> BriefKeys:
    if role is None:
        return own
    inherited = role.model_fields_set - own.model_fields_set
    return own.model_copy(update={key: getattr(role, key) for key in inherited})


def _all_needs(keys: BriefKeys, for_each: object) -> tuple[str, ...]:
    needs = [*keys.needs, *keys.reviews]
    if keys.only_if:
        needs.append(keys.only_if.source)
    if isinstance(for_each, ForEachKeys) and for_each.source:
        needs.append(for_each.source)
    if isinstance(for_each, ForEachKeys) and for_each.after:
        needs.append(for_each.after)
    return tuple(dict.fromkeys(needs))


def _normalized(keys: BriefKeys) -> BriefKeys:
    update: dict[str, Any] = {key: braces.changed(getattr(keys, key), partial(_path, keys)) for key in PATH_KEYS}
    update["instructions"] = slots.unescaped(_without_layout(keys.instructions))
    update["task"] = keys.task and _without_layout(keys.task)
    update["examples"] = [each.model_copy(update={"task": slots.unescaped(each.task)}) for each in keys.examples]
    update["for_each"] = _unescaped_source(keys.for_each)
    update["model"] = keys.model and full_name(keys.model)
    if keys.cross_check:
        update["cross_check"] = keys.cross_check.model_copy(update={"model": full_name(keys.cross_check.model)})
    if keys.agent:
        update |= {key: value for key, value in _AGENT_DEFAULTS.items() if key not in keys.model_fields_set}
    if keys.fallback:
        steps = []
        for step in keys.fallback.steps:
            if step.model:
                step = step.model_copy(update={"model": full_name(step.model)})
            steps.append(step)
        update["fallback"] = keys.fallback.model_copy(update={"steps": steps})
    return keys.model_copy(update=update)


def _without_layout(text: str) -> str:
    return "\n".join(line.rstrip() for line in text.strip().split("\n"))


def _unescaped_source(source: Any) -> Any:
    """The paths of a for_each lose their escapes. Items that are written in place are not touched."""
    if isinstance(source, Mapping):
        return {key: _unescaped_source(value) for key, value in source.items()}
    if isinstance(source, braces.Spelled):
        return braces.changed(source, slots.unescaped)
    return slots.unescaped(source) if isinstance(source, str) else source


def _path(keys: BriefKeys, written: str) -> str:
    """Items are filled in later. So where there are any, an item's slot keeps its escape, and is refused for that."""
    path = slots.unescaped(written)
    would_be_filled = keys.for_each is not None and slots.ITEM.findall(path) != slots.ITEM.findall(written)
    return paths.tidy(written if would_be_filled else path)


def _check_basics(brief: Brief, wrong: set[str], context: PlanContext) -> Iterator[Problem]:
    keys, where = brief.keys, f'brief "{brief.id}"'
    if not _ID.fullmatch(brief.id):
        yield brief.at("id").problem(f'"{brief.id}" cannot be an id', "use letters, digits and . _ + -")
    if keys.verify and "\0" in keys.verify.run:
        yield brief.at("verify").problem("verify holds a NUL character, which no shell can be given")
    own_keys = brief.written[0].keys()
    is_check = "verify" in own_keys and own_keys <= _CHECK_KEYS
    if is_check and (keys.verify or wrong):
        return
    if not keys.task and "task" not in wrong:
        yield brief.at("task").problem(f'{where} needs a "task"', "only a check (id, needs, verify) has none")
    if wrong & {"role", "model"} or (not keys.task and not keys.role):
        return
    if not keys.role:
        if not keys.model:
            hint = f"the roles are: {', '.join(context.roles)}" if context.roles else "write model: provider/name"
            yield brief.place.problem(f'{where} needs a "model" or a "role"', hint)
    elif keys.role not in context.roles and not keys.model:
        hint = nearest(keys.role, context.roles) or 'define it under "roles", or give the brief a "model"'
        yield brief.at("role").problem(f'unknown role "{keys.role}"', hint)
    elif keys.role not in context.roles:
        slips = [role for role in context.roles if is_slip_for(keys.role, role)]
        if hint := nearest(keys.role, slips or context.roles):
            hint += ' If it is only a label, leave it out, or declare it under "roles"'
            yield brief.at("role").problem(f'unknown role "{keys.role}"', hint, warning=not slips)
    elif not keys.model:
        yield brief.at("role").problem(f'neither {where} nor its role has a "model"', "write model: provider/name")


def _check_models(brief: Brief, providers: Mapping[str, Provider] | None) -> Iterator[Problem]:
    keys = brief.keys
    for model in brief.models:
        if providers and (mistake := model_mistake(model, providers)):
            yield brief.naming(model).problem(*mistake)
    for param in sorted(keys.params.keys() & _OWN_PARAMS):
        hint = "use the brief's max_tokens" if param.startswith("max_") else ""
        yield brief.at("params", param).problem(f'params cannot set "{param}", which haltline sets itself', hint)


def _check_tools(brief: Brief, servers: list[str] | None) -> Iterator[Problem]:
    for number, tool in enumerate(brief.keys.tools):
        server, name = ToolId.parse(tool)
        if not name:
            yield brief.at("tools", number).problem(f'tool "{tool}" must be written server/tool, or server/*')
        elif servers is not None and server not in servers:
            hint = nearest(server, servers) or 'define it under "mcp_servers"'
            yield brief.at("tools", number).problem(f'unknown MCP server "{server}"', hint)


def _check_agent(brief: Brief) -> Iterator[Problem]:
    if brief.agent is None:
        return
    hints = {
        "tools": "a coding agent brings its own tools",
        "browse": "a coding agent can read its whole copy of the workspace",
        "examples": "put what they show into the instructions",
    }
    for key, hint in hints.items():
        if getattr(brief.keys, key):
            yield brief.at(key).problem(f'brief "{brief.id}" has an agent, so it cannot have "{key}"', hint)


def _check_paths(brief: Brief) -> Iterator[Problem]:
    for key in PATH_KEYS:
        entries = getattr(brief.keys, key)
        for number, path in zip(braces.origins(entries), entries, strict=True):
            if "\\{{" in path:
                message = f'with for_each, "{path}" in {key} cannot hold an item\'s slot as plain text'
                yield brief.at(key, number).problem(message, "name the folder above it")
            elif objection := paths.objection(path):
                yield brief.at(key, number).problem(f'"{path}" in {key} {objection}')
            elif key == "browse" and paths.is_glob(path):
                hint = f'name each file, or the folder, as in "{paths.fixed_part(path)}"'
                yield brief.at(key, number).problem(f"{key} takes exact paths, not globs", hint)


def _check_templates(brief: Brief) -> Iterator[Problem]:
    if brief.split and brief.keys.key:
        yield brief.at("key").problem("the key of a piece is its path and its number", 'take out "key"')
    if brief.for_each is None:
        if brief.keys.key:
            yield brief.at("key").problem('"key" names a field of the items of for_each, and there is no for_each')
    elif brief.keys.verify and (mistake := shell.mistake(brief.keys.verify.run)):
        yield brief.at("verify").problem(mistake, 'read the item from the JSON file "$HALTLINE_ITEM"')


def _check_inputs(brief: Brief) -> Iterator[Problem]:
    if not (brief.inputs and brief.slots):
        return
    if not (brief.keys.verify and slots.INPUT.search(brief.keys.verify.run)):
        return
    place = brief.at("verify")
    if mistake := shell.mistake(brief.keys.verify.run, brief.slots):
        yield place.problem(mistake, "move that part of the command into a script, and pass it the value")
    script = shell.script(brief.keys.verify.run, brief.slots)
    for number, slot in enumerate(script.slots):
        name = slots.input_of(slot)
        if name is None or name not in brief.inputs:
            continue
        value = brief.inputs[name]
        if "\0" in value or len(value.encode()) > shell.MOST_BYTES:
            yield place.problem(f'verify cannot be given "{name}", which has a NUL or over {shell.MOST_BYTES:,} bytes')
        elif (parser := script.reparsed.get(number)) and not parser.takes(value):
            message = f'{parser.name} in verify could take the input "{name}" for code'
            yield place.problem(message, parser.advice(slot[0]))


def check_rework(brief: Brief, briefs: Mapping[str, Brief]) -> Iterator[Problem]:
    if not brief.keys.rework or brief.keys.reviews:
        return
    if not brief.is_check:
        hint = "put it on the reviewer or the check that judges this brief's work"
        yield brief.at("rework").problem(f'"{brief.id}" has rework, and is neither a reviewer nor a check', hint)
    elif all(name in briefs and briefs[name].is_check for name in brief.needs):
        message = f'the check "{brief.id}" has rework, and needs nothing that a model wrote'
        yield brief.at("rework").problem(message, 'name the briefs to revise in its "needs"')


def _check_rules(brief: Brief) -> Iterator[Problem]:
    if brief.keys.require or isinstance(brief.keys.approve, str):
        from haltline.briefs.expressions.checking import check_rules

        yield from check_rules(brief)


def _check_examples(brief: Brief) -> Iterator[Problem]:
    for number, example in enumerate(brief.keys.examples):
        try:
            text = example.reply if isinstance(example.reply, str) else json.dumps(example.reply)
            if "result" in (reply := json.loads(judge(text, brief.contract))):  # one that is blocked has none
                require_accepted(brief.keys.output_schema, reply["result"])
        except Faulted as error:
            message = f'example {number + 1} is not a valid reply for brief "{brief.id}": {error}'
            yield brief.at("examples", number, "reply").problem(message)


def _check_fallback(brief: Brief) -> Iterator[Problem]:
    fallback = brief.keys.fallback
    if not fallback:
        return
    for number, kind in enumerate(fallback.when):
        place = brief.at("fallback", "when", number)
        if kind in ("interrupted", "internal_error", "bad_input"):
            yield place.problem(f"there is no fallback from {kind}", "a person must look at it")
        elif kind == "disputed":
            yield place.problem(
                "there is no fallback from disputed", "a third answer would be a vote, so a person decides"
            )
        elif kind == "rejected" and (rounds := sum(step.reask or 0 for step in fallback.steps)):
            message = "a reviewer that is asked again until it approves has proved nothing"
            yield place.problem(message, f"to send a rejection to the authors, write rework: {rounds} in its place")
        elif kind in STOP_KINDS and (brief.keys.allowed_files or brief.has_tools):
            yield place.problem(f"a brief with allowed files or tools always halts on {kind}", "take it off the list")
    for number, step in enumerate(fallback.steps):
        place = brief.at("fallback", "steps", number)
        if step.answer is None:
            continue
        if brief.keys.allowed_files or brief.keys.reviews:
            yield place.problem("a predefined answer cannot stand in for a change to files, or for a review")
        elif brief.contract.schema is None:
            yield place.problem("a predefined answer needs an output_schema to fit")
        elif broken := violation(brief.contract.schema, step.answer):
            _, _, message = broken
            yield place.problem(f"the predefined answer does not fit output_schema: {message}")
        else:
            try:
                require_accepted(brief.keys.output_schema, step.answer)
            except Faulted as error:
                yield place.problem(f"the predefined answer does not fit output_schema: {error}")
