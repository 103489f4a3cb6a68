"""A coding agent without haltline, its retries turned off: agents_alone.py NAME URL MODEL TASK [SCHEMA].

It exits with 0 if the agent reports success. agents.py runs it, where there is no network but loopback.
"""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path


def claude_settings(url):
    return {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": os.environ["BENCH_KEY"],
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
    }


def claude_program(url, model, task):
    """The SDK's program without the SDK, as haltline starts it. Timing the SDK's import too would flatter haltline."""
    program = Path(find_spec("claude_agent_sdk").origin).parent / "_bundled/claude"
    argv = [program, "--print", f"--model={model}", "--no-session-persistence", "--setting-sources="]
    argv += ["--permission-mode=bypassPermissions", task]
    # The namespace makes this user root, who may turn the permission prompts off only with IS_SANDBOX.
    os.execve(program, argv, os.environ | claude_settings(url) | {"IS_SANDBOX": "1"})


def claude(url, model, task, schema=None):
    import asyncio

    from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query

    options = ClaudeAgentOptions(
        model=model,
        system_prompt={"type": "preset", "preset": "claude_code"},
        allowed_tools=["Bash"],
        setting_sources=[],
        env=claude_settings(url),
    )
    if schema:
        options.output_format = {"type": "json_schema", "schema": json.loads(schema)}

    async def has_failed():
        messages = [message async for message in query(prompt=task, options=options)]
        return any(message.is_error for message in messages if isinstance(message, ResultMessage))

    sys.exit(asyncio.run(has_failed()))


def codex(url, model, task, schema=None):
    from codex_cli_bin import bundled_codex_path

    settings = {
        "model_provider": "bench",
        "model_providers.bench.name": "bench",
        "model_providers.bench.base_url": url,
        "model_providers.bench.env_key": "BENCH_KEY",
        "model_providers.bench.wire_api": "responses",
        "model_providers.bench.request_max_retries": 0,
        "model_providers.bench.stream_max_retries": 0,
        "analytics.enabled": False,
        "features.plugins": False,
    }
    argv = [bundled_codex_path(), "exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", "--model", model]
    for key, value in settings.items():
        argv += ["-c", f"{key}={json.dumps(value)}"]
    if schema:
        Path("schema.json").write_text(schema)
        argv += ["--output-schema", "schema.json"]
    os.execv(argv[0], [*argv, task])


if __name__ == "__main__":
    ways = {"claude": claude, "claude_program": claude_program, "codex": codex}
    ways[sys.argv[1]](*sys.argv[2:])
