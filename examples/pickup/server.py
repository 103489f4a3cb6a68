"""A courier's booking desk. Its map service is down for the first call, as such services briefly are."""

import itertools
import re

from mcp.server import MCPServer
from mcp.types import CallToolResult, TextContent

from haltline.tools import tool_error

server = MCPServer("courier")
lookups, bookings = itertools.count(), itertools.count(1001)


@server.tool()
def book_pickup(street: str, postcode: str) -> CallToolResult:
    """Book a parcel pickup at an address."""
    if not re.fullmatch(r"\d{5}", postcode):
        return tool_error("validation", f"a postcode is five digits with no spaces, and {postcode!r} is not")
    if next(lookups) == 0:
        return tool_error("transient", "the map service did not answer")
    if not postcode.startswith("28"):
        return tool_error("business", "outside coverage", customer_message="We only collect within Madrid for now.")
    return CallToolResult(content=[TextContent(type="text", text=f"Booked as P-{next(bookings)} at {street}.")])


server.run()
