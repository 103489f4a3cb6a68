"""`doctor` sends two small requests to a model, to learn what its provider really does."""

import json

from msgspec import structs

from haltline.briefs.plan import Plan
from haltline.commands.consent import approval
from haltline.planner.engine import preflight
from haltline.planner.engine.parts import Engine
from haltline.planner.engine.sending.gate import Gate
from haltline.planner.rules.advising.remedies import finer_cause, instruction, remedy
from haltline.protocol import events as ev
from haltline.protocol.dialects.table import dialect_of
from haltline.protocol.errors import Refused
from haltline.protocol.faults import Fault, Faulted
from haltline.protocol.messages import Contract, Exchange, Prompt, Request
from haltline.protocol.ports import Paused
from haltline.protocol.reply.schema import reply_schema
from haltline.protocol.results import Event, Probe
from haltline.subagents.senders.exchange import CODECS

# The prompt does not mention this, so only constrained output can produce it.
_UNGUESSABLE = {"type": "string", "enum": ["quartz-4417"]}
SHORT, AMPLE = 16, 1000


def requests(plan: Plan, model: str) -> tuple[Request, Request]:
    provider, name = plan.provider_of(model)
    dialect = dialect_of(provider)
    system = "Answer briefly."
    if dialect.json_mode:  # which is refused unless the prompt mentions JSON
        system = "Answer briefly, with a JSON object."

    def request(words: str, most: int) -> Request:
        prompt, contract = Prompt(system, [], "", words), Contract(json.dumps(_UNGUESSABLE))
        return Request(provider.name, provider.api, name, prompt, contract, most, 120, dialect=provider.dialect)

    schema = reply_schema(_UNGUESSABLE, (), review=False, all_required=True)
    schema["properties"] |= {"summary": {"type": "string", "enum": ["hello"]}, "blocked": {"type": "null"}}
    greeting = structs.replace(request("Say hello.", AMPLE), constraint=schema if dialect.schemas else None)
    return greeting, request("Count from 1 to 200, in words.", SHORT)


async def probe(engine: Engine, try_id: str, model: str, constrained: Request, cut: Request) -> Probe:
    if problems := preflight.model_problems(engine.plan, {model: engine.plan.at()}, engine.environ, sends=True):
        return _inconclusive(model, [f"{problem.message}; {problem.hint}" for problem in problems])
    try:
        first = await ask(engine, try_id, model, constrained)
        if first.fault and (first.status is None or finer_cause(first.fault) == "proxy"):
            return _inconclusive(model, explained(first.fault), reachable=False)
        if first.fault and first.fault.cause in ("key", "permission"):
            return _inconclusive(model, explained(first.fault), reachable=True, key_accepted=False)
        second = await ask(engine, try_id, model, cut)
    except Faulted as error:
        notes = [engine.recorder.redacted(note) for note in explained(error.fault)]
        return _inconclusive(model, notes, reachable=False)
    except Refused as error:
        return _inconclusive(model, [engine.recorder.redacted(str(error))], reachable=False)
    except Paused:
        engine.control.raise_if_failed()
        return _inconclusive(model, list(engine.control.notes))
    says_cut = CODECS[cut.api].endings.get(second.finish_reason or "") == "cut"
    return _findings(model, first, second, says_cut=says_cut, sent_schema=constrained.constraint is not None)


def _findings(model: str, constrained: Exchange, cut: Exchange, *, says_cut: bool, sent_schema: bool) -> Probe:
    answers, notes = [], []
    for answer in (constrained, cut):
        if answer.fault and answer.fault.category != "logical":
            notes += explained(answer.fault)
        else:
            answers.append(answer)
    if not answers:
        return _inconclusive(model, list(dict.fromkeys(notes)), reachable=True)
    constrains = _constrains(constrained.fault)
    if not sent_schema:
        constrains = False
        notes.append("It takes no schema for its output, so the prompt shows it. Replies are still judged here.")
    elif constrained.fault and constrained.fault.cause == "bad_request":
        notes = [f"It refuses constrained output ({constrained.fault.message}). Set structured: prompt."]
    elif constrains is False:
        notes.append("It silently ignores constrained output. Replies are still judged here, and an example helps.")
    was_cut = cut.fault is not None and cut.fault.cause == "truncated"
    if was_cut and not says_cut:
        notes.append(f'It calls a cut reply "{cut.finish_reason}". haltline tells by the count of tokens.')
    has_usage = all(each.usage and each.usage.input_tokens and each.usage.output_tokens for each in answers)
    if not has_usage:
        notes.append("It reports no usage, so a budget charges each request its worst case.")
    return Probe(
        model,
        reachable=True,
        key_accepted=True,
        reports_usage=has_usage,
        reports_finish=True,
        reports_truncation=says_cut if was_cut else None,
        constrains_output=constrains,
        notes=notes,
    )


def explained(failure: Fault) -> list[str]:
    if found := remedy(failure):
        return [failure.message, f"{instruction(found)}."]
    return [failure.message]


def _constrains(failure: Fault | None) -> bool | None:
    if failure is None:
        return True
    if failure.cause == "bad_request":
        return False
    if failure.cause == "truncated" or failure.category != "logical":
        return None
    return False


def _inconclusive(
    model: str, notes: list[str], *, reachable: bool | None = None, key_accepted: bool | None = None
) -> Probe:
    return Probe(model, reachable, key_accepted, None, None, None, None, notes)


async def ask(engine: Engine, try_id: str, model: str, request: Request) -> Exchange:
    """The request goes on record. It is never sent again, and no tool that it asks for is called."""
    answer = await gate_for_try(engine, try_id, model, request).request(request)
    end_try(engine, try_id, answer.fault)
    return answer


def gate_for_try(engine: Engine, try_id: str, model: str, request: Request, agent: str | None = None) -> Gate:
    fingerprint = ev.Fingerprint(model, request.max_tokens, {})
    started = ev.Started("trial", fingerprint, approval=approval("doctor", {}), agent=agent)
    return Gate(engine, try_id, lambda: engine.recorder.record(try_id, started), may_start=lambda: True)


def end_try(engine: Engine, try_id: str, failure: Fault | None) -> None:
    if failure:
        engine.recorder.record_fault(try_id, failure)
    if engine.recorder.state.of(try_id).open_attempt:
        engine.recorder.record(try_id, ev.Dropped())
    engine.control.emit(Event("left", try_id))
