"""Which environment variables a plan treats as credentials."""

import re
from collections.abc import Iterator, Mapping

from haltline.briefs.plan import Plan
from haltline.briefs.providers import BUILT_IN
from haltline.protocol.errors import Mistake
from haltline.protocol.secrets import Secrets, is_secret

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|CRED|AUTH|DSN|URL|COOKIE|_PAT$", re.IGNORECASE)
_ALWAYS = {"ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS", "ANTHROPIC_IDENTITY_TOKEN", "OPENAI_ADMIN_KEY"}
_ALWAYS |= {"OPENAI_CUSTOM_HEADERS", "TEMPORAL_API_KEY", "TEMPORAL_TLS_CLIENT_KEY_DATA"}
_ALWAYS |= {provider.key_env for provider in BUILT_IN.values() if provider.key_env}


def _variables(plan: Plan) -> Iterator[str]:
    yield from (provider.key_env for provider in plan.providers.values() if provider.key_env)
    yield from (entry for entry in plan.keys.notify if "://" not in entry)
    for server in plan.servers.values():
        yield from (name for name in server.env if _SECRET_NAME.search(name))
        if server.key_env:
            yield server.key_env


def secrets_of(plan: Plan | None, environ: Mapping[str, str]) -> Secrets:
    if plan is None:
        return Secrets()
    values = {name: environ.get(name, "").strip() for name in (*_variables(plan), "TEMPORAL_API_KEY")}
    return Secrets(values | {f"notify.{n}": url for n, url in enumerate(plan.keys.notify) if "://" in url})


def without_credentials(plan: Plan, environ: Mapping[str, str]) -> dict[str, str]:
    """The environment for `verify` and git: no provider's key, under its own name or any other."""
    names = _ALWAYS | {provider.key_env for provider in plan.providers.values() if provider.key_env}
    values = (environ.get(name, "").strip() for name in names)
    keys = [value for value in values if is_secret(value)]
    return {name: value for name, value in environ.items() if name not in names and not any(k in value for k in keys)}


def key_mistake(variable: str, environ: Mapping[str, str]) -> Mistake | None:
    key = environ.get(variable)
    if not key:
        return Mistake(f"{variable} is not set", f"export {variable}=...")
    if not re.fullmatch(r"[!-~]+", key):
        return Mistake(f"{variable} holds a space, a line break or a character outside ASCII", "set it to the bare key")
    return None
