"""A plan can name the built-in providers, adjust them, and add its own."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from urllib.parse import urlsplit

from msgspec import structs

from haltline.briefs.connections import access
from haltline.briefs.models import FromEnv, ProviderKeys
from haltline.briefs.source import Place
from haltline.protocol.config import Price, Provider
from haltline.protocol.dialects.table import DIALECTS
from haltline.protocol.errors import nearest
from haltline.protocol.ids import ModelId
from haltline.protocol.results import Problem

BUILT_IN = {
    row.name: Provider(row.name, row.api, row.base_url, row.key_env, dialect=row.name)
    for row in DIALECTS.values()
    if row.base_url
}
BUILT_IN["local"] = Provider("local", "openai", concurrency=1, local=True, dialect="llama.cpp")


def resolve(
    declared: Mapping[str, ProviderKeys], remote: bool, at: Callable[..., Place], problems: list[Problem]
) -> dict[str, Provider]:
    """Workers hold the addresses of a plan that is `remote`, so that plan need not."""
    providers = dict(BUILT_IN)
    for name, keys in declared.items():
        provider, here = _provider(name, keys), partial(at, "providers", name)
        problems += _check_provider(provider, keys, remote, here)
        problems += access.problems(provider, keys, remote, here)
        if mistake := _dialect_mistake(provider):
            if keys.dialect:  # otherwise it is a built-in provider's, and the plan has changed the api
                problems.append(here("dialect").problem(*mistake))
            provider = structs.replace(provider, dialect=None)
        providers[name] = provider
    return providers


def _provider(name: str, keys: ProviderKeys) -> Provider:
    given = {key: getattr(keys, key) for key in keys.model_fields_set}
    given["prices"] = {model: Price(**dict(price)) for model, price in keys.prices.items()}
    given["headers"] = {header: value.strip() for header, value in keys.headers.items() if isinstance(value, str)}
    given["header_envs"] = {header: value.env for header, value in keys.headers.items() if isinstance(value, FromEnv)}
    if isinstance(keys.base_url, FromEnv):
        given |= {"base_url": None, "base_url_env": keys.base_url.env}
    if keys.platform:
        given = {"api": "anthropic", "dialect": "anthropic", "base_url": access.platform_address(keys), **given}
    if keys.base_url or keys.platform:  # a built-in key is for the built-in address alone
        given = {"key_env": None, "local": False, **given}
        if name in ("anthropic", "openai"):  # all kinds of servers are reached under these two names
            given.setdefault("dialect", None)
    if keys.key_command:
        given.setdefault("key_env", None)
    return structs.replace(BUILT_IN.get(name) or Provider(name, "openai"), **given)


def _check_provider(
    provider: Provider, keys: ProviderKeys, remote: bool, at: Callable[..., Place]
) -> Iterator[Problem]:
    name = provider.name
    if name not in BUILT_IN and not keys.platform:
        if keys.api is None:
            yield at().problem(f'provider "{name}" needs "api"', "api is one of: anthropic, openai, openai-responses")
        elif keys.base_url is None and not remote:
            yield at().problem(f'provider "{name}" needs "base_url"')
    if "/" in name:
        yield at().problem(f'the name of provider "{name}" cannot hold a slash')
    if isinstance(keys.base_url, str) and (mistake := address_mistake(provider, keys.base_url)):
        message, hint = mistake
        place = at("base_url")
        if "@" in keys.base_url or "?" in keys.base_url:  # the line may hold a credential, so it is not quoted
            place = place._replace(source="")
        yield place.problem(f'the base_url of "{name}" {message}', hint)


def _dialect_mistake(provider: Provider) -> tuple[str, str] | None:
    name = provider.dialect
    if name is None:
        return None
    if name not in DIALECTS:
        return f'unknown dialect "{name}"', nearest(name, DIALECTS) or f"the dialects are: {', '.join(DIALECTS)}"
    api = DIALECTS[name].api
    if (api == "anthropic") != (provider.api == "anthropic"):  # a service with one of OpenAI's APIs may have both
        return f'dialect "{name}" does not go with api "{provider.api}"', f"use api: {api}, or take the dialect out"
    return None


def address_mistake(provider: Provider, url: str) -> tuple[str, str] | None:
    if mistake := url_mistake(url):
        return mistake
    if provider.platform:  # their paths are others, and Vertex's address does end in /v1
        return None
    for ending in ["/v1/messages", "/v1"] if provider.api == "anthropic" else ["/chat/completions", "/responses"]:
        if urlsplit(url).path.rstrip("/").endswith(ending):
            return f"ends in {ending}, which is added to it for each request", f"take off the {ending}"
    return None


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
