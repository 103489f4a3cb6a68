"""What happened to a unit, where in the reply, why, and what to do next."""

import json
import shlex
from collections.abc import Sequence
from contextlib import suppress

from rich.cells import cell_len
from rich.console import Console

from haltline.protocol.faults import named
from haltline.protocol.redact import visible
from haltline.protocol.results import Advice, Attempt, CallEvidence, Diff, Inspection, Settled, UnitDetail
from haltline.protocol.wording import many
from haltline.views.text import (
    NOT_REPORTED,
    command,
    cured,
    field,
    money,
    say,
    short,
    some,
    state,
    table,
    text,
    tokens,
)

_VERIFY_LINES, _CALLS, _GROUPS = 25, 20, 10
_DIFF_STYLES = (("diff ", "bold"), ("+++", "bold"), ("---", "bold"), ("@@", "cyan"), ("+", "green"), ("-", "red"))


def unit(out: Console, found: UnitDetail, *, advice: bool = True) -> None:
    headline(out, found)
    if found.fault:
        say(out, found.fault.message, indent=2)
    if found.state == "done":
        _result(out, found)
    if found.attempts:
        out.print()
        for number, earlier in list(enumerate(found.attempts[:-1], 1))[-8:]:
            ending = named(earlier.fault) if earlier.fault else "no fault"
            say(out, ("Earlier    ", "bold"), (f"{_title(number, earlier)}: {ending}", "dim"))
        _attempt(out, len(found.attempts), found.attempts[-1])
    for decision in found.decisions:
        field(
            out,
            "decided",
            f"{decision.choice}, by {decision.by} at {decision.at}",
            f": {decision.note}" * bool(decision.note),
        )
    if found.diagnosis or found.cures:
        out.print()
        say(out, ("Diagnosis", "bold"))
        say(out, found.diagnosis, indent=2)
    if found.cures:
        say(out, (f"Cured before by: {cured(found.cures)}", "green"), indent=2)
    if advice:
        _advice(out, found.advice)


def headline(out: Console, found: UnitDetail) -> None:
    about = named(found.fault) if found.fault else f"via {found.via}" if found.via else ""
    reason = f"stale: {found.reason}" if found.stale else found.reason or ""
    pieces = [
        text(piece)
        for piece in ((found.id, "bold"), state(found.state), about, (reason, "yellow"), (found.place, "dim"))
    ]
    say(out, text("  ").join(piece for piece in pieces if piece.plain))


def halted(out: Console, found: Inspection) -> None:
    groups: dict[tuple[str, str], list[UnitDetail]] = {}
    for each in found.units:
        if each.fault:
            groups.setdefault((each.fault.kind, each.fault.cause), []).append(each)
    if not groups:
        say(out, "No unit is halted.")
    largest = sorted(groups.items(), key=lambda group: -len(group[1]))
    for number, ((kind, cause), (first, *others)) in enumerate(largest[:_GROUPS]):
        if number:
            out.print()
        if others:
            ids = some([each.id for each in (first, *others)], 4)
            say(out, (f"{len(others) + 1:,} units halted on {kind} ({cause})", "bold red"), f": {ids}. The first:\n")
        unit(out, first, advice=not others)
        if others:
            alike = shlex.join(["--kind", kind, "--cause", cause])
            _advice(
                out,
                [
                    Advice(a.text, a.command.replace(f" {shlex.quote(first.id)} ", f" {alike} ", 1))
                    for a in first.advice
                ],
            )
    if rest := largest[_GROUPS:]:
        say(out, f"\n{many(len(rest), 'other cause')} can be seen with: haltline queue")


def settled(out: Console, found: Settled) -> None:
    if len(found.units) == 1 and not found.passed:
        unit(out, found.units[0])
    else:
        for each in found.units[:10]:
            headline(out, each)
        if rest := found.units[10:]:
            states = [each.state for each in rest]
            say(out, "and ", ", ".join(f"{states.count(word):,} more {word}" for word in dict.fromkeys(states)))
        last = [each.attempts[-1] for each in found.units if each.attempts and each.state == "done"]
        for caveat in {each.approval.caveat for each in last if each.approval and each.approval.caveat}:
            say(out, (caveat, "yellow"))
        waits = any(each.state in ("halted", "held") for each in found.units)
        say(out, ("Next:", "dim"))
        for line in (
            found.units[0].next[:2]
            if waits and len(found.units) == 1
            else ["haltline review" if waits else "haltline resume"]
        ):
            command(out, line)
    for note in found.notes:
        say(out, (note, "yellow"))


def diff(out: Console, found: Diff) -> None:
    """In a pipe, carriage returns stay as they are, so that the patch applies."""
    if not out.is_terminal:
        out.file.write("\r\n".join(map(visible, found.diff.split("\r\n"))))
        return
    for line in found.diff.split("\n")[:-1]:
        style = next((style for start, style in _DIFF_STYLES if line.startswith(start)), "")
        out.print(text((line.removesuffix("\r"), style)), soft_wrap=True)


