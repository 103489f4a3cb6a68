"""These views show what happened to a unit, where in the reply, why, and what to do next."""

import json
import shlex
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from rich.cells import cell_len
from rich.console import Console

from haltline.protocol import excerpts, strict_json
from haltline.protocol.faults import Fault, named
from haltline.protocol.redact import visible
from haltline.protocol.results import (
    Advice,
    AgentEvidence,
    Attempt,
    CallEvidence,
    Diff,
    Dispute,
    Inspection,
    Settled,
    UnitDetail,
    call_subject,
)
from haltline.protocol.routes import who
from haltline.protocol.suggested import with_branch
from haltline.protocol.wording import many
from haltline.views.text import (
    NOT_REPORTED,
    Piece,
    command,
    cost,
    cured,
    cut,
    field,
    say,
    short,
    side_by_side,
    some,
    state,
    table,
    text,
    tokens,
)

_OUTPUT_LINES, _CALLS, _GROUPS = 25, 20, 10
_COMMANDS, _CHANGED_FILES, _CHANGED_FIELDS = 12, 6, 20
_FIELDS = 20  # of a dispute
_DIFF_STYLES = (("diff ", "bold"), ("+++", "bold"), ("---", "bold"), ("@@", "cyan"), ("+", "green"), ("-", "red"))


def unit(out: Console, found: UnitDetail, *, advice: bool = True) -> None:
    headline(out, found)
    if found.fault:
        say(out, found.fault.message, indent=2)
    if found.state == "done":
        _result(out, found)
    if found.dispute:
        out.print()
        _dispute(out, found.dispute)
    if found.attempts:
        out.print()
        for number, earlier in list(enumerate(found.attempts[:-1], 1))[-8:]:
            ending = named(earlier.fault) if earlier.fault else "no fault"
            if earlier.approval:
                ending += f" (approved by {who(earlier.approval.by, earlier.approval.route)})"
            say(out, ("Earlier    ", "bold"), (f"{_title(number, earlier)}: {ending}", "dim"))
        _attempt(out, len(found.attempts), found.attempts[-1])
    for decision in found.decisions:
        note = f": {decision.note}" if decision.note else ""
        field(out, "decided", f"{decision.choice}, by {who(decision.by, decision.route)}, {decision.at}", note)
        for change in decision.changes[:_CHANGED_FIELDS]:
            old, new = (cut(json.dumps(value, ensure_ascii=False), 240) for value in (change.old, change.new))
            field(out, "changed", f"{change.pointer or 'the result'} from ", (old, "red"), " to ", (new, "green"))
        if untold := decision.changes[_CHANGED_FIELDS:]:
            field(out, "changed", f"{many(len(untold), 'other field')}, which --json lists")
        for label, files in (("allowed", decision.allowed), ("dropped", decision.dropped)):
            if files:
                field(out, label, ", ".join(files))
    if found.diagnosis or found.cures:
        out.print()
        say(out, ("Diagnosis", "bold"))
        say(out, found.diagnosis, indent=2)
    if found.cures:
        say(out, (f"Cured before by: {cured(found.cures)}", "green"), indent=2)
    if advice:
        _advice(out, found.advice)
        _prevention(out, found.prevention)


def headline(out: Console, found: UnitDetail) -> None:
    pieces = [text((found.id, "bold")), text(state(found.state))]
    if found.fault and found.state != "running":
        pieces.append(text(named(found.fault)))
    elif found.via:
        pieces.append(text(f"via {found.via}"))
    if found.stale:
        pieces.append(text((f"stale: {found.reason}", "yellow")))
    elif found.reason:
        pieces.append(text((found.reason, "yellow")))
    if found.place:
        pieces.append(text((found.place, "dim")))
    say(out, text("  ").join(pieces))


def halted(out: Console, found: Inspection) -> None:
    groups: dict[str, tuple[Fault, list[UnitDetail]]] = {}
    for each in found.units:
        if each.fault:
            _, members = groups.setdefault(named(each.fault), (each.fault, []))
            members.append(each)
    causes = sorted(groups.values(), key=lambda group: len(group[1]), reverse=True)
    if not causes:
        say(out, "No unit is halted.")
    for number, (fault, units) in enumerate(causes[:_GROUPS]):
        if number:
            out.print()
        if len(units) == 1:
            unit(out, units[0])
        else:
            _halted_group(out, fault, units)
    if rest := causes[_GROUPS:]:
        say(out, with_branch(f"\n{many(len(rest), 'other cause')} can be seen with: haltline queue"))


