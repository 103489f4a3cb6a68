import json
from collections.abc import Iterator, Sequence

from haltline.briefs.plan import Brief, Plan
from haltline.planner.rules.advising.cures import Cure
from haltline.protocol.faults import STOP_KINDS, Fault
from haltline.protocol.paths import is_one_file

ONLY_THIS_FILE = "Write only {{ item }}."


def preventions(plan: Plan, brief: Brief, failure: Fault, cures: Sequence[Cure], *, is_rare: bool) -> Iterator[str]:
    if is_rare and plan.keys.on_halt == "stop":
        yield "In the plan, on_halt: continue lets the other units go on past a halt."
    if failure.kind == "gateway_error" and failure.cause.startswith("http_") and not plan.keys.retry.gateway:
        yield "In the plan, retry: {gateway: true} sends such a request again unasked, perhaps paying twice."
    elif failure.kind == "transport_error" and failure.cause == "rate_limit":
        yield "In the plan, a higher retry: {patience: SECONDS} waits longer for a rate limit."
    elif failure.kind == "transport_error" and failure.cause != "deadline":
        yield f"In the plan, retry: {{attempts: {plan.keys.retry.attempts + 3}}} tries for longer."
    elif cures and _may_fall_back(brief, failure) and (step := _step(cures[0])):
        if brief.keys.fallback:
            yield f"In the brief's fallback, {failure.kind} under when, with the step {step}, tries that unasked."
        else:
            yield f"In the brief, fallback: {{when: [{failure.kind}], steps: [{step}]}} tries that unasked."


def split_by_file(brief: Brief) -> list[str]:
    """These lines give each allowed file a unit of its own. There are none if the brief cannot be split so."""
    keys = brief.keys
    has_one_answer = brief.schema is not None or bool(keys.reviews)
    if brief.for_each is not None or brief.agent or has_one_answer:
        return []
    if len(keys.allowed_files) < 2 or keys.protected_files or not all(map(is_one_file, keys.allowed_files)):
        return []
    lines = [
        f"for_each: {_yaml(keys.allowed_files)}",
        'allowed_files: ["{{ item }}"]',
        f"context_files: {_yaml(list(dict.fromkeys([*keys.context_files, *keys.allowed_files])))}",
    ]
    if keys.verify:
        given = keys.verify.model_dump(exclude_defaults=True)
        verify = given if len(given) > 1 else keys.verify.run
        lines += [
            'verify: "true"',
            "# verify needs all the files, so it moves to a new brief:",
            f"- {{id: {brief.id}-verify, needs: [{_yaml(brief.id)}], verify: {_yaml(verify)}}}",
        ]
    return lines


def _may_fall_back(brief: Brief, failure: Fault) -> bool:
    return not (failure.kind in STOP_KINDS and (brief.keys.allowed_files or brief.has_tools))


def _step(cure: Cure) -> str | None:
    if cure.model:
        return f"{{model: {cure.model}}}"
    if cure.max_tokens:
        return f"{{max_tokens: {cure.max_tokens}}}"
    return "{reask: 1}" if cure.way == "revise" else None


def _yaml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
