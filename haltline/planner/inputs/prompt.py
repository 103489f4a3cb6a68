import json
from collections.abc import Sequence
from typing import Any

from haltline.briefs.plan import Brief
from haltline.briefs.quoted import kinds_at
from haltline.protocol import redact
from haltline.protocol.config import Provider
from haltline.protocol.dialects.schema_limits import OPENAI, SchemaLimits
from haltline.protocol.dialects.table import dialect_of
from haltline.protocol.faults import Fault
from haltline.protocol.messages import Source
from haltline.protocol.reply.schema import Constraint, in_key_order
from haltline.protocol.texts import as_shown

MOST_LISTED = 500  # names of files

_AS_A_COMMIT = "Word {} as a commit message: an imperative first line of at most 60 characters, then any details."
_IN_A_COPY = (
    "You work in a private copy of a project, and nobody can answer questions. Change only the allowed files, and none "
    "if the task names none. If any other file is left changed, your work waits for a person. "
    "Keep scratch files in $TMPDIR."
)


def limits_of(provider: Provider) -> SchemaLimits:
    """A service that takes no schema is sent one only under `structured: native`, and then in OpenAI's form."""
    return dialect_of(provider).schemas or OPENAI


def constraint(brief: Brief, provider: Provider) -> Constraint:
    return Constraint(brief.schema, limits_of(provider), files=brief.contract.files, review=brief.contract.review)


def why_not_native(brief: Brief, provider: Provider) -> str | None:
    """With no reason against it, the provider constrains its output. Otherwise only the prompt has the schema."""
    if brief.keys.structured != "auto":
        return None if brief.keys.structured == "native" else "the brief says so"
    if why := why_not_enforceable(brief, provider):
        return why
    if "think" in brief.keys.unwrap:
        return "constrained output would leave no room for the reasoning block"
    return None


def why_not_enforceable(brief: Brief, provider: Provider) -> str | None:
    if brief.takes_any_text:
        return "the agent's last message is the summary"
    if brief.agent and brief.agent.command:
        return "the agent's last message is judged when it ends"
    if dialect_of(provider).schemas is None:
        return "the provider takes no JSON Schema for its output"
    if brief.has_tools and provider.api == "openai":
        return "some servers of this API make no tool call when output is constrained"
    found = constraint(brief, provider).obstacle
    return f"the provider cannot enforce {found}" if found else None


def system(brief: Brief, schema: dict[str, Any], limits: SchemaLimits | None, confines: str = "") -> str:
    """There are `limits` only if the output is constrained. `confines` tells an agent of its sandbox."""
    lines = [_IN_A_COPY, confines] if brief.agent else []
    if brief.takes_any_text:
        lines.append("End with a short message that says what you did.")
    else:
        lines += _form_of_reply(brief, schema, limits)
    if brief.keys.allowed_files:
        lines.append(_AS_A_COMMIT.format("that message" if brief.takes_any_text else "the summary"))
    return "\n\n".join(filter(None, (brief.keys.instructions, "\n".join(lines))))


def _form_of_reply(brief: Brief, schema: dict[str, Any], limits: SchemaLimits | None) -> list[str]:
    reply = "Use the tools as you need. Then reply" if brief.has_tools else "Reply"
    lines = [
        f"{reply} with one JSON object and nothing else: no code fence, and no text around it. "
        "It must fit this JSON Schema:",
        json.dumps(schema, ensure_ascii=False, separators=(",", ":")),
        '"summary" says briefly what you did.',
    ]
    if brief.contract.files:
        lines.append(
            '"files" lists your changes. An entry gives the whole "content" of a file, with nothing left out; or '
            'replaces "old", a text that occurs exactly once in the file, with "new"; or has "delete": true.'
        )
        if limits and limits.distinct_first_keys:  # a model that began with "path" could only go on with "content"
            lines.append('Start a replacement with "old", and a deletion with "delete".')
    if brief.contract.review:
        lines.append('"findings" lists what is wrong with the work under review, and "verdict" approves or rejects it.')
    lines += _how_to_quote(brief)
    lines.append('Only if you cannot do the task, give the reason in "blocked".')
    return lines


def _how_to_quote(brief: Brief) -> list[str]:
    """A number or a date has the schema's spelling, so a model must not be told to copy it word for word."""
    texts: list[str] = []
    values: list[str] = []
    for pointer in sorted(set(brief.keys.quoted)):
        kinds = kinds_at(brief, pointer)
        (values if kinds and "text" not in kinds else texts).append(f"/result{pointer}")
    lines = []
    if texts:
        lines.append(
            f"Copy the text at {', '.join(texts)} word for word from the material, as one unbroken passage each."
        )
    if values:
        lines.append(f"The values at {', '.join(values)} must be stated in the material, and not worked out from it.")
    return lines