def settled(out: Console, found: Settled) -> None:
    has_own_advice = len(found.units) == 1 and not found.passed
    if has_own_advice:
        unit(out, found.units[0])
    else:
        _headlines(out, found.units)
        _caveats(out, found.units)
    for note in found.notes:
        say(out, (note, "yellow"))
    commands = found.next
    if len(found.units) == 1 and found.units[0].state in ("halted", "held"):  # it still waits for the person
        commands = found.units[0].next[:2]
    if commands and not has_own_advice:
        say(out, ("Next:", "dim"))
        for line in commands:
            command(out, line)


def diff(out: Console, found: Diff) -> None:
    """Carriage returns stay as they are in a pipe, so that the patch applies."""
    if not out.is_terminal:
        out.file.write("\r\n".join(map(visible, found.diff.split("\r\n"))))
        return
    for line in found.diff.split("\n")[:-1]:
        style = next((style for start, style in _DIFF_STYLES if line.startswith(start)), "")
        out.print(text((line.removesuffix("\r"), style)), soft_wrap=True)


def _halted_group(out: Console, fault: Fault, units: list[UnitDetail]) -> None:
    first = units[0]
    ids = some([each.id for each in units], 4)
    say(out, (f"{len(units):,} units halted on {named(fault)}", "bold red"), f": {ids}. The first:\n")
    unit(out, first, advice=False)
    one = f" {shlex.quote(first.id)} "
    all_alike = f" {shlex.join(['--kind', fault.kind, '--cause', fault.cause])} "
    advice = []
    for each in first.advice:
        is_decision = each.command.split()[1] in ("experiment", "revise", "resolve")
        # Each dispute has its own right answer, so no command is offered that would settle them all unseen.
        if one in f"{each.command} " and is_decision and fault.kind != "disputed":
            words = each.text.replace("this unit and its", "these units and their").replace(" it ", " each ", 1)
            advice.append(Advice(words, f"{each.command} ".replace(one, all_alike, 1).rstrip()))
        else:
            advice.append(each)
    if fault.kind == "disputed":
        advice.insert(0, Advice("Go through them one by one", with_branch("haltline review")))
    _advice(out, advice)
    _prevention(out, first.prevention)


def _headlines(out: Console, units: Sequence[UnitDetail]) -> None:
    for each in units[:10]:
        headline(out, each)
    if rest := Counter(each.state for each in units[10:]):
        say(out, "and ", ", ".join(f"{count:,} more {word}" for word, count in rest.items()))


def _caveats(out: Console, units: Sequence[UnitDetail]) -> None:
    passed = [each for each in units if each.attempts and each.state == "done" and each.via != "human"]
    approvals = [each.attempts[-1].approval for each in passed]
    for caveat in {approval.caveat for approval in approvals if approval and approval.caveat}:
        say(out, (caveat, "yellow"))


def _title(number: int, attempt: Attempt) -> str:
    title = f"attempt {number}"
    if attempt.origin != "plan":
        title += f" ({attempt.origin})"
    if attempt.model:
        title += f", {attempt.model}"
    return title


def _dispute(out: Console, dispute: Dispute) -> None:
    """The fields that differ come first, and then those of the results' own fields that do not."""
    results = (dispute.first, dispute.second)
    names = (name for result in results if isinstance(result, dict) for name in result)
    differing = {step for pointer in dispute.pointers for step in strict_json.steps_of(pointer)[:1]}
    others = dict.fromkeys(strict_json.pointer([name]) for name in names if name not in differing)
    rows = [(pointer, "yellow") for pointer in dispute.pointers] + [(pointer, "dim") for pointer in others]
    cells = [
        [(pointer or "result", style), *((_value(strict_json.at(each, pointer)), style) for each in results)]
        for pointer, style in rows[:_FIELDS]
    ]
    marked: list[list[Piece]] = [
        ["≠" if number < len(dispute.pointers) else "", *row] for number, row in enumerate(cells)
    ]
    side_by_side(out, ["", "", f"first: {dispute.first_model}", f"second: {dispute.second_model}"], marked)
    if rest := rows[_FIELDS:]:
        say(out, (f"and {many(len(rest), 'other field')}, which --json gives", "dim"), indent=2)


def _value(value: object) -> str:
    return cut(json.dumps(value, ensure_ascii=False), 400)


