"""A coding agent's newest fields and betas go only to its maker's own service.

An agent sees only the relay's address, so it cannot tell what is behind it. Left to itself it would try a field, and
drop it after a 400, but haltline halts on that 400. So a row here says beforehand what the service takes.
"""

from collections.abc import Mapping
from urllib.parse import urlsplit

from msgspec import Struct, structs

from haltline.protocol.config import AgentName, Provider
from haltline.protocol.dialects.table import DIALECTS


class Fitting(Struct, frozen=True):
    takes_newest: bool = True  # if not, the adapter starts the agent with its newest features off
    betas: tuple[str, ...] | None = None  # the only ones that pass, of those that no setting turns off
    takes_system_messages: bool = True  # in the middle of a conversation
    sources: Mapping[str, str] = {}  # by field


AS_IT_IS = Fitting()

_MAKERS: dict[AgentName, str] = {"claude": "anthropic", "codex": "openai"}
_INTERLEAVED_THINKING = "interleaved-thinking-2025-05-14"

# These rows hold for Vertex, Foundry and Azure, and for any gateway, which may have one of them behind it.
ELSEWHERE: dict[AgentName, Fitting] = {
    "claude": Fitting(
        takes_newest=False,
        betas=(_INTERLEAVED_THINKING,),  # `output_config.effort` no longer needs its beta, which Vertex refuses
        takes_system_messages=False,
        sources={
            "takes_newest": "anthropics/claude-code, issues 82549 and 21625",
            "betas": "anthropics/claude-code, issues 49370 and 34802; vercel/ai, issue 14766",
            "takes_system_messages": "anthropics/claude-code, issue 77698; QwenLM/Qwen, issue 2244",
        },
    ),
    "codex": Fitting(takes_newest=False, sources={"takes_newest": "openai/codex, issues 31870 and 31882"}),
}
_CLAUDE_ON_BEDROCK = structs.replace(
    ELSEWHERE["claude"],
    betas=(_INTERLEAVED_THINKING, "effort-2025-11-24"),  # it still lists this beta for `output_config.effort`
    sources={**ELSEWHERE["claude"].sources, "betas": "BerriAI/litellm, pull requests 19875 and 41203"},
)


def fitting_for(agent: AgentName | None, provider: Provider) -> Fitting:
    """An agent that is given as a command has no known maker, so what it sends is its user's choice."""
    if agent is None or _is_service_of(_MAKERS[agent], provider):
        return AS_IT_IS
    return _CLAUDE_ON_BEDROCK if provider.platform == "bedrock" else ELSEWHERE[agent]


def _is_service_of(maker: str, provider: Provider) -> bool:
    if provider.platform:
        return False
    if provider.dialect:
        return provider.dialect == maker
    return urlsplit(provider.base_url or "").hostname == urlsplit(DIALECTS[maker].base_url or "").hostname