def examples(brief: Brief, limits: SchemaLimits | None) -> list[tuple[str, str]]:
    def text(reply: Any) -> str:
        if isinstance(reply, str):
            return reply
        if brief.contract.files and reply.get("files") and not reply.get("blocked"):
            reply = {**reply, "files": [in_key_order(entry, limits) for entry in reply["files"]]}
        if limits and limits.all_required:
            reply = {**reply, "blocked": reply.get("blocked")}
        return json.dumps(reply, ensure_ascii=False)

    return [(example.task, text(example.reply)) for example in brief.keys.examples]


def quoted(tag: str, text: str, **attributes: str) -> str:
    """The tag's name is changed if the text could close it."""
    name, number = tag, 1
    while f"</{name}>" in text:
        number = number * 31 + len(text)
        name = f"{tag}-{number}"
    said = "".join(f" {key}={json.dumps(value, ensure_ascii=False)}" for key, value in attributes.items())
    body = text.removesuffix("\n")
    return f"<{name}{said}>\n{body}\n</{name}>"


def file(path: str, text: str, *, writable: bool) -> str:
    more = {} if writable else {"access": "read-only"}
    if writable and text and not text.endswith("\n"):
        more["last_newline"] = "none"
    return quoted("file", as_shown(text), path=path, **more)


def excerpt(path: str, sources: Sequence[Source], where: str, page_word: str, scans: Sequence[int]) -> str:
    texts = []
    for source in sources:
        if source.page is None:
            texts.append(f"{source.text}\n[its scanned pages are attached as pictures]" if scans else source.text)
        elif source.page in scans:
            texts.append(f"[{page_word} {source.page}, which is attached as a picture]\n{source.text}")
        else:
            texts.append(f"[{page_word} {source.page}]\n{source.text}")
    more = {"shown": where} if where else {}
    return quoted("file", "\n\n".join(texts), path=path, **more, access="read-only")


def attached_piece(path: str, where: str) -> str:
    return f"The attached {json.dumps(path, ensure_ascii=False)} holds only {where}."


def file_list(names: Sequence[str], *, writable: bool, by_agent: bool) -> str:
    lines = list(names[:MOST_LISTED])
    if len(names) > MOST_LISTED:
        how = "" if by_agent else "; use list_files for the others"
        lines.append(f"[cut: there are more than {MOST_LISTED} files{how}]")
    if by_agent:
        return quoted("file_list", "\n".join(lines), note="You may change these." if writable else "Read these.")
    if writable:
        return quoted("file_list", "\n".join(lines), note="Read a file with read_file before you change it.")
    return quoted("file_list", "\n".join(lines), access="read-only", note="Read what you need with read_file.")


def verify_for_agent(command: str) -> str:
    return f"When you have ended, this command must pass:\n{quoted('verify', command)}"


def going_on(kept: Sequence[str], set_aside: Sequence[str]) -> str:
    parts = []
    if kept:
        parts.append("An earlier run at this task has changed these files. Look at them, and go on from there.")
        parts.append(quoted("file_list", "\n".join(kept[:MOST_LISTED])))
    if set_aside:
        parts.append("An earlier run's changes to these files were not kept: they are not allowed, or out of date.")
        parts.append(quoted("file_list", "\n".join(set_aside[:MOST_LISTED])))
    return "\n".join(parts)


def task(text: str, allowed: Sequence[str], browse: Sequence[str], notes: Sequence[str]) -> str:
    lines = [*notes]
    if allowed:
        named = [f"anything in {path}" if path.endswith("/") else path for path in allowed]
        lines.append(f"Allowed files: {', '.join(named)}")
    if browse:
        lines.append(f"You may browse: {', '.join(browse)}")
    return "\n\n".join(filter(None, ("\n".join(lines), text)))


def notes(texts: Sequence[str]) -> str:
    return "\n\n".join(quoted("note_from_the_person_in_charge", text) for text in texts)


def feedback(
    reply: str | None,
    *,
    applied: bool,
    by_agent: bool,
    fault: Fault | None,
    verify: tuple[str, str] | None,
    findings: Sequence[str],
    note: str | None,
) -> str:
    """A malformed reply is kept only redacted, so a revision or a re-ask is never shown it."""
    parts = []
    if reply and by_agent:
        parts += ["You worked on this task before, and ended with this.", quoted("earlier_reply", reply)]
    elif reply:
        state = "It was applied, and the files above include it" if applied else "It was not applied"
        parts += [f"You replied to this task before. {state}.", quoted("earlier_reply", reply)]
    if fault:
        said = fault.cause if redact.MARK in fault.message else fault.message
        what = "attempt" if by_agent else "reply"
        parts.append(f"{'That' if reply else 'Your last'} {what} failed with {fault.kind}: {said}")
    if verify:
        parts.append(quoted("verify_output", verify[1], command=verify[0]))
    if findings:
        parts.append(quoted("review_findings", "\n".join(f"- {finding}" for finding in findings)))
    if note:
        parts.append(notes([note]))
    last = "Now finish the task" if by_agent else "Now give a whole new reply to the task"
    return "\n\n".join([*parts, f"{last}, with this mended."])
