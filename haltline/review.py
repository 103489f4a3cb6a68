"""`haltline review` shows each cause in the queue with its evidence, and one key settles it."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import typer
from msgspec.structs import replace
from rich.console import Console

from haltline import api
from haltline.choosing import Chosen, carry_out, others_of
from haltline.protocol.choices import ACCEPT, CORRECT, FILE_BY_FILE, SUGGESTED, Choice, offered
from haltline.protocol.errors import HaltlineError, PlanError, Refused
from haltline.protocol.redact import visible
from haltline.protocol.results import Diff, TicketGroup, UnitDetail
from haltline.protocol.sheets import ShownResult
from haltline.protocol.suggested import with_branch
from haltline.protocol.texts import text_of
from haltline.protocol.wording import many
from haltline.views import evidence, measures, plans, prompts, sheets
from haltline.views.live import Progress
from haltline.views.text import Piece, command, console, say, some, state

_DIFF_LINES = 40
_ENTER = "Enter"
_LINE_AWARE = ("vi", "vim", "nvim", "nano", "emacs", "micro", "kak")


@dataclass
class _Case:
    units: dict[str, str]  # with their versions
    first: UnitDetail
    diff: Diff | None
    choices: dict[str, Choice]  # by key
    result: ShownResult | None  # of the first unit, if it can be corrected here


def review(plan: str | None, commit: bool) -> bool:
    """The answer is False if a file that was to be committed is not."""
    _require_terminal()
    out = console()
    left: set[str] = set()
    singly: set[str] = set()
    uncommitted: list[str] = []
    while group := _next(plan, left):
        units = [unit for unit in group.units if unit not in left]
        case = _show(out, plan, group, units[:1] if units[0] in singly else units)
        while (key := _choose(out, case)) == "d" and case.diff:
            evidence.diff(out, case.diff)
        if key == "q":
            break
        if key == "l":
            left |= set(case.units)
        elif key == "o":
            singly |= set(case.units)
        else:
            with _showing_errors(out):
                if key == "e":
                    _edit(case.first.place)
                elif chosen := _filled_in(out, case.choices[key], case, plan):
                    # A key approves one unit that was shown. Enter is too easily pressed for that.
                    asks = key == _ENTER or list(chosen.seen) != [case.first.id]
                    uncommitted += _carry_out(out, chosen, plan, commit, asks=asks)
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
            choice, correction = (CORRECT, {"fields": fields}) if key == "v" else (ACCEPT, {})
            chosen = Chosen(choice, {ticket.unit: ticket.version}, correction=correction, is_audit=True)
            with _showing_errors(out):
                uncommitted += _carry_out(out, chosen, plan, commit, asks=False)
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
    choices = {choice.key: choice for choice in offered(first, api.suggestions(first.id, plan))}
    others = units[1:] if any(choice.suits_a_group for choice in choices.values()) else []
    seen = {first.id: first.version} | api.versions(others, plan)
    units = list(seen)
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
    if result:
        choices[CORRECT.key] = CORRECT if first.proposed is not None else replace(CORRECT, label="give the values")
    return _Case(seen, first, diff, choices, result)


def _choose(out: Console, case: _Case) -> str:
    if _ENTER in case.choices:
        say(out, "\nSuggested: ", case.choices[_ENTER].advice, ".")
    keys = {key: choice.label for key, choice in case.choices.items()}
    keys |= {key: f"{keys[key]} ({change})" for key, choice in case.choices.items() if (change := _change(choice))}
    keys["e"] = "edit brief"
    if case.diff and case.diff.diff:
        keys["d"] = "diff"
    if len(case.units) > 1:
        keys["o"] = "one by one"
    return _ask(out, keys | {"l": "leave", "q": "quit"})


def _ask(out: Console, keys: dict[str, str]) -> str:
    menu: list[Piece] = [piece for key, word in keys.items() for piece in ((key.lower(), "bold cyan"), f"\xa0{word}  ")]
    say(out, "\n", *menu)
    while (key := _read_key()) not in keys:
        if not key:  # the terminal is gone
            return "q"
    say(out, (f"> {keys[key]}", "dim"))
    return key


def _read_key() -> str:
    key = typer.getchar().lower()
    return _ENTER if key in ("\r", "\n") else key


def _change(choice: Choice) -> str:
    return str(choice.max_tokens or choice.model or "")


def _filled_in(out: Console, choice: Choice, case: _Case, plan: str | None) -> Chosen | None:
    """The person is asked for whatever else the choice needs. The answer is None if they give up."""
    first, note, correction = case.first.id, None, {}
    if choice.does == "done" and case.result:
        if not (fields := _corrections(out, case.result)):
            return None
        correction = {"fields": fields}
    elif choice.name == FILE_BY_FILE:
        choice = choice.allowing([path for path in choice.allow if prompts.agrees(f"Allow {path!r}? [y/N] ")])
    elif choice.does == "revise" and choice.name != SUGGESTED:
        if (note := prompts.line("A note for the model (Enter for none): ")) is None:
            return None
    elif choice.does == "experiment" and choice.name != SUGGESTED:
        question = f"Change what? A number is max_tokens, a name is a model [{_change(choice) or 'nothing'}]: "
        if (change := prompts.line(question)) is None or (note := prompts.line("Reason: ")) is None:
            return None
        choice = choice.changing(change) if change else choice
    if choice.target:
        return Chosen(choice, api.versions([choice.target], plan), note)
    units = [first, *others_of(choice, first, list(case.units))]
    return Chosen(choice, {unit: case.units[unit] for unit in units}, note, correction)


def _carry_out(out: Console, chosen: Chosen, plan: str | None, commit: bool, *, asks: bool) -> list[str]:
    """The answer names the files that were to be committed, and are not."""
    with Progress() as progress:
        work = carry_out(chosen, plan=plan, commit=commit, confirm=prompts.confirmer(yes=not asks), on_event=progress)
        outcome = api.wait_for(work, progress)
    for note in outcome.notes:
        say(out, (with_branch(note), "yellow"))
    return outcome.uncommitted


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


def _edit(place: str) -> None:
    file, _, line = place.rpartition(":")
    try:
        editor = shlex.split(os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi")
        at = [f"+{line}"] if editor[0].rpartition("/")[2] in _LINE_AWARE else []
        subprocess.run([*editor, *at, f"./{file}"], check=False)
    except (OSError, ValueError, IndexError) as error:
        raise Refused(f"cannot start the editor ({error}). Set EDITOR") from None
