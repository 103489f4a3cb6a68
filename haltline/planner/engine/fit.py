"""What a plan asks for that its provider is known to refuse, and that cannot be fitted before it is sent."""

from collections.abc import Iterator

from haltline.briefs.plan import Brief, Plan
from haltline.planner.inputs import prompt
from haltline.protocol.config import Provider
from haltline.protocol.dialects.table import DIALECTS, dialect_of, refusals
from haltline.protocol.ids import ModelId
from haltline.protocol.results import Problem

# The obstacles in a schema that a service is documented to answer with 400, by the words that describe them. Any other
# obstacle is a precaution, or something that a service may just leave out, so it must not stop a plan.
_BY_BOTH = ('"additionalProperties: false"', '"not"', '"oneOf"', "and the whole reply has")
_BOUNDS = ('"minimum"', '"maximum"', '"multipleOf"', '"minLength"', '"maxLength"', '"minItems"', '"maxItems"')
_REFUSED_OBSTACLES = {
    "anthropic": (*_BY_BOTH, *_BOUNDS, "a recursive $ref"),
    "openai": (*_BY_BOTH, "an optional property", 'with no "type"', 'an array without "items"'),
}


def fit_problems(plan: Plan) -> list[Problem]:
    """With no dialect named, nobody knows what the server takes, so each is only a warning."""
    found: list[Problem] = []
    for brief in plan.briefs.values():
        for model in dict.fromkeys(brief.models):
            provider_name, name = ModelId.parse(model)
            provider = plan.providers.get(provider_name)
            if not name or provider is None or provider.dialect not in (None, *DIALECTS):
                continue  # loading has reported it
            found += _param_problems(brief, model, provider)
            if brief.keys.structured == "native" and not plan.is_broken:  # a broken plan's schema may be no schema
                found += _schema_problems(brief, model, provider)
    return list(dict.fromkeys(found))


def _param_problems(brief: Brief, model: str, provider: Provider) -> Iterator[Problem]:
    is_guess = provider.dialect is None
    verb = "may refuse" if is_guess else "refuses"
    name = ModelId.parse(model).name
    for param, reason in refusals(dialect_of(provider), brief.keys.params, has_tools=brief.has_tools, model=name):
        hint = "take it out, or choose another model"
        yield brief.at("params", param).problem(f"{model} {verb} params.{param}: {reason}", hint, warning=is_guess)


def _schema_problems(brief: Brief, model: str, provider: Provider) -> Iterator[Problem]:
    why = prompt.why_not_enforceable(brief, provider)
    if why is None:
        return
    message = f"structured: native does not suit {model}: {why}"
    hint = "use structured: auto, which then shows the schema in the prompt, and still judges the reply against it"
    yield brief.at("structured").problem(message, hint, warning=not _refuses_native(provider, why))


def _refuses_native(provider: Provider, why: str) -> bool:
    if provider.dialect is None:
        return False
    if dialect_of(provider).schemas is None:
        return True
    return any(words in why for words in _REFUSED_OBSTACLES.get(provider.dialect, ()))
