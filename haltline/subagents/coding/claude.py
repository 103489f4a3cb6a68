"""The Claude Agent SDK's own program is started directly, since the SDK would hand it all of our environment."""

import json
from pathlib import Path

from haltline.protocol.messages import Conversation
from haltline.protocol.wire import messages_of
from haltline.subagents.coding.workplace import PATIENCE_MS, Launch, Start

_SETTINGS = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_MAX_RETRIES": "0",
    "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD": "1",
    "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1",  # they tell the relay which requests are of the main conversation
    "API_TIMEOUT_MS": str(PATIENCE_MS),
    "CLAUDE_STREAM_IDLE_TIMEOUT_MS": str(PATIENCE_MS),
    "IS_SANDBOX": "1",  # without it, root may not turn the permission prompts off
}
_NEWEST_OFF = {
    "CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS": "1",
    "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",  # a line of the system prompt, which other services call a reserved keyword
}
# A subagent's request is written for the model that it names, and the relay sends them all to the brief's.
_FAMILIES = ("HAIKU", "SONNET", "OPUS", "FABLE")
# The provider bills a search apart, and an attempt has no later time to wake up at.
_WITHHELD_TOOLS = ("WebSearch", "ScheduleWakeup", "CronCreate")
_FILE_TOOLS = ("Read", "Edit", "Write")


def launch(program: Path, start: Start) -> Launch:
    request = start.request
    argv = [str(program), "--print", f"--model={request.model}", "--no-session-persistence"]
    argv += ["--permission-mode=bypassPermissions", f"--disallowedTools={','.join(_WITHHELD_TOOLS)}"]
    # A project's settings could name another address, hooks or servers, so none are read. That would leave out its
    # CLAUDE.md too, were the copy not named as an added folder.
    argv += ["--setting-sources=", "--strict-mcp-config", "--add-dir=."]
    if request.constraint:
        argv.append(f"--json-schema={json.dumps(request.constraint)}")
    env = {
        "ANTHROPIC_BASE_URL": start.base_url,
        "ANTHROPIC_API_KEY": start.token,
        "CLAUDE_CONFIG_DIR": str(start.home / ".claude"),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(request.max_tokens),
    }
    env |= {f"ANTHROPIC_DEFAULT_{family}_MODEL": request.model for family in _FAMILIES}
    if not start.takes_newest:
        env |= _NEWEST_OFF
    if start.earlier:
        with start.prompt.open("a", encoding="utf-8", errors="replace") as prompt:
            prompt.writelines(f'\n@"{path}#L1"' for path in _files_known(start.earlier))
    return Launch(argv, _SETTINGS | env, stdin=start.prompt)


def _files_known(earlier: Conversation) -> list[str]:
    """The program lets its model change only a file that it has seen read, and a mention in the prompt counts as that.

    The model never sees these mentions, since the relay sends the earlier conversation in place of the prompt.
    """
    contents = [message.get("content") for message in messages_of(earlier.body)]
    if earlier.last and earlier.last.turn:
        contents.append(earlier.last.turn.native)
    blocks = [block for content in contents if isinstance(content, list) for block in content]
    calls = [block for block in blocks if block.get("type") == "tool_use" and block["name"] in _FILE_TOOLS]
    return sorted({path for call in calls if isinstance(path := call["input"].get("file_path"), str)})
