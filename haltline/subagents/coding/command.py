"""Any program can be a coding agent."""

from haltline.subagents.coding.start import Start
from haltline.subagents.coding.workplace import Launch


def launch(argv: list[str], start: Start) -> Launch:
    env = {
        "HALTLINE_BASE_URL": start.base_url,
        "HALTLINE_API_KEY": start.token,
        "HALTLINE_MODEL": start.request.model,
        "HALTLINE_PROMPT": str(start.prompt),
    }
    return Launch(argv, env)
