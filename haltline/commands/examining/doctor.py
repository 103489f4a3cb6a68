"""`doctor` learns what each model's provider really does, and whether it takes the plan's requests."""

import secrets
from dataclasses import dataclass

from msgspec import structs

from haltline.briefs.plan import Brief
from haltline.commands.consent import Confirm, require_consent
from haltline.commands.examining import agent_probes, probes, verify_probes
from haltline.planner.engine.parts import Engine
from haltline.planner.engine.sending.prices import total_cost
from haltline.planner.inputs.shapes import shape_of, stand_in
from haltline.planner.rules.advising.remedies import instruction, remedy
from haltline.protocol.errors import Refused
from haltline.protocol.faults import Fault, Faulted
from haltline.protocol.ids import ToolId
from haltline.protocol.messages import Request
from haltline.protocol.ports import Paused
from haltline.protocol.results import Doctor, Probe, Proposal, Shape
from haltline.protocol.wording import many
from haltline.runs.evidence import spend
from haltline.runs.state import TRIAL


@dataclass
class _Sample:
    """One request stands for all those of these briefs."""

    model: str
    briefs: list[Brief]
    request: Request

    def verdict(self, accepted: bool | None, *notes: str) -> Shape:
        return Shape(self.model, [brief.id for brief in self.briefs], accepted, list(notes))


async def examine(engine: Engine, confirm: Confirm) -> Doctor:
    models = list(dict.fromkeys(model for brief in engine.plan.briefs.values() for model in brief.models))
    pairs = {model: probes.requests(engine.plan, model) for model in models}
    samples, shapes = await _samples(engine)
    agents = agent_probes.distinct(engine.plan)
    proposal, verifying = _proposal(engine, pairs, samples, len(agents)), verify_probes.distinct(engine)
    if verifying:
        proposal.notes.append("Each verify runs once, on the unchanged files.")
    require_consent(confirm, proposal)

    label = f"{TRIAL}doctor-{secrets.token_hex(3)}"
    verifies = [await verify_probes.probe(engine, f"{label}/verify", units) for units in verifying]
    found = {model: await probes.probe(engine, f"{label}/{model}", model, *pair) for model, pair in pairs.items()}
    for sample in samples:
        shapes.append(await _send(engine, f"{label}/{sample.model}", sample, found[sample.model]))
    for model, briefs in agents:
        shapes.append(await agent_probes.probe(engine, f"{label}/{model}", model, briefs, found[model]))
    attempts = [attempt for model in models for attempt in engine.recorder.state.of(f"{label}/{model}").attempts]
    is_healthy = all(probe.reports_finish for probe in found.values()) and all(shape.accepted for shape in shapes)
    is_healthy = is_healthy and all(each.sound for each in verifies)
    return Doctor(is_healthy, list(found.values()), spend(attempts), shapes, verifies)


async def _samples(engine: Engine) -> tuple[list[_Sample], list[Shape]]:
    """Each distinct shape gets a sample. A brief whose request cannot be put together gets its verdict at once."""
    samples: dict[bytes, _Sample] = {}
    unbuilt = []
    for brief in engine.plan.briefs.values():
        if brief.agent:  # it writes its own requests
            continue
        for model in dict.fromkeys(brief.models):
            try:
                request = await _first_request(engine, brief, model)
            except Faulted as error:
                unbuilt.append(Shape(model, [brief.id], None, [engine.recorder.redacted(str(error))]))
                continue
            samples.setdefault(shape_of(request), _Sample(model, [], request)).briefs.append(brief)
    return list(samples.values()), unbuilt


async def _first_request(engine: Engine, brief: Brief, model: str) -> Request:
    """The brief's MCP servers are started, since only they know their tools' schemas. This can raise Faulted."""
    for name in {ToolId.parse(tool).server for tool in brief.keys.tools}:
        server = engine.plan.servers[name]
        for variable in (*server.env, server.key_env):
            if variable and variable not in engine.environ:
                raise Faulted(
                    "tool_error", "server_start", f'MCP server "{name}" is to get {variable}, which is not set'
                )
    assignment = stand_in(brief, model, engine.inputs, engine.assignments)
    tools = await engine.toolbox.offer(assignment.tools, assignment.builtin_tools)
    return structs.replace(assignment.request, tools=tools)


def _proposal(
    engine: Engine, pairs: dict[str, tuple[Request, Request]], samples: list[_Sample], agents: int
) -> Proposal:
    requests = [request for pair in pairs.values() for request in pair] + [sample.request for sample in samples]
    cost = total_cost(engine.budget.prices.worst_case(request).usd for request in requests)
    notes = [
        f"One asks for a greeting under a schema (up to {probes.AMPLE} tokens), "
        f"and one for a count that is cut at {probes.SHORT}.",
    ]
    action = "Two requests to each model"
    if samples:
        action += f", and {many(len(samples), 'request')} shaped like the plan's"
        notes.append(
            "The others ask for a greeting with a brief's schema, tools, params and max_tokens. "
            "The worst case is that each uses all of its max_tokens."
        )
    notes.append("No task, file or row is sent with these, and no tool is called.")
    if agents:
        action += f"; and a try of {many(agents, 'coding agent')}"
        cost = None
        notes.append(
            f"Each coding agent is asked for a greeting, in a private copy that is then thrown away, with at most "
            f"{agent_probes.TURNS} turns. It writes its own requests, so their cost is not known beforehand."
        )
    return Proposal(action, list(pairs), len(requests) + agents * agent_probes.TURNS, cost, notes)


async def _send(engine: Engine, try_id: str, sample: _Sample, probe: Probe) -> Shape:
    if not probe.reachable or probe.key_accepted is False:
        return sample.verdict(None)
    try:
        failure = (await probes.ask(engine, try_id, sample.model, sample.request)).fault
    except (Faulted, Refused) as error:
        return sample.verdict(None, engine.recorder.redacted(str(error)))
    except Paused:
        engine.control.raise_if_failed()
        return sample.verdict(None, *engine.control.notes)
    if failure is None or failure.category == "logical":  # the model ran, and what it made of a greeting is no matter
        return sample.verdict(True)
    if failure.kind != "provider_error":
        return sample.verdict(None, failure.message)
    return sample.verdict(False, failure.message, *_advice(engine, sample, failure))


def _advice(engine: Engine, sample: _Sample, failure: Fault) -> list[str]:
    found = remedy(failure)
    if found is None:
        return []
    steps = found.key.split(".")
    if found.owner == "provider":
        places = [engine.plan.at("providers", sample.request.provider, *steps)]
    elif found.key == "model":
        places = [brief.naming(sample.model) for brief in sample.briefs]
    else:
        places = [brief.at(*steps) for brief in sample.briefs]
    lines = list(dict.fromkeys(f"{place.file}:{place.line or 1}" for place in places))
    where = ", ".join(lines[:5])
    return [f"{instruction(found, where, where)}."]
