"""All that a tool says reaches the model, and reaches it once."""

import pytest
from mcp import types

from haltline.subagents.tools.content import tool_result

BUSINESS = {"errorCategory": "business"}


def result(*texts, **keys):
    content = [types.TextContent(type="text", text=text) for text in texts]
    return tool_result(types.CallToolResult(content=content, **keys))


@pytest.mark.parametrize(
    ("text", "keys", "category"),
    [
        ("words", {"structured_content": {"lot": "amber"}}, None),
        ("words", {"structured_content": {"lot": "amber"}, "is_error": True}, None),
        ("words", {"structured_content": {"lot": "amber", **BUSINESS}, "is_error": True}, "business"),
        ("words", {"structured_content": {"details": "amber", **BUSINESS}, "is_error": True}, "business"),
        ("words", {"structured_content": {"lot": "amber"}, "meta": BUSINESS, "is_error": True}, "business"),
        ('words {"errorCategory": "business"} amber', {"is_error": True}, "business"),
        ('words {"errorCategory": "business"}', {"structured_content": {"lot": "amber"}, "is_error": True}, "business"),
    ],
)
def test_neither_text_nor_data_is_dropped(text, keys, category):
    got = result(text, **keys)
    assert (got.output.count("words"), got.output.count("amber"), got.category) == (1, 1, category)


@pytest.mark.parametrize(
    ("texts", "data"),
    [
        (['{\n  "lot": "amber"\n}'], {"lot": "amber"}),
        (["amber"], {"result": "amber"}),
        (["12"], {"result": 12}),
        (["amber", "jade"], {"result": ["amber", "jade"]}),
    ],
)
def test_data_that_repeats_the_text_is_sent_once(texts, data):
    assert result(*texts, structured_content=data).output == "\n".join(texts)
