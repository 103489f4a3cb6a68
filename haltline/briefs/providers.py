"""The providers that a plan can name: the built-in ones, under the plan's own."""

from collections.abc import Callable, Iterator, Mapping
from urllib.parse import urlsplit

from msgspec import structs

from haltline.briefs.models import ProviderKeys
from haltline.briefs.source import Place
from haltline.protocol.config import Price, Provider
from haltline.protocol.errors import nearest
from haltline.protocol.ids import ModelId
from haltline.protocol.results import Problem

BUILT_IN = {
    provider.name: provider
    for provider in [
        Provider("anthropic", "anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY"),
        Provider("openai", "openai-responses", "https://api.openai.com/v1", "OPENAI_API_KEY"),
        Provider("openrouter", "openai", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
        Provider("ollama", "openai", "http://127.0.0.1:11434/v1"),
        Provider("local", "openai", concurrency=1, local=True, dialect="llama.cpp"),
    ]
}


def resolve(
    declared: Mapping[str, ProviderKeys], remote: bool, at: Callable[..., Place], problems: list[Problem]
) -> dict[str, Provider]:
    """With `remote`, workers hold the addresses, so the plan need not."""
    providers = dict(BUILT_IN)
    for name, keys in declared.items():
        providers[name] = _provider(name, keys)
        problems += _check_provider(providers[name], keys, remote, at)
    return providers


def _provider(name: str, keys: ProviderKeys) -> Provider:
    given = {key: getattr(keys, key) for key in keys.model_fields_set}
    given["prices"] = {model: Price(**dict(price)) for model, price in keys.prices.items()}
    if keys.base_url:  # a built-in key is for the built-in address alone
        given = {"key_env": None, "local": False, **given}
    return structs.replace(BUILT_IN.get(name, Provider(name, "openai")), **given)


def _check_provider(
    provider: Provider, keys: ProviderKeys, remote: bool, at: Callable[..., Place]
) -> Iterator[Problem]:
    name = provider.name
    place = at("providers", name)
    if name not in BUILT_IN:
        if keys.api is None:
            yield place.problem(f'provider "{name}" needs "api"', "api is one of: anthropic, openai, openai-responses")
        elif keys.base_url is None and not remote:
            yield place.problem(f'provider "{name}" needs "base_url"')
    if "/" in name:
        yield place.problem(f'the name of provider "{name}" cannot hold a slash')
    if not keys.base_url:
        return
    if mistake := url_mistake(keys.base_url) or _path_mistake(provider):
        message, hint = mistake
        place = at("providers", name, "base_url")
        if "@" in keys.base_url:  # the line may hold a credential, so it is not quoted
            place = place._replace(source="")
        yield place.problem(f'the base_url of "{name}" {message}', hint)


def url_mistake(url: str) -> tuple[str, str] | None:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        usable = False
    if not usable or " " in url:
        return "is not an http or https address", "write it in full, as in http://127.0.0.1:8080/v1"
    if parts.username or parts.password:
        return "holds a credential", "put the key in a variable, and name that in key_env"
    return None


def _path_mistake(provider: Provider) -> tuple[str, str] | None:
    endings = ["/v1/messages", "/v1"] if provider.api == "anthropic" else ["/chat/completions", "/responses"]
    for ending in endings:
        if (provider.base_url or "").rstrip("/").endswith(ending):
            return f"ends in {ending}, which is added to it for each request", f"take off the {ending}"
    return None


def full_name(model: str) -> str:
    if model.startswith("claude-") and "/" not in model:
        return str(ModelId("anthropic", model))
    return model


def model_mistake(model: str, providers: Mapping[str, Provider]) -> tuple[str, str] | None:
    provider, name = ModelId.parse(model)
    known = f"the providers are: {', '.join(providers)}"
    if not name:
        return f'model "{model}" must be written provider/name', known
    if provider not in providers:
        return f'unknown provider "{provider}"', nearest(provider, providers) or known
    return None
