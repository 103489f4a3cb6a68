"""`haltline init` writes a first plan, which runs as it is."""

import json
from collections.abc import Mapping
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from haltline.briefs.connections.providers import BUILT_IN, full_name, model_mistake
from haltline.briefs.models import json_schema
from haltline.protocol.config import Api, Provider
from haltline.protocol.errors import Refused
from haltline.protocol.ids import ModelId

LOCAL_MODEL = "local/smollm2"
_FIRST_CHOICES = ("anthropic/claude-haiku-5-5", "openai/gpt-6-luna", "openrouter/anthropic/claude-haiku-5.5")


def write_starter(root: Path, model: str | None, environ: Mapping[str, str]) -> str:
    """The model, which is returned, is the given one, that of the first provider with a key, or the local one."""
    model = full_name(model or default_model(BUILT_IN, environ))
    if mistake := model_mistake(model, BUILT_IN):
        raise Refused("; ".join(mistake))
    text = _plan_text(model)
    try:
        with (root / "plan.yaml").open("x", encoding="utf-8") as plan:
            plan.write(text)
        with suppress(FileExistsError), (root / "plan.schema.json").open("x", encoding="utf-8") as schema:
            schema.write(json.dumps(json_schema("plan"), indent=2) + "\n")
    except FileExistsError:
        raise Refused("there is a plan.yaml here already, and it was not touched") from None
    except OSError as error:
        raise Refused(f"cannot write {error.filename}: {error.strerror}") from None
    return model


def default_model(providers: Mapping[str, Provider], environ: Mapping[str, str], api: Api | None = None) -> str:
    """An agent speaks one `api`, and cannot use the local model. So it gets its maker's, even if that has no key."""

    def provider_of(model: str, among: Mapping[str, Provider]) -> Provider:
        return among[ModelId.parse(model).provider]

    fitting = [model for model in _FIRST_CHOICES if api in (None, provider_of(model, BUILT_IN).api)]
    for model in fitting:
        provider = provider_of(model, providers)
        if provider.key_env in environ or provider.key_command:
            return model
    return fitting[0] if api else LOCAL_MODEL


def _plan_text(model: str) -> str:
    provider = ModelId.parse(model).provider
    max_tokens = "400" if provider == "local" else "4000"
    params = "\n    params: {temperature: 0}" if provider in ("local", "ollama") else ""
    text = files("haltline.briefs").joinpath("starter.yaml").read_text("utf-8")
    return text.replace("@MAX_TOKENS@", max_tokens).replace("@PARAMS@", params).replace("@MODEL@", json.dumps(model))
