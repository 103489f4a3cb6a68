"""`haltline review` shows each cause in the queue with its evidence, and one key settles it."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import typer
from rich.console import Console

from haltline import api
from haltline.protocol.errors import HaltlineError, PlanError, Refused
from haltline.protocol.ids import UnitId
from haltline.protocol.redact import visible
from haltline.protocol.results import Action, Diff, Settled, Status, Suggestion, TicketGroup, UnitDetail, Verdict
from haltline.protocol.sheets import ShownResult
from haltline.protocol.suggested import with_branch
from haltline.protocol.texts import text_of
from haltline.protocol.wording import many
from haltline.views import evidence, measures, plans, prompts, sheets
from haltline.views.live import Progress
from haltline.views.text import Piece, command, console, say, some, state

_DIFF_LINES = 40
_ENTER = "enter"
_LINE_AWARE = ("vi", "vim", "nvim", "nano", "emacs", "micro", "kak")


@dataclass
class _Case:
    units: list[str]
    first: UnitDetail
    diff: Diff | None
    suggestions: list[Suggestion]
    result: ShownResult | None  # of the first unit, if it can be corrected here

    @property
    def is_group(self) -> bool:
        return len(self.units) > 1

    @property
    def default(self) -> Suggestion | None:
        return next((each for each in self.suggestions if each.is_for_group), None)

    def suggested(self, *actions: Action) -> list[Suggestion]:
        return [each for each in self.suggestions if each.action in actions]


def review(plan: str | None, commit: bool) -> bool:
    """The answer is False if a file that was to be committed is not."""
    _require_terminal()
    out = console()
    left: set[str] = set()
    singly: set[str] = set()
    uncommitted: list[str] = []
    while group := _next(plan, left):
        units = [unit for unit in group.units if unit not in left]
        # A held reply, or an answer of a dispute, is taken only after it was seen.
        if units[0] in singly or group.kind in ("held", "disputed"):
            units = units[:1]
        case = _show(out, plan, group, units)
        while (key := _choose(out, case)) == "d" and case.diff:
            evidence.diff(out, case.diff)
        if key == "q":
            break
        if key == "l":
            left |= set(units)
        elif key == "o":
            singly |= set(units)
        else:
            for outcome in _act(out, key, case, {"plan": plan, "commit": commit}):
                uncommitted += outcome.uncommitted
                for note in outcome.notes:
                    say(out, (with_branch(note), "yellow"))
    remaining = len(api.queue(plan).tickets)
    say(out, f"\n{many(remaining, 'ticket')} still open." if remaining else "\nThe queue is empty.")
    for suggestion in api.suggestions(None, plan):
        if suggestion.action in ("resume", "resend", "run"):
            command(out, suggestion.command)
    return not uncommitted


def audit(size: int, brief: str | None, plan: str | None, commit: bool) -> bool:
    """Each row of a sample is shown, to be accepted or corrected. The answer is as for `review`."""
    _require_terminal()
    out, tickets = console(), api.sample(size, brief=brief, plan=plan)
    uncommitted: list[str] = []
    for number, ticket in enumerate(tickets, 1):
        if (shown := api.shown_result(ticket.unit, plan)) is None:
            continue
        out.print()
        out.rule(style="dim")
        say(out, (ticket.unit, "bold"), (f"  {number:,} of {len(tickets):,}, drawn at random\n", "dim"))
        sheets.result(out, shown)
        fields: dict[str, str] = {}
        while (key := _ask(out, {"a": "accept", "v": "correct a value", "l": "leave", "q": "quit"})) in "av":
            if key == "v" and not (fields := _corrections(out, shown)):
                continue
            choice: Any = "done" if key == "v" else "accept"
            verdict = Verdict(ticket.unit, choice, ticket.version, fields=fields if key == "v" else None, audit=True)
            with _showing_errors(out), Progress() as progress:
                settled = api.settle([verdict], plan=plan, commit=commit, on_event=progress)
                uncommitted += settled.uncommitted
                if settled.refused:
                    raise Refused(settled.refused[0].message)
                break
        if key == "q":
            break
    if found := api.audits(plan):
        out.print()
        measures.audits(out, found)
    return not uncommitted


def _require_terminal() -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Refused(
            "review needs a terminal, or else --output FILE for a sheet. "
            "In a script, use queue --json with resolve, revise or experiment"
        )


def _next(plan: str | None, left: set[str]) -> TicketGroup | None:
    return next((group for group in api.queue(plan).groups if not left.issuperset(group.units)), None)


def _show(out: Console, plan: str | None, group: TicketGroup, units: list[str]) -> _Case:
    first = api.inspect(units[0], plan=plan)
    try:
        diff = api.diff(first.id, plan=plan)
    except Refused:
        diff = None
    out.print()
    out.rule(style="dim")
    about = f"  {many(len(units), 'unit')}: {some(units)}. The first:" if len(units) > 1 else ""
    say(out, state(group.priority), (f"  {group.kind} ({group.cause})", "bold"), about, "\n")
    result = api.shown_result(first.id, plan)
    if first.state == "held" and (result or (diff and diff.diff)):
        evidence.headline(out, first)
    else:
        evidence.unit(out, first, advice=False)
    if result:
        out.print()
        sheets.result(out, result, with_fields=first.proposed is not None and not first.dispute)
    if diff and diff.diff and not diff.applied and (first.state == "held" or diff.diff.count("\n") <= _DIFF_LINES):
        out.print()
        evidence.diff(out, diff)
    return _Case(units, first, diff, api.suggestions(first.id, plan), result)


def _choose(out: Console, case: _Case) -> str:
    if case.default:
        say(out, "\nSuggested: ", case.default.text, ".")
    return _ask(out, _keys_offered(case))


def _ask(out: Console, keys: dict[str, str]) -> str:
    menu: list[Piece] = [piece for key, word in keys.items() for piece in ((key, "bold cyan"), f"\xa0{word}  ")]
    say(out, "\n", *menu)
    while (key := _read_key()) not in keys:
        if not key:  # the terminal is gone
            return "q"
    say(out, (f"> {keys[key]}", "dim"))
    return key


def _read_key() -> str:
    key = typer.getchar().lower()
    return _ENTER if key in ("\r", "\n") else key


def _keys_offered(case: _Case) -> dict[str, str]:
    is_halted = case.first.state == "halted"
    needs_no_edit = any(not each.after_edit for each in case.suggested("resume", "resend"))
    choices = [
        (_ENTER, "as suggested", case.default),
        ("a", "accept", case.suggested("accept") and not case.first.dispute),
        ("1", "first answer", case.first.dispute),
        ("2", "second answer", case.first.dispute),
        ("v", "correct a value" if case.first.proposed is not None else "give the values", case.result),
        ("w", "with the strays", case.suggested("allow")),
        ("n", "no strays", case.suggested("drop")),
        ("f", "file by file", any(len(each.allow) > 1 for each in case.suggested("allow"))),
        ("r", "revise", case.suggested("revise")),
        ("c", "continue", case.suggested("continue")),
        ("g", "go again", is_halted and needs_no_edit),
        ("x", "experiment", is_halted and any(attempt.model for attempt in case.first.attempts)),
        ("e", "edit brief", True),
        ("d", "diff", case.diff and case.diff.diff),
        ("s", "skip", True),
        ("o", "one by one", case.is_group),
        ("l", "leave", True),
        ("q", "quit", True),
    ]
    return {key: word for key, word, is_offered in choices if is_offered}


def _act(out: Console, key: str, case: _Case, where: dict[str, Any]) -> Sequence[Settled | Status]:
    """The key approves one unit. For several, the count and the cost are confirmed."""
    units: Any = case.units if case.is_group else case.units[0]
    with _showing_errors(out):
        if key == "v" and case.result:
            return _give(case, {"fields": fields}, where) if (fields := _corrections(out, case.result)) else []
        if key == "2" and case.first.dispute:
            return _give(case, {"result": case.first.dispute.second}, where)
        with Progress() as progress:
            keys = {**where, "on_event": progress, "confirm": prompts.confirmer(yes=not case.is_group)}
            if key == _ENTER and case.default:
                return _follow(case, case.default, keys)
            if key == "e":
                _edit(case.first.place)
            elif key == "g":
                return _resume(case.units, keys, resend=bool(case.suggested("resend")), asks=case.is_group)
            elif key in ("w", "n", "f"):
                return _settle_strays(case, key, keys)
            elif key == "r":
                return _revise(case, units, keys)
            elif key == "x":
                return _experiment(case, units, keys)
            else:
                choice: Any = {"a": "accept", "1": "accept", "s": "skip", "c": "continue"}[key]
                return [api.resolve(units, choice, seen=None if case.is_group else case.first.version, **keys)]
    return []


@contextmanager
def _showing_errors(out: Console) -> Iterator[None]:
    try:
        yield
    except PlanError as error:
        plans.problems(out, error.problems)
    except HaltlineError as error:
        say(out, ("error: ", "bold red"), with_branch(str(error)))


def _corrections(out: Console, shown: ShownResult) -> dict[str, str]:
    """The answer has what was typed for each field, by its pointer. It is empty if the person gives up."""
    typed: dict[str, str] = {}
    known = {str(number): each for number, each in enumerate(shown.fields, 1)}
    known |= {each.name: each for each in shown.fields}
    has_one_value = len(shown.fields) == 1 and not isinstance(shown.fields[0].value, list | dict)
    if not has_one_value:
        sheets.fields(out, shown)
    while name := "1" if has_one_value else prompts.line("Which field? Its number or name, or Enter when done: "):
        field = known.get(name)
        if field and field.choices:
            say(out, (f"One of: {', '.join(map(text_of, field.choices))}", "dim"))
        if (value := prompts.line(f"{visible(field.name if field else name)}: ")) is None:
            return {}
        if value:  # An empty text is typed as "".
            typed[field.pointer if field else name] = "" if value == '""' else value
        if has_one_value:
            break
    return {} if name is None else typed


def _give(case: _Case, given: dict[str, Any], where: dict[str, Any]) -> list[Settled]:
    """Only the first unit's result was shown, so only it is settled."""
    with Progress() as progress:
        return [api.resolve(case.first.id, "done", seen=case.first.version, on_event=progress, **given, **where)]