def _result(out: Console, found: UnitDetail) -> None:
    field(out, "summary", short(found.summary or "", 600))
    if found.result is not None:
        field(out, "result", cut(json.dumps(found.result, ensure_ascii=False), 1200))
    for gap in found.gaps:
        field(out, "gap", (f"made without {gap}", "yellow"))


def _attempt(out: Console, number: int, attempt: Attempt) -> None:
    say(out, ("Evidence   ", "bold"), f"{_title(number, attempt)}, {_requests_sent(attempt)}")
    _approval(out, attempt)
    if attempt.fault and attempt.origin != "plan":
        field(out, "fault", (named(attempt.fault), "red"), f": {attempt.fault.message}")
    if attempt.agent:
        field(out, "agent", f"{attempt.agent.name}, {many(attempt.agent.turns, 'turn')}")
    if attempt.requests and attempt.requests[-1].batch:
        field(out, "batch", attempt.requests[-1].batch)
    if attempt.requests and not _waits_in_a_batch(attempt):
        _usage(out, attempt)
    for sign in attempt.signs:
        field(out, "sign", (f"-{sign.points:g} {sign.name}", "yellow"), f": {sign.detail}")
    if attempt.signs:
        field(out, "score", f"{attempt.confidence:g} (a heuristic, not a probability)")
    if attempt.sample and attempt.confidence is not None and (attempt.verify or not attempt.fault):
        field(out, "sample", cut(attempt.sample, 240))  # the reply was valid, and `diff` shows it better
    elif attempt.sample is not None:
        _sample(out, attempt.sample, attempt.sample_mark)
    _nearest(out, attempt)
    if attempt.agent:
        _commands(out, attempt.tool_calls)
        _agents_work(out, attempt.agent, has_failed=attempt.fault is not None)
    elif attempt.tool_calls:
        _tool_calls(out, attempt.tool_calls)
    _verify(out, attempt)
    if attempt.traceback:
        field(out, "trace", attempt.traceback.rstrip())
        field(out, "", ("This is a bug in haltline. Please report it, with this traceback.", "yellow"))


def _waits_in_a_batch(attempt: Attempt) -> bool:
    last = attempt.requests[-1]
    return last.batch is not None and last.seconds is None and attempt.fault is None


def _requests_sent(attempt: Attempt) -> str:
    requests = attempt.requests
    if not requests:
        return "no request"
    if _waits_in_a_batch(attempt):
        return f"1 request, in a batch since {requests[-1].at}"
    statuses = ", ".join(str(each.status or "no response") for each in requests[-6:])
    if len(requests) > 6:
        statuses = f"..., {statuses}"
    if any(each.status for each in requests):
        statuses = f"HTTP {statuses}"
    return f"{many(len(requests), 'request')}, {statuses}"


def _approval(out: Console, attempt: Attempt) -> None:
    approval = attempt.approval
    if not approval:
        return
    changed = "".join(f", {key} {value}" for key, value in approval.changed.items())
    reason = f": {approval.reason}" if approval.reason else ""
    field(out, "approved", f"by {who(approval.by, approval.route)}{changed}{reason}")
    if approval.caveat and not attempt.fault:
        field(out, "caveat", (approval.caveat, "yellow"))


def _usage(out: Console, attempt: Attempt) -> None:
    field(out, "finish", attempt.finish_reason or NOT_REPORTED)
    field(out, "tokens", f"{tokens(attempt.usage)} (limit {attempt.max_tokens or 0:,}); {cost(attempt.cost_usd)}")
    about = f"id {attempt.requests[-1].request_id or NOT_REPORTED}"
    unreported = [each for each in attempt.requests if each.may_be_billed and each.usage is None]
    if unreported:
        about += f"; {len(unreported)} may have been billed"
    field(out, "request", about)


def _nearest(out: Console, attempt: Attempt) -> None:
    passage = attempt.nearest
    if passage is None:
        return
    place = passage.source
    if passage.page is not None:
        place += f", page {passage.page}"
    if passage.line is not None:
        place += f", line {passage.line}"
    field(out, "nearest", passage.text)
    field(out, "", (f"in {place}", "dim"))


def _tool_calls(out: Console, calls: Sequence[CallEvidence]) -> None:
    failed = [call for call in calls if not call.ok]
    field(out, "calls", f"{len(calls)}, of which {len(failed)} failed")
    arguments_room = 28 if out.width < 120 else 48
    output_room = 2 * max(20, min(100, out.width - 70))
    rows = (
        (
            short(call.tool, 28),
            short(json.dumps(call.arguments, ensure_ascii=False), arguments_room),
            str(call.tries),
            ("ok", "green") if call.ok else (call.category or "error", "red"),
            short(_gist(call), output_room),
        )
        for call in calls[-_CALLS:]
    )
    table(out, ["tool", "arguments", "tries", "outcome", "output"], rows, right=[2])


