"""The judge decides whether a text is a whole, valid reply."""

import json
import re
from functools import lru_cache
from typing import Any

import msgspec

from haltline.protocol import strict_json
from haltline.protocol.faults import Faulted
from haltline.protocol.messages import Contract
from haltline.protocol.reply.schemas.walk import closed_object
from haltline.protocol.reply.violations import Steps, violation


class FileEdit(msgspec.Struct, frozen=True, omit_defaults=True):
    path: str
    content: str | None = None
    old: str | None = None
    new: str | None = None
    delete: bool = False


class Reply(msgspec.Struct, frozen=True, omit_defaults=True):
    summary: str
    files: list[FileEdit] | None = None
    result: Any = None
    blocked: str | None = None
    verdict: str | None = None
    findings: list[str] | None = None


_FENCE_LINE = re.compile(r"(`{3,}+|~{3,}+)[\w-]*+[ \t]*+\r?\n")
_THINK = re.compile(r"\s*+<(think|thinking|reasoning)>")


def judge(text: str, contract: Contract) -> str:
    """A valid reply gives its JSON text, without any wrapper that the brief allows. Any other raises Faulted."""
    start, end = _unwrapped(text, contract.unwrap)
    body = text[start:end]
    try:
        value = strict_json.parse(body)
    except strict_json.NotJson as error:
        cause, message = _why_not_json(body, error)
        offset = None if error.offset is None else start + error.offset
        raise Faulted("invalid_json", cause, message, offset) from None
    if blocked := _as_blocked(value):
        return blocked
    if found := _contract_violation(value, contract):
        steps, keyword, message = found
        place = strict_json.pointer(steps) or "the reply"
        raise Faulted("invalid_schema", keyword, f"{place}: {message}", start + strict_json.locate(body, steps))
    return body


def require_fit(schema: str, result: Any) -> None:
    """This judges a result that is on record, and so has no place in a reply's text."""
    if found := violation(schema, result):
        steps, keyword, message = found
        raise Faulted("invalid_schema", keyword, f"{strict_json.pointer(['result', *steps])}: {message}")


def _as_blocked(value: Any) -> str | None:
    """A reply that says why it is blocked need not fit the contract. Only its summary and its reason are kept."""
    if not isinstance(value, dict):
        return None
    reason = value.get("blocked")
    if not isinstance(reason, str) or not reason.strip():
        return None
    summary = value.get("summary")
    return json.dumps({"summary": summary if isinstance(summary, str) else "", "blocked": reason})


def _contract_violation(value: Any, contract: Contract) -> tuple[Steps, str, str] | None:
    found = violation(_envelope(contract.files, contract.review, contract.schema is not None), value)
    if found or contract.schema is None:
        return found
    if found := violation(contract.schema, value["result"]):
        steps, keyword, message = found
        return ["result", *steps], keyword, message
    return None


@lru_cache
def _envelope(files: bool, review: bool, result: bool) -> str:
    text = {"type": "string"}

    def shape(**keys: Any) -> dict[str, Any]:
        return closed_object({"path": text, **keys})

    edit = {"if": {"required": ["delete"]}, "then": shape(delete={"const": True}), "else": shape(old=text, new=text)}
    is_whole = {"not": {"anyOf": [{"required": [key]} for key in ("old", "new", "delete")]}}
    entry = {"type": "object", "if": is_whole, "then": shape(content=text), "else": edit}
    keys: dict[str, Any] = {
        "summary": text,
        "files": {"type": "array" if files else ["array", "null"], "items": entry},
        "result": True,
        "blocked": {"type": ["string", "null"]},
    }
    required = ["summary"]
    if files:
        required.append("files")
    if result:
        required.append("result")
    if review:
        keys |= {"verdict": {"enum": ["approve", "reject"]}, "findings": {"type": "array", "items": text}}
        required += ["verdict", "findings"]
    return json.dumps(closed_object(keys, required))


def _unwrapped(text: str, unwrap: tuple[str, ...]) -> tuple[int, int]:
    start, end = 0, len(text)
    if "think" in unwrap and (opening := _THINK.match(text)):
        closing = f"</{opening[1]}>"
        if closing in text:
            start = text.index(closing) + len(closing)
    if "fence" in unwrap:
        first = end - len(text[start:].lstrip())
        last = len(text.rstrip())
        fence = _FENCE_LINE.match(text, first)
        if fence and text.endswith(fence[1], fence.end(), last):
            return fence.end(), last - len(fence[1])
    return start, end


def _why_not_json(text: str, error: strict_json.NotJson) -> tuple[str, str]:
    bare = text.strip()
    if not bare:
        return "empty", "the reply has no text"
    if bare.startswith(("```", "~~~")):
        return "fenced", "the reply starts with a code fence"
    if _THINK.match(bare):
        return "thinking", "the reply starts with a reasoning block"
    if not bare.startswith(("{", "[")):
        return "prose", "the reply starts with text that is not JSON"
    if error.reason.startswith("trailing characters"):
        return "prose", "text follows the JSON"
    if error.reason.startswith("EOF"):
        return "unfinished", f"the JSON stops early ({error.reason})"
    if "duplicate key" in error.reason:
        return "duplicate_key", error.reason
    return "syntax", error.reason
