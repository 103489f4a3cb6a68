"""A provider needs its variables and its software on the machine that sends its requests."""

import re
from collections.abc import Iterator, Mapping

from haltline.briefs.connections.access import HEADER_VALUE, platform_lacks
from haltline.briefs.connections.providers import address_mistake
from haltline.protocol.config import Provider
from haltline.protocol.errors import Mistake, missing_extra


def provider_mistakes(provider: Provider, environ: Mapping[str, str]) -> Iterator[tuple[tuple[str, ...], Mistake]]:
    """Each mistake comes with the keys that lead to it under the provider. None quotes a variable's value."""

    def needs(what: str, mistake: Mistake) -> Mistake:
        return Mistake(f'provider "{provider.name}" needs {what}, and {mistake.message}', mistake.hint)

    if provider.key_env and (mistake := _key_mistake(provider.key_env, environ)):
        yield ("key_env",), needs("a key", mistake)
    if provider.base_url_env and (mistake := _address_mistake(provider, provider.base_url_env, environ)):
        yield ("base_url",), needs("an address", mistake)
    for header, variable in provider.header_envs.items():
        if mistake := _header_mistake(variable, environ):
            yield ("headers", header), needs(f"the header {header}", mistake)
    if provider.platform:
        for what in platform_lacks(provider):
            yield (), Mistake(f'provider "{provider.name}" needs {what}', "")
    if provider.platform == "bedrock" and (missing := missing_extra("bedrock", "boto3", "Bedrock")):
        yield ("platform",), missing


def _not_set(variable: str) -> Mistake:
    return Mistake(f"{variable} is not set", f"export {variable}=...")


def _key_mistake(variable: str, environ: Mapping[str, str]) -> Mistake | None:
    key = environ.get(variable)
    if not key:
        return _not_set(variable)
    if not re.fullmatch(r"[!-~]+", key):
        return Mistake(f"{variable} holds a space, a line break or a character outside ASCII", "set it to the bare key")
    return None


def _address_mistake(provider: Provider, variable: str, environ: Mapping[str, str]) -> Mistake | None:
    url = environ.get(variable, "").strip()
    if not url:
        return _not_set(variable)
    if mistake := address_mistake(provider, url):
        message, hint = mistake
        return Mistake(f"{variable} {message}", hint)
    return None


def _header_mistake(variable: str, environ: Mapping[str, str]) -> Mistake | None:
    value = environ.get(variable, "").strip()
    if not value:
        return _not_set(variable)
    if not HEADER_VALUE.fullmatch(value):
        return Mistake(f"{variable} holds a line break or a character outside ASCII", "set it to the bare value")
    return None