def _commands(out: Console, calls: Sequence[CallEvidence]) -> None:
    if not calls:
        return
    failed = [call for call in calls if not call.ok and call.category not in ("under_way", "no_answer")]
    about = f"{len(calls):,}"
    if failed:
        about += f", of which {len(failed):,} failed"
    if len(calls) > _COMMANDS:
        about += f"; the last {_COMMANDS} follow, and all are in --json"
    field(out, "calls", about)
    room = max(20, min(160, out.width - 24))
    for call in calls[-_COMMANDS:]:
        if call.category == "under_way":
            outcome, style = "under way", "cyan"
        elif call.category == "no_answer":
            outcome, style = "no outcome", "yellow"
        elif call.ok:  # not every API lets an agent say that a call failed, so this claims no success
            outcome, style = "returned", "dim"
        else:
            outcome, style = "failed", "red"
        field(out, "", (f"{outcome:<12}", style), short(f"{call.tool} {call_subject(call.arguments)}", room))
        if outcome == "failed" and call.output.strip():
            field(out, "", (f"{'':<12}{short(excerpts.error_line(call.output), room)}", "dim"))


def _agents_work(out: Console, agent: AgentEvidence, *, has_failed: bool) -> None:
    if agent.changed:
        field(out, "change", f"{many(len(agent.changed), 'file')}: {some(agent.changed, _CHANGED_FILES)}")
    else:
        field(out, "change", ("none", "dim"))
    if agent.last_words and not agent.changed:  # They may be a question, so no line of them is cut.
        field(out, "said", agent.last_words)
    elif agent.output and agent.output.strip():
        field(out, "printed", _excerpt(agent.output, _OUTPUT_LINES if has_failed else 3, longest=300))


def _excerpt(output: str, most: int, longest: int | None = None) -> str:
    lines = excerpts.in_lines(output.replace("\\x0d\n", "\n"), most)
    return "\n".join(cut(line, longest) if longest else line for line in lines)


def _verify(out: Console, attempt: Attempt) -> None:
    verify = attempt.verify
    if not verify:
        return
    passed = verify.exit_code == 0
    ending = "timed out" if verify.exit_code is None else f"exit {verify.exit_code}"
    field(out, "verify", verify.command, (f"  ({ending})", "green" if passed else "red"))
    if not passed and verify.output.strip():
        field(out, "output", _excerpt(verify.output, _OUTPUT_LINES))


def _gist(call: CallEvidence) -> str:
    if call.category:
        with suppress(ValueError, LookupError, TypeError):
            return str(json.loads(call.output)["description"])
    return call.output


def _sample(out: Console, sample: str, mark: int | None) -> None:
    if not sample:
        field(out, "sample", ("(no text)", "dim"))
        return
    if mark is None:
        field(out, "sample", sample)
        return
    room = min(100, out.width - 20)
    before, after = (part.replace("\n", "\\n").replace("\t", " ") for part in (sample[:mark], sample[mark:]))
    if len(sample) <= room and "\n" not in sample:
        _point_between(out, "sample", before, after)
    else:
        field(out, "sample", sample)
        before = before[-room * 2 // 3 :]
        _point_between(out, "where", before, after[: room - len(before)])


def _point_between(out: Console, label: str, before: str, after: str) -> None:
    out.print(text((f"  {label:<9}", "dim"), before, (after[:1], "bold red"), after[1:]), soft_wrap=True)
    out.print(text(" " * (11 + cell_len(before)), ("^ here" if after else "^ it ends", "red")), soft_wrap=True)


def _advice(out: Console, advice: Sequence[Advice]) -> None:
    if advice:
        out.print()
        say(out, ("Next", "bold"))
    for number, each in enumerate(advice):
        words = each.text
        if number > 0:
            words = f"Or {words[0].lower()}{words[1:]}"
        say(out, f"{words}:", indent=2)
        for line in each.lines:
            out.print(text("      ", line), soft_wrap=True)
        command(out, each.command, 4)


def _prevention(out: Console, settings: Sequence[str]) -> None:
    if settings:
        out.print()
        say(out, ("To keep a run going", "bold"))
    for setting in settings:
        say(out, setting, indent=2)
