"""An MCP server's answer may hold texts, structured content, PDFs and images."""

import base64
import re
from typing import Any

from mcp import types
from msgspec import structs

from haltline.protocol.digest import digest
from haltline.protocol.limits import MB
from haltline.protocol.messages import Media, ToolResult
from haltline.subagents.tools import results

_FILES, _FILE_BYTES = 20, 16 * MB  # of one result, in all
_ENDINGS = {"application/pdf": "pdf", "image/png": "png", "image/gif": "gif", "image/webp": "webp"}
_ENDINGS |= {"image/jpeg": "jpg", "image/jpg": "jpg"}


def tool_result(answer: types.CallToolResult) -> ToolResult:
    """The result's files are not measured yet. The gate does that."""
    texts: list[str] = []
    media: list[Media] = []
    for block in answer.content:
        inner = getattr(block, "resource", block)
        if isinstance(text := getattr(inner, "text", None), str):
            texts.append(text)
            continue
        file = _file(inner)
        if file is None:
            texts.append(_left_out(block, "only text, PDFs and images are passed on"))
        elif answer.is_error:  # Claude takes only text in the result of a failed call
            texts.append(_left_out(block, "a failed call passes on only text"))
        elif len(media) >= _FILES or sum(len(each.data) for each in (*media, file)) > _FILE_BYTES:
            texts.append(_left_out(block, f"a result may have {_FILES} files, of {_FILE_BYTES // MB} MB in all"))
        else:
            texts.append(f"[the file {file.name}, {file.media_type}]")
            media.append(file)
    if answer.is_error:
        return results.failure(texts, answer.structured_content, answer.meta)
    return structs.replace(results.success(results.with_data(texts, answer.structured_content)), media=tuple(media))


def _file(inner: Any) -> Media | None:
    media_type = (getattr(inner, "mime_type", None) or "").partition(";")[0].strip().lower()
    encoded = getattr(inner, "blob", None) or getattr(inner, "data", None)
    if media_type not in _ENDINGS or not encoded:
        return None
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        return None
    ending = _ENDINGS[media_type]
    if named := re.search(rf"[/:]([\w.%-]{{1,80}}\.{ending})$", str(getattr(inner, "uri", "")), re.IGNORECASE):
        return Media(named[1], media_type, data)
    return Media(f"{digest(data)[:8]}.{ending}", media_type, data)


def _left_out(block: Any, reason: str) -> str:
    inner = getattr(block, "resource", block)
    parts = [getattr(inner, name, None) for name in ("mime_type", "uri", "name", "description")]
    about = ", ".join(str(part) for part in parts if part)
    return f"[left out: {block.type} content ({about}); {reason}]"
