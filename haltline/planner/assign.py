"""A unit as it stands now: the facts that the rules ask about, and the Assignment if they say to send."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief, Plan
from haltline.planner import browse, inputs, prompt
from haltline.planner.board import Board
from haltline.planner.rules import Facts
from haltline.planner.upstream import Upstream
from haltline.protocol import events as ev
from haltline.protocol.digest import digest_of
from haltline.protocol.faults import Faulted
from haltline.protocol.messages import Assignment, Prompt, Request, Round
from haltline.protocol.reply.confidence import least_tokens
from haltline.protocol.reply.schema import reply_schema


@dataclass(slots=True)
class Situation:
    unit: Unit
    facts: Facts
    basis: ev.Basis
    own: inputs.Shown
    context: inputs.Shown
    upstream: Upstream
    task: str  # with the lines that say what the unit may touch


def situation(board: Board, unit: Unit) -> Situation:
    brief, keys, upstream = unit.brief, unit.brief.keys, board.upstream(unit.brief)
    own = context = inputs.NOTHING
    failure = None
    try:
        if problems := board.listing(brief).problems:
            raise Faulted("bad_input", "items", problems[0].message)
        if not upstream.skip and board.listing(brief).known:
            own = inputs.allowed_files(board.files, unit.allowed) if unit.allowed else own
            context = board.context(unit)
            told = sum(map(len, upstream.parts)) if brief.needs and not brief.is_check else 0
            inputs.check_size(own.size + context.size + told)
    except Faulted as error:
        failure = error.fault
    is_item = brief.for_each is None or unit.id != brief.id
    task, command = (unit.task, unit.command) if is_item else (keys.task or "", None)
    shown, written = upstream.digests
    limits, judging = _settings(brief)
    request = ev.Fingerprint(
        digest_of(task, board.meaning(brief), sorted(unit.allowed), sorted(unit.browse), sorted(keys.tools)),
        _joined(own.digest, context.digest, shown),
        limits,
        keys.model if failure is None and not brief.is_check else None,
        None if brief.is_check else keys.max_tokens,
    )
    facts = Facts(
        request,
        _joined(judging, command, written),
        board.stale(unit) is not None,
        upstream.skip,
        failure,
        keys.fallback.when if keys.fallback else (),
        brief.steps,
        keys.confidence.escalate,
    )
    basis = ev.Basis(board.words(unit) if is_item else "", written, context.digest)
    task = prompt.task(task, unit.allowed, unit.browse, [*context.notes, *own.notes])
    return Situation(unit, facts, basis, own, context, upstream, task)


def assignment(board: Board, now: Situation, request: ev.Fingerprint, rounds: list[Round]) -> Assignment:
    plan, unit, keys = board.plan, now.unit, now.unit.brief.keys
    assert request.model and request.max_tokens
    provider, model = plan.provider_of(request.model)
    frame = _frame(board, unit.brief, request.model)
    constraint = frame.constraint
    if constraint and unit.allowed != tuple(keys.allowed_files):
        constraint = _schema(plan, unit.brief, request.model, unit.allowed)
    context = [
        part for path, part in zip(now.context.texts, now.context.parts, strict=True) if path not in now.own.texts
    ]
    words = Prompt(
        frame.system,
        frame.examples,
        "\n\n".join([*context, *now.upstream.parts]),
        "\n\n".join([*now.own.parts, now.task]),
    )
    asked = Request(
        provider.name, provider.api, model, words, unit.brief.contract, request.max_tokens, keys.timeout, keys.params,
        constraint, rounds=rounds,
    )  # fmt: skip
    turns = sum(each.turn is not None for each in rounds)
    most = max(keys.max_turns, turns + 1)  # whoever has a conversation go on wants at least one more reply
    return Assignment(asked, plan.retry, most, tuple(keys.tools), browse.TOOLS if unit.browse else ())


def store_prompt(board: Board, now: Situation, model: str) -> tuple[tuple[str, ...], int]:
    """Keep each part of the prompt, and those that units share only once.

    Returns their names, with the task's last, and the fewest tokens that they can come to.
    """
    frame, context, upstream = _frame(board, now.unit.brief, model), now.context, now.upstream
    contents = board.contents
    if frame.stored is None:
        frame.stored = contents.put_value([frame.system, frame.examples])
    if context.stored is None:
        contents.put_json(context.manifest)
        context.stored = (contents.put_value([contents.put_text(part) for part in context.parts]),)
    if upstream.stored is None:
        upstream.stored = tuple(contents.put_text(part) for part in upstream.parts)
    for text in now.own.texts.values():  # the rest of the prompt, named by Started.seen
        contents.put_text(text)
    least = frame.least_tokens + upstream.least_tokens + now.own.least_tokens + least_tokens(now.task)
    least += 0 if context.texts.keys() & now.own.texts.keys() else context.least_tokens
    return (frame.stored, *context.stored, *upstream.stored, contents.put_text(now.task)), least


def _frame(board: Board, brief: Brief, model: str) -> prompt.Frame:
    plan = board.plan
    if (frame := board.frames.get((brief.id, model))) is None:
        provider = plan.provider_of(model)[0]
        is_native = prompt.why_not_native(brief, provider) is None
        # Paths that differ by item stay out of the system prompt, so that it can be cached.
        allowed = ["./" if "{{" in path else path for path in brief.keys.allowed_files]
        schema = _schema(plan, brief, model, tuple(allowed))
        system = prompt.system(brief, schema)
        examples = prompt.examples(brief, all_required="blocked" in schema["required"])
        frame = prompt.Frame(system, examples, schema if is_native else None, least_tokens(system))
        board.frames[brief.id, model] = frame
    return frame


def _schema(plan: Plan, brief: Brief, model: str, allowed: tuple[str, ...]) -> dict[str, Any]:
    provider = plan.provider_of(model)[0]
    strict = prompt.dialect_of(provider) == "strict" and prompt.why_not_native(brief, provider) is None
    return reply_schema(brief.schema, allowed, review=brief.contract.review, all_required=strict)


@lru_cache(maxsize=1024)
def _settings(brief: Brief) -> tuple[str, str]:
    """The digests of how a request is limited, and of how its reply is judged."""
    keys, verify = brief.keys, brief.keys.verify
    limits = digest_of(keys.params, float(keys.timeout), brief.contract.unwrap, keys.structured, keys.max_turns)
    checked = (float(verify.timeout), verify.sandbox) if verify else None
    return limits, digest_of(checked, float(keys.confidence.accept), keys.allow_no_change, keys.approve)


@lru_cache(maxsize=256)
def _joined(*digests: str | None) -> str:
    """Cached, so that units with the same inputs share one string."""
    return digest_of(*digests)
