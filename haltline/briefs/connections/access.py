"""A provider's headers, credential and platform are checked here, as the plan writes them."""

import re
from collections.abc import Callable, Iterator

from haltline.briefs.models import ProviderKeys
from haltline.briefs.source import Place
from haltline.protocol.config import Provider
from haltline.protocol.results import Problem

HEADER_VALUE = re.compile(r"[ -~\t]*")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_FRAMING = ("content-length", "transfer-encoding")
_REGION = re.compile(r"[a-z0-9-]+")  # it becomes part of a host's name
_PLATFORM_KEYS = {"region": ("bedrock", "vertex"), "project": ("vertex",), "aws_profile": ("bedrock",)}


def platform_address(keys: ProviderKeys) -> str:
    """The address is the one that the SDK would choose, except that no environment variable has a say."""
    if keys.platform == "bedrock":
        return f"https://bedrock-runtime.{keys.region}.amazonaws.com"
    if keys.region == "global":
        return "https://aiplatform.googleapis.com/v1"
    if keys.region in ("us", "eu"):
        return f"https://aiplatform.{keys.region}.rep.googleapis.com/v1"
    return f"https://{keys.region}-aiplatform.googleapis.com/v1"


def problems(provider: Provider, keys: ProviderKeys, remote: bool, at: Callable[..., Place]) -> Iterator[Problem]:
    name = provider.name
    yield from _header_problems(keys, at)
    credentials = [key for key in ("key_env", "key_command", "aws_profile") if getattr(keys, key)]
    if len(credentials) > 1:
        first, second, *_ = credentials
        yield at(second).problem(f'provider "{name}" has both "{first}" and "{second}"', "keep one of them")
    for key, platforms in _PLATFORM_KEYS.items():
        if getattr(keys, key) and keys.platform not in platforms:
            yield at(key).problem(f'"{key}" of provider "{name}" needs platform: {" or ".join(platforms)}')
    if keys.platform is None:
        return
    if provider.api != "anthropic":
        yield at("api").problem(f"platform: {keys.platform} serves Claude, so it needs api: anthropic")
    if keys.region and not _REGION.fullmatch(keys.region):
        yield at("region").problem(f'the region of "{name}" is not the id of one', "write it as in eu-west-1")
    if not remote:  # otherwise the rest may be only in the workers' files
        yield from (at().problem(f'provider "{name}" needs {what}') for what in platform_lacks(provider))


def platform_lacks(provider: Provider) -> Iterator[str]:
    """These settings must be given, because an SDK would otherwise go looking for them on the machine."""
    if not provider.region:
        yield '"region"'
    if provider.platform == "vertex" and not provider.project:
        yield '"project"'
    if not (provider.key_env or provider.key_command or provider.aws_profile):
        other = "aws_profile" if provider.platform == "bedrock" else "key_command"
        yield f'"key_env" or "{other}", because haltline never looks for cloud credentials'


def _header_problems(keys: ProviderKeys, at: Callable[..., Place]) -> Iterator[Problem]:
    seen = set()
    for name, value in keys.headers.items():
        place = at("headers", name)._replace(source="")  # the line may hold a credential
        if not _HEADER_NAME.fullmatch(name):
            yield place.problem("this is not the name of a header", "use letters, digits and hyphens, as in X-Team")
        elif name.lower() in _FRAMING:
            yield place.problem(f"the header {name} is set by haltline", "take it out")
        elif name.lower() in seen:
            yield place.problem(f"the header {name} is given twice", "the case of a header's name does not count")
        elif isinstance(value, str) and not HEADER_VALUE.fullmatch(value.strip()):
            yield place.problem(f"the header {name} holds a line break or a character outside ASCII")
        elif isinstance(value, str) and re.search(r"\$\{?[A-Z_]{2}", value):
            hint = "to read a variable, write {env: NAME}"
            yield place.problem(f"the header {name} is sent as it is written, with its $", hint, warning=True)
        seen.add(name.lower())