def _follow(case: _Case, suggestion: Suggestion, keys: dict[str, Any]) -> Sequence[Settled | Status]:
    """The suggestion is for the first unit's brief. Enter is easily pressed, so even one unit is confirmed."""
    brief = UnitId.parse(case.first.id).brief
    units = [unit for unit in case.units if UnitId.parse(unit).brief == brief]
    keys["confirm"] = prompts.confirmer(yes=False)
    if suggestion.action == "experiment":
        change: dict[str, Any] = {"model": suggestion.model, "max_tokens": suggestion.max_tokens}
        return [api.experiment(units, reason=suggestion.reason or "", **change, **keys)]
    if suggestion.action == "revise":
        return [api.revise(units, **keys)]
    if suggestion.action == "accept":
        return [api.resolve(units, "accept", **keys)]
    return _resume(units, keys, resend=suggestion.action == "resend", asks=True)


def _resume(units: list[str], keys: dict[str, Any], *, resend: bool, asks: bool) -> list[Status]:
    for sentence in api.limits_of_agents(units, keys["plan"], resend=resend) if asks else ():
        say(console(), sentence)
    warning = ", perhaps paying twice" if resend else ""
    if asks and not prompts.agrees(f"Send {many(len(units), 'unit')} again{warning}? [y/N] "):
        return []
    return [api.advance(only=units, redo_stale=False, resend=resend, **keys).status]


