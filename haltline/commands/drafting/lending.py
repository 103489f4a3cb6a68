"""`draft` and `do` each keep a plan of haltline's own making, to which a person's plan may lend its settings."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from haltline.briefs.connections.credentials import secrets_of
from haltline.briefs.connections.providers import full_name, model_mistake
from haltline.briefs.drafts.asking import settings_of
from haltline.briefs.plan import Plan
from haltline.briefs.source import Place
from haltline.planner.engine import preflight
from haltline.protocol.config import Agent, AgentName
from haltline.protocol.errors import Refused, StorageError
from haltline.protocol.secrets import is_secret, map_texts
from haltline.subagents.coding import adapters

LENT = ("env_file", "providers", "budget", "retry", "executor")
_SECRET_HEADER = re.compile("auth|key|token|secret|password|cookie", re.IGNORECASE)


def lent_by(lender: Plan) -> dict[str, Any]:
    return settings_of(lender, *LENT)


def require_text(arguments: Sequence[str]) -> None:
    try:
        "".join(arguments).encode()
    except UnicodeEncodeError:
        raise Refused("the command's arguments are not UTF-8 text") from None


def usable_model(name: str, agent: AgentName | None, lender: Plan) -> str:
    """The model gets its full name. Mistakes are found here, so that they are shown in the person's own files."""
    preflight.require_sound(lender.problems)
    model = full_name(name)
    if mistake := model_mistake(model, lender.providers):
        raise Refused(f"{'; '.join(mistake)}\nFor a provider of your own, name the plan that declares it with --plan.")
    if agent and (mistake := adapters.mistake(Agent(agent, None), lender.provider_of(model)[0].api)):
        raise Refused("; ".join(mistake))
    environ = lender.environment(os.environ)
    preflight.require_sound(preflight.model_problems(lender, {model: Place("--model")}, environ, sends=True))
    return model


def require_no_credential(what: str, arguments: Sequence[str], lender: Plan) -> None:
    copied = [*arguments, lent_by(lender)]
    if map_texts(copied, secrets_of(lender, os.environ).seal) != copied:
        raise Refused(f"{what} or a provider's settings hold a credential, which would be copied into the plan")
    for name, provider in lender.providers.items():
        for header, value in provider.headers.items():
            if _SECRET_HEADER.search(header) and is_secret(value):
                raise Refused(
                    f'the header {header} of provider "{name}" looks like a credential, which is never copied. '
                    f"In {lender.path}, give it as {{env: NAME}}"
                )


def keep(file: Path, text: str) -> None:
    """The caller holds the workspace's lock."""
    try:
        file.parent.mkdir(exist_ok=True)
        staged = file.with_suffix(".new")
        staged.write_text(text, encoding="utf-8")
        staged.replace(file)
    except OSError as error:
        raise StorageError(f"cannot write {file}: {error.strerror}") from None
