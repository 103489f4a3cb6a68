"""An MCP server that misbehaves on request. It lists one tool a page, and notes each call in calls.log."""

import asyncio
import base64
import json
import os
import sys
from pathlib import Path

import uvicorn
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from starlette.responses import PlainTextResponse

from haltline.tools import tool_error

SAFE = types.ToolAnnotations(read_only_hint=True)
SCHEMA = {"type": "object", "properties": {"do": {"type": "string"}}, "additionalProperties": False}
TOOLS = [
    types.Tool(name="act", input_schema=SCHEMA),
    types.Tool(name="look", input_schema=SCHEMA, annotations=SAFE),
    types.Tool(name="odd.name/with spaces" + "x" * 70, input_schema=SCHEMA),
]


def says(text, **keys):
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)], **keys)


def shows(names):
    """Files of the workspace: a PDF as a resource, and anything else as a PNG. With "error", the call fails."""
    content = []
    for name in names:
        if name == "error":
            continue
        data = base64.b64encode(Path(name).read_bytes()).decode()
        if name.endswith(".pdf"):
            file = types.BlobResourceContents(uri=f"file:///{name}", blob=data, mime_type="application/pdf")
            content.append(types.EmbeddedResource(type="resource", resource=file))
        else:
            content.append(types.ImageContent(type="image", data=data, mime_type="image/png"))
    return types.CallToolResult(content=content, is_error="error" in names)


async def list_tools(_, params):
    at = int(params.cursor) if params and params.cursor else 0
    return types.ListToolsResult(tools=[TOOLS[at]], next_cursor=str(at + 1) if TOOLS[at + 1 :] else None)


async def call_tool(_, params):
    do = (params.arguments or {}).get("do", "nothing")
    with Path("calls.log").open("a") as log:
        print(do, file=log)
    if Path("mended").exists():
        return says(f"did {do}")
    if do.startswith("show:"):
        return shows(do.removeprefix("show:").split(","))
    match do:
        case "hang":
            await asyncio.sleep(100)
        case "die":
            os._exit(1)
        case "transient" | "validation" | "business" | "permission":
            return tool_error(do, f"a {do} failure", customer_message="Words for the customer.")
        case "final":
            return tool_error("transient", "down for good", retryable=False)
        case "meta":
            return says("denied", is_error=True, meta={"errorCategory": "permission"})
        case "prefixed":
            return says(f"Error executing tool: {json.dumps({'errorCategory': 'permission'})}", is_error=True)
        case "empty":
            return types.CallToolResult(content=[])
        case "huge":
            return says("é" * 1_500_000)
        case "image":
            return types.CallToolResult(content=[types.ImageContent(type="image", data="AAAA", mime_type="image/png")])
        case "environment":
            return says(json.dumps(dict(os.environ)))
        case "pid":
            return says(str(os.getpid()))
    return says(f"did {do}")


server = Server("awkward", on_list_tools=list_tools, on_call_tool=call_tool)


async def over_stdio():
    print("Starting up, on the wrong stream...", flush=True)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def guarded(app):
    """If the file "deny" holds a status and a method, requests of that method get that status."""

    async def serve(scope, receive, send):
        if scope["type"] == "http" and Path("deny").exists():
            status, method = Path("deny").read_text().split()
            if method in ("*", dict(scope["headers"]).get(b"mcp-method", b"").decode()):
                with Path("calls.log").open("a") as log:
                    print("denied", file=log)
                return await PlainTextResponse("Not for you.", int(status))(scope, receive, send)
        return await app(scope, receive, send)

    return serve


if sys.argv[1:]:
    uvicorn.run(guarded(server.streamable_http_app()), fd=int(sys.argv[1]), log_level="critical")
else:
    asyncio.run(over_stdio())
