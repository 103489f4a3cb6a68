"""Codex is run as the program that the openai-codex package brings."""

import json
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from haltline.protocol.faults import Faulted
from haltline.protocol.params import overlaid
from haltline.subagents.coding.workplace import PATIENCE_MS, Launch, Start
from haltline.subagents.providers.base import Json

_SETTINGS = {
    "model_provider": "haltline",
    "model_providers.haltline.name": "haltline",
    "model_providers.haltline.env_key": "HALTLINE_API_KEY",
    "model_providers.haltline.wire_api": "responses",
    "model_providers.haltline.request_max_retries": 0,
    "model_providers.haltline.stream_max_retries": 0,
    "model_providers.haltline.stream_idle_timeout_ms": PATIENCE_MS,
    "features.unbounded_connection_retries": False,
    "allow_login_shell": False,  # it would replace PATH, and lose the project's virtual environment
    "include_permissions_instructions": False,  # it would say that nothing confines it, and that it has a network
    # The provider bills these apart.
    "web_search": "disabled",
    "features.image_generation": False,
    # These reach other hosts, or other endpoints.
    "analytics.enabled": False,
    "check_for_update_on_startup": False,
    "features.api_key_model_discovery": False,
    "features.apps": False,
    "features.plugins": False,
}
# Codex has no setting for the form of its requests. Its catalogue decides, and with these a model gets GPT-5.5's form.
_NEWEST_OFF: Json = {
    "use_responses_lite": False,
    "tool_mode": None,
    "multi_agent_version": None,
    "experimental_supported_tools": [],
    "supports_reasoning_effort_updates": False,
}
_LITE_REQUIRES: Json = {"parallel_tool_calls": False, "reasoning": {"context": "all_turns"}}


def launch(program: Path, start: Start) -> Launch:
    """Codex has no setting for the output limit, so the relay adds that."""
    request = start.request
    config, temporary = start.home / ".codex", start.home / "tmp"
    config.mkdir(exist_ok=True)
    temporary.mkdir(exist_ok=True)
    argv = [str(program), "exec", f"--model={request.model}", "--color=never", "--skip-git-repo-check"]
    argv.append("--dangerously-bypass-approvals-and-sandbox")
    # With no config of its own it trusts no project, and so reads AGENTS.md but not the settings in .codex/.
    argv += ["--ignore-user-config", "--ignore-rules"]
    catalogue = start.home / "models.json"
    catalogue.write_text(json.dumps({"models": _catalogue(program, start)}), encoding="utf-8")
    settings = _SETTINGS | {"model_providers.haltline.base_url": start.base_url, "model_catalog_json": str(catalogue)}
    for name, value in settings.items():
        argv += ["--config", f"{name}={json.dumps(value, ensure_ascii=False)}"]
    if request.constraint:
        schema = start.home / "reply-schema.json"
        schema.write_text(json.dumps(request.constraint), encoding="utf-8")
        argv.append(f"--output-schema={schema}")
    # It does not set up its apply_patch command if CODEX_HOME is inside TMPDIR.
    env = {"CODEX_HOME": str(config), "TMPDIR": str(temporary), "HALTLINE_API_KEY": start.token}
    return Launch([*argv, "-"], env, stdin=start.prompt)


def _catalogue(program: Path, start: Start) -> list[Json]:
    """It holds only the brief's model, so that no subagent's request is written for another.

    Codex knows a model by the start of its name. It does without an entry for it, but refuses an empty catalogue.
    """
    models, name = _bundled_models(program), start.request.model.rpartition("/")[2]
    matching = [model for model in models if name.startswith(model["slug"])]
    if not matching:
        return [models[0] | _NEWEST_OFF | {"visibility": "hide"}]
    if start.takes_newest and _leave_lite_whole(start.request.params):
        return matching
    return [model | _NEWEST_OFF for model in matching]


def _leave_lite_whole(params: Json) -> bool:
    """OpenAI refuses the header of Responses Lite without the fields that go with it."""
    body = overlaid(_LITE_REQUIRES, params)
    return overlaid(body, _LITE_REQUIRES) == body


@cache
def _bundled_models(program: Path) -> list[Json]:
    """The program prints these without a request, and is shown neither the user's settings nor the project's."""
    try:
        with tempfile.TemporaryDirectory() as empty:
            argv, env = [str(program), "debug", "models", "--bundled"], {"HOME": empty, "CODEX_HOME": empty}
            printed = subprocess.run(
                argv, env=env, cwd=empty, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=60
            )
        models: list[Json] = json.loads(printed.stdout)["models"]
    except (OSError, subprocess.SubprocessError, ValueError, KeyError) as error:
        raise Faulted("agent_failed", "not_started", f"Codex did not list its models: {error}") from None
    return models
