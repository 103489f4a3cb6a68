"""Codex is run as the program that the openai-codex package brings."""

import json
from pathlib import Path

from haltline.subagents.coding.workplace import PATIENCE_MS, Launch, Start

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
    for name, value in (_SETTINGS | {"model_providers.haltline.base_url": start.base_url}).items():
        argv += ["--config", f"{name}={json.dumps(value)}"]
    if request.constraint:
        schema = start.home / "reply-schema.json"
        schema.write_text(json.dumps(request.constraint), encoding="utf-8")
        argv.append(f"--output-schema={schema}")
    # It does not set up its apply_patch command if CODEX_HOME is inside TMPDIR.
    env = {"CODEX_HOME": str(config), "TMPDIR": str(temporary), "HALTLINE_API_KEY": start.token}
    return Launch([*argv, "-"], env, stdin=start.prompt)
