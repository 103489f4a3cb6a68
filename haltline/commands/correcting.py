"""A person's result is put together and checked in full before anything goes on record."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import structs

from haltline.briefs.expand import Unit
from haltline.briefs.result_class import require_accepted
from haltline.commands.fields import with_fields
from haltline.planner.engine.parts import Engine
from haltline.planner.rules.requirements import broken_rules
from haltline.protocol import strict_json
from haltline.protocol.errors import Refused
from haltline.protocol.faults import Faulted
from haltline.protocol.reply.judge import Reply
from haltline.protocol.reply.violations import violations
from haltline.protocol.results import FieldProblem

_PROBLEMS_TOLD = 5


def reply_by_hand(
    engine: Engine, unit: Unit, result: Any, fields: Mapping[str, Any], note: str | None, *, verify: bool
) -> Reply:
    """A refusal is worded to follow the unit's id."""
    history, contents, schema = engine.recorder.state.of(unit.id), engine.recorder.contents, unit.brief.schema
    if not engine.catalog.listing(unit.brief).known:
        raise Refused("stands for items that are not known, so it can only be skipped")
    by_hand = Reply(note or "Done by hand.")
    if schema is None:
        if result is not None or fields:
            raise Refused("has no output_schema, so it takes no result")
        return by_hand
    proposed = contents.verbatim_value(history.proposed_reply, Reply) if history.proposed_reply else by_hand
    problems: list[FieldProblem] = []
    if fields:
        if result is None:
            _require_no_waiting_change(engine, unit)
        result, problems = with_fields(proposed.result if result is None else result, fields, schema)
    problems = problems or list(_problems(unit, result, verify=verify))
    if problems and result is None and not fields:
        raise Refused("has an output_schema, so give its result with --result FILE or --field NAME=VALUE")
    if problems:
        raise _refusal(engine, problems)
    # Later stages are shown the summary too, so it stays, and a result that is as it was makes nothing stale.
    return structs.replace(proposed if history.state == "done" else by_hand, result=result)


def _require_no_waiting_change(engine: Engine, unit: Unit) -> None:
    history = engine.recorder.state.of(unit.id)
    kept, work = history.last_valid, history.standing_work
    if not (kept and kept.reply) or (work and work.attempt == kept.number):
        return
    is_undone = history.withdrawn and history.done and history.done.changes
    if is_undone or kept.worked or engine.recorder.contents.sealed_reply(kept.reply).files:
        raise Refused(
            "has a change to files that waits with its result, and --done would leave that out. "
            "Apply it with --accept, and then correct the result. If you changed the files yourself, give --result FILE"
        )


def _problems(unit: Unit, result: Any, *, verify: bool) -> Iterator[FieldProblem]:
    """The class and the rules are only asked about a result that fits the schema."""
    assert unit.brief.contract.schema
    if misfits := violations(unit.brief.contract.schema, result):
        yield from (FieldProblem(strict_json.pointer(steps), message) for steps, message in misfits)
        return
    try:
        require_accepted(unit.brief.keys.output_schema, result)
    except Faulted as error:
        pointer, _, message = str(error).removeprefix("/result").partition(": ")
        yield FieldProblem(pointer, message)
    for rule in broken_rules(unit.brief, result, unit.item) if verify else ():
        message = f"the rule {rule.message} (resolve --no-verify overrules it)"
        yield from (FieldProblem(pointer, message) for pointer in rule.pointers or [""])


def _refusal(engine: Engine, problems: list[FieldProblem]) -> Refused:
    redacted = engine.recorder.redacted
    problems = [FieldProblem(redacted(pointer), redacted(message)) for pointer, message in problems]
    places = {message: pointer for pointer, message in reversed(problems)}  # A rule is told once, at its first field.
    told = [f"at {places[message] or '/'}, {message}" for message in dict.fromkeys(each.message for each in problems)]
    more = f"; and {len(told) - _PROBLEMS_TOLD:,} more" if len(told) > _PROBLEMS_TOLD else ""
    return Refused(f"cannot take that result: {'; '.join(told[:_PROBLEMS_TOLD])}{more}", problems)
