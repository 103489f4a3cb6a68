"""`doctor`: two small requests for each model of a plan, to learn what its provider really does."""

import asyncio
import json
import secrets

from haltline.briefs.plan import Plan
from haltline.planner.commands.consent import Confirm, approval, require_consent
from haltline.planner.engine import preflight
from haltline.planner.engine.gate import Gate
from haltline.planner.engine.parts import Engine
from haltline.planner.engine.prices import total_cost
from haltline.protocol import events as ev
from haltline.protocol.errors import Refused
from haltline.protocol.faults import Fault, Faulted
from haltline.protocol.messages import Contract, Exchange, Prompt, Request
from haltline.protocol.ports import Paused
from haltline.protocol.reply.schema import reply_schema
from haltline.protocol.results import Doctor, Event, Probe, Proposal
from haltline.runs.evidence import spend
from haltline.runs.state import TRIAL
from haltline.subagents.senders.exchange import CODECS

# The prompt does not mention this, so only constrained output can produce it.
_UNGUESSABLE = {"type": "string", "enum": ["quartz-4417"]}
_SHORT, _AMPLE = 16, 1000


async def examine(engine: Engine, confirm: Confirm) -> Doctor:
    models = list(dict.fromkeys(model for brief in engine.plan.briefs.values() for model in brief.models))
    requests = {model: _requests(engine.plan, model) for model in models}
    costs = [engine.budget.prices.worst_case(request).usd for pair in requests.values() for request in pair]
    notes = [
        f"One asks for a greeting under a schema (up to {_AMPLE} tokens), and one for a count that is cut at {_SHORT}.",
        "Nothing from the plan or the workspace is sent.",
    ]
    require_consent(confirm, Proposal("Two requests to each model", models, len(costs), total_cost(costs), notes))
    label = f"{TRIAL}doctor-{secrets.token_hex(3)}"
    probes = [await _probe(engine, f"{label}/{model}", model, *pair) for model, pair in requests.items()]
    attempts = [attempt for model in models for attempt in engine.recorder.state.of(f"{label}/{model}").attempts]
    return Doctor(all(probe.reports_finish for probe in probes), probes, spend(attempts))


def _requests(plan: Plan, model: str) -> tuple[Request, Request]:
    provider, name = plan.provider_of(model)

    def request(words: str, most: int, constraint: dict[str, object] | None) -> Request:
        prompt, contract = Prompt("Answer briefly.", [], "", words), Contract(json.dumps(_UNGUESSABLE))
        return Request(provider.name, provider.api, name, prompt, contract, most, 120, constraint=constraint)

    schema = reply_schema(_UNGUESSABLE, (), review=False, all_required=True)
    schema["properties"] |= {"summary": {"type": "string", "enum": ["hello"]}, "blocked": {"type": "null"}}
    return request("Say hello.", _AMPLE, schema), request("Count from 1 to 200, in words.", _SHORT, None)


async def _probe(engine: Engine, try_id: str, model: str, constrained: Request, cut: Request) -> Probe:
    if problems := preflight.model_problems(engine.plan, {model: engine.plan.at()}, engine.environ, sends=True):
        return _inconclusive(model, [f"{problem.message}; {problem.hint}" for problem in problems])
    try:
        first = await _ask(engine, try_id, model, constrained)
        if first.fault and first.status is None:
            return _inconclusive(model, [first.fault.message], reachable=False)
        if first.fault and first.fault.cause in ("key", "permission"):
            return _inconclusive(model, [first.fault.message], reachable=True, key_accepted=False)
        await asyncio.sleep(0.3)  # a probe is never retried, so let a server that drops its connection do so first
        second = await _ask(engine, try_id, model, cut)
    except (Faulted, Refused) as error:
        return _inconclusive(model, [engine.recorder.redacted(str(error))], reachable=False)
    except Paused:
        engine.control.raise_if_failed()
        return _inconclusive(model, list(engine.control.notes))
    return _findings(model, first, second, CODECS[cut.api].endings.get(second.finish_reason or "") == "cut")


def _findings(model: str, constrained: Exchange, cut: Exchange, says_cut: bool) -> Probe:
    answers, notes = [], []
    for answer in (constrained, cut):
        if answer.fault and answer.fault.category != "logical":
            notes.append(answer.fault.message)
        else:
            answers.append(answer)
    if not answers:
        return _inconclusive(model, list(dict.fromkeys(notes)), reachable=True)
    constrains = _constrains(constrained.fault)
    if constrained.fault and constrained.fault.cause == "bad_request":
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


async def _ask(engine: Engine, try_id: str, model: str, request: Request) -> Exchange:
    recorder = engine.recorder
    fingerprint = ev.Fingerprint("doctor", "", "", model, request.max_tokens)
    started = ev.Started("trial", fingerprint, ev.Basis("", "", ""), approval=approval("doctor", {}))
    gate = Gate(engine, try_id, lambda: recorder.record(try_id, started), may_start=lambda: True)
    answer = await gate.request(request)
    if answer.fault:
        recorder.record_fault(try_id, answer.fault)
    recorder.record(try_id, ev.Dropped())
    engine.control.emit(Event("left", try_id))
    return answer
