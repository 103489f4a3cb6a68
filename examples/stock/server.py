"""Three warehouses: one holds nothing, one holds twelve units, and one does not answer until `south-is-up` exists."""

import asyncio
import json
from pathlib import Path
from typing import Literal

from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("warehouses")
LOTS = {"north": [], "centre": [{"lot": "C-7", "units": 12}], "south": [{"lot": "S-2", "units": 5}]}


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
async def stock(warehouse: Literal["north", "centre", "south"], sku: str) -> str:
    """The lots of one product in one warehouse. An empty list means that it holds none."""
    if warehouse == "south" and not Path("south-is-up").exists():
        await asyncio.sleep(3600)
    return json.dumps(LOTS[warehouse] if sku == "LAMP-9" else [])


server.run()
