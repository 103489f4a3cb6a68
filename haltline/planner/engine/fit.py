"""What a plan asks for that its provider is known to refuse, and that cannot be fitted before it is sent."""

from collections.abc import Iterator

from haltline.briefs.plan import Brief, Plan
from haltline.planner.inputs import prompt
from haltline.protocol.config import Provider
from haltline.protocol.dialects import schema_limits
from haltline.protocol.dialects.table import dialect_of
from haltline.protocol.ids import ModelId
from haltline.protocol.results import Problem

# These answer 400 to a schema that they cannot enforce. Other services leave out what they do not know.
_REFUSE_SCHEMAS = (schema_limits.CLAUDE, schema_limits.OPENAI)


def fit_problems(plan: Plan) -> list[Problem]:
    """With no dialect named, nobody knows what the server takes, so each is only a warning."""
    found: list[Problem] = []
    for brief in plan.briefs.values():
        for model in dict.fromkeys(brief.models):
            provider_name, name = ModelId.parse(model)
            if name and (provider := plan.providers.get(provider_name)):  # loading has reported any other
                found += _schema_problems(plan, brief, model, provider)
    return list(dict.fromkeys(found))


def _schema_problems(plan: Plan, brief: Brief, model: str, provider: Provider) -> Iterator[Problem]:
    if brief.keys.structured != "native" or plan.is_broken:  # a broken plan may hold a schema that is none
        return
    why = prompt.why_not_enforceable(brief, provider)
    if why is None:
        return
    limits = dialect_of(provider).schemas
    is_refused = limits is None or any(limits is each for each in _REFUSE_SCHEMAS)
    if limits and brief.has_tools and provider.api == "openai":  # the obstacle is the tools, and no server refuses them
        is_refused = False
    hint = "use structured: auto, which shows the schema in the prompt and still judges the reply against it"
    message = f"structured: native does not suit {model}: {why}"
    yield brief.at("structured").problem(message, hint, warning=provider.dialect is None or not is_refused)
