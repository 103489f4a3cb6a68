"""`haltline review`: each cause of the queue in turn, with its evidence, settled by one key."""

import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from typing import Any

import typer
from rich.console import Console

from haltline import api
from haltline.protocol.errors import HaltlineError, PlanError, Refused
from haltline.protocol.results import Diff, Settled, TicketGroup, UnitDetail
from haltline.protocol.wording import many
from haltline.views import evidence, plans, prompts
from haltline.views.live import Progress
from haltline.views.text import Piece, command, console, say, some, state

_DIFF_LINES = 40
_LINE_AWARE = ("vi", "vim", "nvim", "nano", "emacs", "micro", "kak")


@dataclass
class _Case:
    units: list[str]
    first: UnitDetail
    diff: Diff | None


def review(plan: str | None, commit: bool) -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Refused("review needs a terminal. In a script, use queue --json with resolve, revise or experiment")
    out = console()
    left: set[str] = set()
    singly: set[str] = set()
    while group := _next(plan, left):
        units = [unit for unit in group.units if unit not in left]
        # A held change is accepted only after its own diff was seen.
        units = units[:1] if units[0] in singly or group.kind == "held" else units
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
            _act(out, key, case, {"plan": plan, "commit": commit})
    remaining = len(api.queue(plan).tickets)
    say(out, f"\n{many(remaining, 'ticket')} still open." if remaining else "\nThe queue is empty.")
    for line in (line for line in api.status(plan).next if line.split()[1] in ("resume", "run")):
        command(out, line)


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
    about = f"  {many(len(units), 'unit')}: {some(units)}. The first:" if units[1:] else ""
    say(out, state(group.priority), (f"  {group.kind} ({group.cause})", "bold"), about, "\n")
    if first.state == "held":
        evidence.headline(out, first)
    if first.state != "held" or not (diff and diff.diff):
        evidence.unit(out, first, advice=False)
    if diff and diff.diff and not diff.applied and (first.state == "held" or diff.diff.count("\n") <= _DIFF_LINES):
        out.print()
        evidence.diff(out, diff)
    return _Case(units, first, diff)


def _choose(out: Console, case: _Case) -> str:
    offered = " ".join(case.first.next)
    keys = {
        "a": "accept" * ("--accept" in offered),
        "r": "revise" * (" revise " in offered),
        "c": "continue" * ("--continue" in offered),
        "g": "go again" * (case.first.state == "halted" and _goes_again(case)),
        "x": "experiment" * (case.first.state == "halted" and any(each.model for each in case.first.attempts)),
        "e": "edit brief",
        "d": "diff" * bool(case.diff and case.diff.diff),
        "s": "skip",
        "o": "one by one" * bool(case.units[1:]),
        "l": "leave",
        "q": "quit",
    }
    keys = {key: word for key, word in keys.items() if word}
    menu: list[Piece] = [piece for key, word in keys.items() for piece in ((key, "bold cyan"), f"\xa0{word}  ")]
    say(out, "\n", *menu)
    while (key := typer.getchar().lower()) not in keys:
        if not key:  # the terminal is gone
            return "q"
    say(out, (f"> {keys[key]}", "dim"))
    return key


def _goes_again(case: _Case) -> bool:
    """Whether a resume would do anything for it, with no edit first."""
    return any(each.command.split()[1] == "resume" and not each.text.endswith("then") for each in case.first.advice)


def _act(out: Console, key: str, case: _Case, where: dict[str, Any]) -> None:
    """For one unit, the key is the approval. For several, the count and the cost are confirmed."""
    units: Any = case.units if case.units[1:] else case.units[0]
    try:
        with Progress() as progress:
            keys = {**where, "on_event": progress, "confirm": prompts.confirmer(yes=not case.units[1:])}
            if key == "e":
                _edit(case.first.place)
            elif key == "g":
                _go_again(case, keys)
            elif key == "r":
                _revise(case, units, keys)
            elif key == "x":
                _experiment(case, units, keys)
            else:
                choice: Any = {"a": "accept", "s": "skip", "c": "continue"}[key]
                seen = case.diff.attempt if key == "a" and case.diff and not case.units[1:] else None
                _report(out, api.resolve(units, choice, attempt=seen, **keys))
    except PlanError as error:
        plans.problems(out, error.problems)
    except HaltlineError as error:
        say(out, ("error: ", "bold red"), str(error))


def _go_again(case: _Case, keys: dict[str, Any]) -> None:
    resend = "--resend" in " ".join(case.first.next)
    question = f"Send {many(len(case.units), 'unit')} again{', perhaps paying twice' * resend}? [y/N] "
    if not case.units[1:] or prompts.agrees(question):
        api.resume(only=case.units, resend=resend, **keys)


def _revise(case: _Case, units: Any, keys: dict[str, Any]) -> None:
    if (note := prompts.line("A note for the model (Enter for none): ")) is None:
        return None
    judged = [words[2] for words in map(shlex.split, case.first.next) if words[1] == "revise"]
    if case.first.id in judged:
        return _report(console(), api.revise(units, note=note or None, **keys))
    keys["confirm"] = prompts.confirmer(yes=False)
    for work in judged:  # a reviewer or a check is not itself revised
        try:
            _report(console(), api.revise(work, note=note or None, **keys))
        except Refused as error:
            say(console(), str(error))
    return None


def _experiment(case: _Case, units: Any, keys: dict[str, Any]) -> None:
    hinted = (words for words in map(shlex.split, case.first.next) if "--max-tokens" in words)
    default = next((words[words.index("--max-tokens") + 1] for words in hinted), "")
    change = prompts.line(f"Change what? A number is max_tokens, a name is a model [{default or 'nothing'}]: ")
    if change is None or (reason := prompts.line("Reason: ")) is None:
        return
    change = (change or default).removeprefix("nothing")
    limit = int(change) if change.isdecimal() else None
    _report(
        console(),
        api.experiment(units, reason=reason, max_tokens=limit, model=None if limit else change or None, **keys),
    )


def _report(out: Console, settled: Settled) -> None:
    for note in settled.notes:
        say(out, (note, "yellow"))


def _edit(place: str) -> None:
    file, _, line = place.rpartition(":")
    try:
        editor = shlex.split(os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi")
        at = [f"+{line}"] if editor[0].rpartition("/")[2] in _LINE_AWARE else []
        subprocess.run([*editor, *at, f"./{file}"], check=False)
    except (OSError, ValueError, IndexError) as error:
        raise Refused(f"cannot start the editor ({error}). Set EDITOR") from None