def _title(number: int, attempt: Attempt) -> str:
    origin = "" if attempt.origin == "plan" else f" ({attempt.origin})"
    return f"attempt {number}{origin}" + (f", {attempt.model}" if attempt.model else "")


def _result(out: Console, found: UnitDetail) -> None:
    field(out, "summary", short(found.summary or "", 600))
    if found.result is not None:
        field(out, "result", short(json.dumps(found.result, ensure_ascii=False), 1200))
    for gap in found.gaps:
        field(out, "gap", (f"made without {gap}", "yellow"))


def _attempt(out: Console, number: int, attempt: Attempt) -> None:
    requests = attempt.requests
    statuses = ", ".join(str(each.status or "no response") for each in requests[-6:])
    sent = f", {many(len(requests), 'request')}, {'HTTP ' * any(each.status for each in requests)}{statuses}"
    say(out, ("Evidence   ", "bold"), _title(number, attempt), sent if requests else ", no request")
    if approval := attempt.approval:
        changed = "".join(f", {key} {value}" for key, value in approval.changed.items())
        field(out, "approved", f"by {approval.by}{changed}", f": {approval.reason}" * bool(approval.reason))
        if approval.caveat and not attempt.fault:
            field(out, "caveat", (approval.caveat, "yellow"))
    if attempt.fault and attempt.origin != "plan":
        field(out, "fault", (named(attempt.fault), "red"), f": {attempt.fault.message}")
    if requests:
        cost = "cost not known" if attempt.cost_usd is None else money(attempt.cost_usd)
        field(out, "finish", attempt.finish_reason or NOT_REPORTED)
        field(out, "tokens", f"{tokens(attempt.usage)} (limit {attempt.max_tokens or 0:,}); {cost}")
        billed = sum(each.may_be_billed and each.usage is None for each in requests)
        field(
            out,
            "request",
            f"id {requests[-1].request_id or NOT_REPORTED}",
            f"; {billed} may have been billed" * bool(billed),
        )
    for sign in attempt.signs:
        field(out, "sign", (f"-{sign.points:g} {sign.name}", "yellow"), f": {sign.detail}")
    if attempt.signs:
        field(out, "score", f"{attempt.confidence:g} (a heuristic, not a probability)")
    if attempt.sample and attempt.confidence is not None and (attempt.verify or not attempt.fault):
        field(out, "sample", short(attempt.sample, 240))  # the reply was valid, and `diff` shows it better
    elif attempt.sample is not None:
        _sample(out, attempt.sample, attempt.sample_mark)
    if attempt.tool_calls:
        field(
            out,
            "calls",
            f"{len(attempt.tool_calls)}, of which {sum(not call.ok for call in attempt.tool_calls)} failed",
        )
        room = max(20, min(100, out.width - 70))
        rows = (
            (
                short(call.tool, 28),
                short(json.dumps(call.arguments, ensure_ascii=False), 28 if out.width < 120 else 48),
                str(call.tries),
                ("ok", "green") if call.ok else (call.category or "error", "red"),
                short(_gist(call), 2 * room),
            )
            for call in attempt.tool_calls[-_CALLS:]
        )
        table(out, ["tool", "arguments", "tries", "outcome", "output"], rows, right=[2])
    if verify := attempt.verify:
        ending = "timed out" if verify.exit_code is None else f"exit {verify.exit_code}"
        field(out, "verify", verify.command, (f"  ({ending})", "green" if verify.exit_code == 0 else "red"))
        lines = verify.output.replace("\\x0d\n", "\n").rstrip().splitlines()
        if lines and verify.exit_code != 0:
            more = [f"... {len(lines) - _VERIFY_LINES} earlier lines, in --json ..."] * (len(lines) > _VERIFY_LINES)
            field(out, "output", "\n".join(more + lines[-_VERIFY_LINES:]))


def _gist(call: CallEvidence) -> str:
    with suppress(ValueError, LookupError, TypeError):
        return str(json.loads(call.output)["description"]) if call.category else call.output
    return call.output


def _sample(out: Console, sample: str, mark: int | None) -> None:
    if not sample:
        return field(out, "sample", ("(no text)", "dim"))
    room = min(100, out.width - 20)
    if mark is None or len(sample) > room or "\n" in sample:
        field(out, "sample", sample)
    if mark is not None:
        label = "sample" if len(sample) <= room and "\n" not in sample else "where"
        before, after = (part.replace("\n", "\\n").replace("\t", " ") for part in (sample[:mark], sample[mark:]))
        if label == "where":
            before = before[-room * 2 // 3 :]
            after = after[: room - len(before)]
        out.print(text((f"  {label:<9}", "dim"), before, (after[:1], "bold red"), after[1:]), soft_wrap=True)
        out.print(text(" " * (11 + cell_len(before)), ("^ here" if after else "^ it ends", "red")), soft_wrap=True)
    return None


def _advice(out: Console, advice: Sequence[Advice]) -> None:
    if advice:
        out.print()
        say(out, ("Next", "bold"))
    for number, each in enumerate(advice):
        say(out, f"Or {each.text[0].lower()}{each.text[1:]}:" if number else f"{each.text}:", indent=2)
        command(out, each.command, 4)
