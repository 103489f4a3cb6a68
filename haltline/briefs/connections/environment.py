"""A provider needs its variables and its software on the machine that sends its requests."""

import re
from collections.abc import Iterator, Mapping

from haltline.briefs.connections.access import HEADER_VALUE, platform_lacks
from haltline.briefs.connections.providers import address_mistake
from haltline.protocol.config import Provider
from haltline.protocol.errors import Mistake, missing_extra


def provider_mistakes(provider: Provider, environ: Mapping[str, str]) -> Iterator[tuple[tuple[str, ...], Mistake]]:
    """Each mistake comes with the keys that lead to it under the provider. None quotes a variable's value."""

    def needs(what: str, variable: str, value: str, flaw: str, hint: str) -> Mistake:
        if not value:
            flaw, hint = "is not set", f"export {variable}=..."
        return Mistake(f'provider "{provider.name}" needs {what}, and {variable} {flaw}', hint)

    if variable := provider.key_env:
        key = environ.get(variable, "")
        if not re.fullmatch(r"[!-~]+", key):
            flaw = "holds a space, a line break or a character outside ASCII"
            yield ("key_env",), needs("a key", variable, key, flaw, "set it to the bare key")
    if variable := provider.base_url_env:
        url = environ.get(variable, "").strip()
        if mistake := address_mistake(provider, url):
            yield ("base_url",), needs("an address", variable, url, *mistake)
    for header, variable in provider.header_envs.items():
        value = environ.get(variable, "").strip()
        if not value or not HEADER_VALUE.fullmatch(value):
            flaw = "holds a line break or a character outside ASCII"
            yield ("headers", header), needs(f"the header {header}", variable, value, flaw, "set it to the bare value")
    if provider.platform:
        for what in platform_lacks(provider):
            yield (), Mistake(f'provider "{provider.name}" needs {what}', "")
    if provider.platform == "bedrock" and (missing := missing_extra("bedrock", "boto3", "Bedrock")):
        yield ("platform",), missing
