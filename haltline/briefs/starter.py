"""A first plan, which runs as it is."""

import json
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from haltline.briefs.models import json_schema
from haltline.briefs.providers import BUILT_IN, full_name, model_mistake
from haltline.protocol.errors import Refused

_FIRST_CHOICES = ("anthropic/claude-haiku-4-5", "openai/gpt-5.4-mini", "openrouter/anthropic/claude-haiku-4.5")


def write_starter(root: Path, model: str | None, environ: Mapping[str, str]) -> str:
    """Returns the model: the given one, that of the first provider whose key is set, or the local one."""
    keyed = (each for each in _FIRST_CHOICES if BUILT_IN[each.partition("/")[0]].key_env in environ)
    model = full_name(model or next(keyed, "local/smollm2"))
    if mistake := model_mistake(model, BUILT_IN):
        raise Refused("; ".join(mistake))
    is_small = model.startswith(("local/", "ollama/"))
    text = files("haltline.briefs").joinpath("starter.yaml").read_text("utf-8")
    text = text.replace("@MAX_TOKENS@", "400" if model.startswith("local/") else "4000")
    text = text.replace("@PARAMS@", "\n    params: {temperature: 0}" * is_small).replace("@MODEL@", json.dumps(model))
    try:
        with (root / "plan.yaml").open("x", encoding="utf-8") as plan:
            plan.write(text)
        if not (schema := root / "plan.schema.json").exists():
            schema.write_text(json.dumps(json_schema("plan"), indent=2) + "\n")
    except FileExistsError:
        raise Refused("there is a plan.yaml here already, and it was not touched") from None
    except OSError as error:
        raise Refused(f"cannot write {error.filename}: {error.strerror}") from None
    return model
