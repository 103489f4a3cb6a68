"""Two small requests for each model of a plan, to learn what its provider really does."""

import asyncio
import json
import secrets

from haltline.planner import choose, preflight
from haltline.planner.choose import Confirm
from haltline.planner.gate import Gate
from haltline.planner.run import Run
from haltline.planner.unit import fail
from haltline.protocol import events as ev
from haltline.protocol.errors import Refused
from haltline.protocol.faults import Faulted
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


async def examine(run: Run, confirm: Confirm) -> Doctor:
    models = list(dict.fromkeys(model for brief in run.plan.briefs.values() for model in brief.models))
    requests = {model: _requests(run, model) for model in models}
    costs = [run.prices.worst_case(request)[1] for pair in requests.values() for request in pair]
    notes = [
        f"One asks for a greeting under a schema (up to {_AMPLE} tokens), and one for a count that is cut at {_SHORT}.",
        "Nothing from the plan or the workspace is sent.",
    ]
    choose.require_consent(
        confirm, Proposal("Two requests to each model", models, len(costs), choose.total(costs), notes)
    )
    label = f"{TRIAL}doctor-{secrets.token_hex(3)}"
    probes = [await _probe(run, f"{label}/{model}", model, *pair) for model, pair in requests.items()]
    made = (a for name, unit in run.board.state.units.items() if name.startswith(label) for a in unit.attempts)
    healthy = all(probe.reports_finish for probe in probes)
    return Doctor(healthy, probes, spend(each for attempt in made for each in attempt.tries))


def _requests(run: Run, model: str) -> tuple[Request, Request]:
    provider, name = run.plan.provider_of(model)

    def request(words: str, most: int, constraint: dict[str, object] | None) -> Request:
        prompt, contract = Prompt("Answer briefly.", [], "", words), Contract(json.dumps(_UNGUESSABLE))
        return Request(provider.name, provider.api, name, prompt, contract, most, 120, constraint=constraint)

    schema = reply_schema(_UNGUESSABLE, (), review=False, all_required=True)
    schema["properties"] |= {"summary": {"type": "string", "enum": ["hello"]}, "blocked": {"type": "null"}}
    return request("Say hello.", _AMPLE, schema), request("Count from 1 to 200, in words.", _SHORT, None)


async def _probe(run: Run, name: str, model: str, constrained: Request, cut: Request) -> Probe:
    unknown = (None,) * 6
    if problems := preflight.model_problems(run.plan, {model: run.plan.at()}, run.environ, sends=True):
        return Probe(model, *unknown, [f"{problem.message}; {problem.hint}" for problem in problems])
    try:
        first = await _ask(run, name, model, constrained)
        failure = first.fault
        if failure and (first.status is None or failure.cause in ("key", "permission")):
            return Probe(
                model,
                first.status is not None,
                None if first.status is None else False,
                *unknown[2:],
                [failure.message],
            )
        await asyncio.sleep(0.3)  # a probe is never retried, so let a server that drops its connection do so first
        second = await _ask(run, name, model, cut)
    except (Faulted, Refused) as error:
        return Probe(model, False, *unknown[1:], [run.clean(str(error))])
    except Paused:
        return Probe(model, *unknown, list(run.notes))
    answers = [each for each in (first, second) if not each.fault or each.fault.category == "logical"]
    notes = [each.fault.message for each in (first, second) if each.fault and each not in answers]
    if not answers:
        return Probe(model, True, *unknown[1:], list(dict.fromkeys(notes)))
    constrains = None if failure and (failure.cause == "truncated" or failure.category != "logical") else not failure
    if failure and failure.cause == "bad_request":
        constrains, notes = False, [f"It refuses constrained output ({failure.message}). Set structured: prompt."]
    elif constrains is False:
        notes.append("It silently ignores constrained output. Replies are still judged here, and an example helps.")
    says_cut = CODECS[cut.api].endings.get(second.finish_reason or "") == "cut"
    was_cut = second.fault is not None and second.fault.cause == "truncated"
    if was_cut and not says_cut:
        notes.append(f'It calls a cut reply "{second.finish_reason}". haltline tells by the count of tokens.')
    usage = all(each.usage and each.usage.input_tokens and each.usage.output_tokens for each in answers)
    notes += ["It reports no usage, so a budget charges each request its worst case."] * (not usage)
    return Probe(model, True, True, usage, True, says_cut if was_cut else None, constrains, notes)


async def _ask(run: Run, name: str, model: str, request: Request) -> Exchange:
    fingerprint = ev.Fingerprint("doctor", "", "", model, request.max_tokens)
    started = ev.Started("trial", fingerprint, ev.Basis("", "", ""), approval=choose.approval("doctor", {}))
    answer = await Gate(run, name, lambda: run.record(name, started), lambda: True).request(request)
    if answer.fault:
        fail(run, name, answer.fault)
    run.record(name, ev.Dropped())
    run.emit(Event("left", name))
    return answer
