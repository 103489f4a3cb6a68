"""A plan's mistakes, what it would send, and what a person is asked to confirm."""

import re
from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console

from haltline.protocol.redact import visible
from haltline.protocol.results import Check, Problem, Proposal
from haltline.protocol.wording import many
from haltline.views.text import field, money, say, some, text


def problems(out: Console, found: Sequence[Problem]) -> None:
    for problem in found:
        style = "bold yellow" if problem.warning else "bold red"
        say(out, ("warning: " if problem.warning else "error: ", style), (problem.message, "bold"))
        out.print(text("  ", (problem.place, "cyan")), soft_wrap=True)
        if problem.source.strip() and problem.column:
            gutter = f"  {problem.line} | "
            start = max(0, problem.column - 60)
            before, rest = (
                visible(part).expandtabs(1)
                for part in (problem.source[start : problem.column - 1], problem.source[problem.column - 1 :][:60])
            )
            word = re.match(r"""[^\s:,\]}]*""", rest)
            marks = " " * cell_len(before) + "^" * max(1, cell_len(word[0]) if word else 1)
            out.print(text((gutter, "dim"), before + rest), soft_wrap=True)
            out.print(text(("| ".rjust(len(gutter)), "dim"), (marks, style), f" {problem.hint}"), soft_wrap=True)
        elif problem.hint:
            say(out, problem.hint, indent=2)
        out.print()
    if errors := sum(not problem.warning for problem in found):
        say(out, f"{many(errors, 'error')}. Nothing was sent.")


def check(out: Console, checked: Check, *, prompts: bool) -> None:
    problems(out, checked.warnings)
    for number, brief in enumerate(checked.briefs, 1):
        size = "items not known yet" if brief.units is None else many(brief.units, "unit")
        left = f", {brief.to_do:,} to do" if brief.to_do != brief.units else ""
        say(
            out,
            (f"{number}. {brief.id}", "bold"),
            f"  {brief.model or 'a check, which sends nothing'}  ",
            (size + left, "dim"),
        )
        if brief.needs:
            field(out, "after", some(brief.needs, 8))
        if brief.output:
            how = (
                "constrained by the provider" if brief.output == "native" else f"not constrained: {brief.output_reason}"
            )
            field(out, "output", f"{brief.output}, {how}")
        if brief.requests:
            shown = f", showing {some(brief.files, 5)}" if brief.files else ""
            field(out, "prompt", f"up to {brief.prompt_bytes:,} bytes{shown}")
            unbounded = " (what tools return has no bound, except by a budget)" * (brief.requests > (brief.to_do or 0))
            field(out, "at most", _worst(brief.requests, brief.cost_usd), unbounded)
        if prompts and brief.prompt:
            field(out, "text", brief.prompt)
    out.print()
    say(
        out,
        (checked.plan, "bold"),
        f" is valid: {many(checked.units, 'unit')}; at most {_worst(checked.requests, checked.cost_usd)}.",
    )
    beside = ["retries", "fallback"]
    beside += ["what earlier units add to prompts"] * any(brief.needs for brief in checked.briefs)
    beside += ["items not known yet"] * any(brief.units is None for brief in checked.briefs)
    say(out, (f"Not counted: {', '.join(beside)}. Nothing was sent.", "dim"))


def proposal(out: Console, asked: Proposal) -> None:
    count = f" ({len(asked.units):,})" * (len(asked.units) > 1)
    say(out, (f"{asked.action}: ", "bold"), some(asked.units, 5), count)
    cost = "; the price is not known" if asked.cost_usd is None else f", costing at most {money(asked.cost_usd)}"
    say(out, f"{many(asked.requests, 'request')}{cost}." if asked.requests else "No request is sent.", indent=2)
    for note in asked.notes:
        say(out, (note, "dim"), indent=2)


def _worst(requests: int, cost: float | None) -> str:
    return f"{many(requests, 'request')}, {'cost not known' if cost is None else money(cost)}"
