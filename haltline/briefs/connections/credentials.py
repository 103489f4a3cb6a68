"""Some environment variables are credentials. Their values are masked, and are kept from `verify` and git."""

from collections.abc import Iterator, Mapping

from haltline.briefs.connections.providers import BUILT_IN
from haltline.briefs.plan import Plan
from haltline.protocol.secrets import Secrets, is_secret, suggests_a_secret

_ALWAYS = {"ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS", "ANTHROPIC_IDENTITY_TOKEN", "OPENAI_ADMIN_KEY"}
_ALWAYS |= {"OPENAI_CUSTOM_HEADERS", "TEMPORAL_API_KEY", "TEMPORAL_TLS_CLIENT_KEY_DATA"}
_ALWAYS |= {variable for provider in BUILT_IN.values() for variable in provider.credential_variables}


def _provider_variables(plan: Plan) -> Iterator[str]:
    for provider in plan.providers.values():
        yield from provider.credential_variables


def _variables(plan: Plan) -> Iterator[str]:
    yield from _provider_variables(plan)
    yield from (entry for entry in plan.keys.notify if "://" not in entry)
    for server in plan.servers.values():
        yield from (name for name in server.env if suggests_a_secret(name))
        if server.key_env:
            yield server.key_env


def secrets_of(plan: Plan | None, environ: Mapping[str, str]) -> Secrets:
    if plan is None:
        return Secrets()
    environ = plan.environment(environ)
    values = {name: environ.get(name, "").strip() for name in (*_variables(plan), "TEMPORAL_API_KEY")}
    return Secrets(values | {f"notify.{n}": url for n, url in enumerate(plan.keys.notify) if "://" in url})


def without_credentials(plan: Plan, environ: Mapping[str, str]) -> dict[str, str]:
    """`verify` and git get an environment that holds no provider's key, under its own name or any other.

    `environ` is the process's own, so that nothing from the env_file is passed on.
    """
    names, known = _ALWAYS | set(_provider_variables(plan)), plan.environment(environ)
    values = (known.get(name, "").strip().removeprefix("Bearer ") for name in names)
    keys = [value for value in values if is_secret(value)]
    return {name: value for name, value in environ.items() if name not in names and not any(k in value for k in keys)}
