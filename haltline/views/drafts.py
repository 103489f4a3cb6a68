"""A draft is shown with the commands that a person must read before running it, or with why there is no plan."""

from rich.console import Console

from haltline.protocol.drafts import Draft
from haltline.views import evidence, plans
from haltline.views.text import command, say, spent, text


def draft(out: Console, found: Draft) -> None:
    if out.is_terminal:
        out.print()
    for note in found.notes:
        say(out, (note, "yellow"))
    if found.check is None:
        say(out, f"No plan was written. Spent on this draft: {spent(found.usage)}\n")
        evidence.unit(out, found.unit)
        return
    say(out, (f"Wrote {found.output}.", "bold"), f" Spent on this draft: {spent(found.usage)}\n")
    _commands(out, found.verify)
    for brief in found.check.briefs:
        if brief.id not in found.verify:
            say(out, (f"{brief.id} has no verify.", "yellow"))
    out.print()
    plans.check(out, found.check, prompts=False)
    out.print()
    say(out, f"Read {found.output}, and change what you like. Then:")
    for line in found.next:
        command(out, line)


def _commands(out: Console, verify: dict[str, str]) -> None:
    """Nothing is cut, and each line has a bar before it, so that no part of a command can pass for haltline's words."""
    if verify:
        say(out, "A model wrote these verify commands. None has run yet, so read them first:")
    for brief_id, lines in verify.items():
        say(out, (brief_id, "bold"), indent=2)
        for line in lines.removesuffix("\n").split("\n"):
            out.print(text(("    | ", "dim"), line), soft_wrap=True)