def _settle_strays(case: _Case, key: str, keys: dict[str, Any]) -> list[Settled]:
    """Only the first unit's files were shown, so only it is settled."""
    (chosen,) = case.suggested("drop" if key == "n" else "allow")
    allow = [path for path in chosen.allow if key != "f" or prompts.agrees(f"Allow {path!r}? [y/N] ")]
    drop = [*chosen.drop, *(path for path in chosen.allow if path not in allow)]
    return [api.resolve(case.first.id, "accept", allow=allow, drop=drop, seen=case.first.version, **keys)]


def _revise(case: _Case, units: Any, keys: dict[str, Any]) -> list[Settled]:
    if (note := prompts.line("A note for the model (Enter for none): ")) is None:
        return []
    judged = [each.unit for each in case.suggested("revise")]
    if case.first.id in judged:
        return [api.revise(units, note=note or None, **keys)]
    keys["confirm"] = prompts.confirmer(yes=False)
    revised = []
    for work in judged:  # a reviewer or a check is not itself revised
        try:
            revised.append(api.revise(work, note=note or None, **keys))
        except Refused as error:
            say(console(), str(error))
    return revised


def _experiment(case: _Case, units: Any, keys: dict[str, Any]) -> list[Settled]:
    default = next((str(each.max_tokens or each.model or "") for each in case.suggested("experiment")), "")
    change = prompts.line(f"Change what? A number is max_tokens, a name is a model [{default or 'nothing'}]: ")
    if change is None or (reason := prompts.line("Reason: ")) is None:
        return []
    change = (change or default).removeprefix("nothing")
    if change.isdecimal():
        return [api.experiment(units, reason=reason, max_tokens=int(change), **keys)]
    return [api.experiment(units, reason=reason, model=change or None, **keys)]


def _edit(place: str) -> None:
    file, _, line = place.rpartition(":")
    try:
        editor = shlex.split(os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi")
        at = [f"+{line}"] if editor[0].rpartition("/")[2] in _LINE_AWARE else []
        subprocess.run([*editor, *at, f"./{file}"], check=False)
    except (OSError, ValueError, IndexError) as error:
        raise Refused(f"cannot start the editor ({error}). Set EDITOR") from None
