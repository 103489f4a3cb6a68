"""These views show a plan's mistakes, what it would send, and what a person is asked to confirm."""

import re
from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console

from haltline.protocol.redact import visible
from haltline.protocol.results import BriefCheck, Check, Problem, Proposal
from haltline.protocol.wording import many
from haltline.views.text import cost, field, money, say, some, text


def problems(out: Console, found: Sequence[Problem]) -> None:
    for problem in found:
        _problem(out, problem)
        out.print()
    errors = [problem for problem in found if not problem.warning]
    if errors:
        say(out, f"{many(len(errors), 'error')}. Nothing was sent.")


def check(out: Console, checked: Check, *, prompts: bool) -> None:
    problems(out, checked.warnings)
    for number, brief in enumerate(checked.briefs, 1):
        _brief(out, number, brief)
        if prompts and brief.prompt:
            field(out, "text", brief.prompt)
    out.print()
    worst = _worst_case(checked.requests, checked.cost_usd)
    say(out, (checked.plan, "bold"), f" is valid: {many(checked.units, 'unit')}; at most {worst}.")
    if checked.requests and checked.likely_usd:
        say(out, f"The work still to do is likely to cost {_roughly(checked.likely_usd)}.")
    for note in checked.notes:
        say(out, note)
    not_counted = ["retries", "fallback"]
    if any(brief.needs for brief in checked.briefs):
        not_counted.append("what earlier units add to prompts")
    if any(brief.units is None for brief in checked.briefs):
        not_counted.append("items not known yet")
    say(out, (f"Not counted: {', '.join(not_counted)}. Nothing was sent.", "dim"))


def proposal(out: Console, asked: Proposal) -> None:
    count = f" ({len(asked.units):,})" if len(asked.units) > 1 else ""
    say(out, (f"{asked.action}: ", "bold"), some(asked.units, 5), count)
    say(out, price(asked), indent=2)
    for note in asked.notes:
        say(out, (note, "dim"), indent=2)


def price(asked: Proposal) -> str:
    if asked.limits:
        return asked.limits
    if not asked.requests:
        return "No request is sent."
    if asked.cost_usd is None:
        return f"{many(asked.requests, 'request')}; the price is not known."
    return f"{many(asked.requests, 'request')}, costing at most {money(asked.cost_usd)}."


def _problem(out: Console, problem: Problem) -> None:
    if problem.warning:
        label, style = "warning: ", "bold yellow"
    else:
        label, style = "error: ", "bold red"
    say(out, (label, style), (problem.message, "bold"))
    out.print(text("  ", (problem.place, "cyan")), soft_wrap=True)
    if problem.source.strip() and problem.column:
        _source_line(out, problem, problem.column, style)
    elif problem.hint:
        say(out, problem.hint, indent=2)


def _source_line(out: Console, problem: Problem, column: int, style: str) -> None:
    before = visible(problem.source[max(0, column - 60) : column - 1]).expandtabs(1)
    rest = visible(problem.source[column - 1 :][:60]).expandtabs(1)
    word = re.split(r"[\s:,\]}]", rest, maxsplit=1)[0]
    carets = " " * cell_len(before) + "^" * max(1, cell_len(word))
    gutter = f"  {problem.line} | "
    out.print(text((gutter, "dim"), before + rest), soft_wrap=True)
    out.print(text(("| ".rjust(len(gutter)), "dim"), (carets, style), f" {problem.hint}"), soft_wrap=True)


def _brief(out: Console, number: int, brief: BriefCheck) -> None:
    size = "items not known yet" if brief.units is None else many(brief.units, "unit")
    if brief.to_do != brief.units:
        size += f", {brief.to_do:,} to do"
    model = brief.model or "a check, which sends nothing"
    say(out, (f"{number}. {brief.id}", "bold"), f"  {model}  ", (size, "dim"))
    if brief.needs:
        field(out, "after", some(brief.needs, 8))
    if brief.output == "native":
        field(out, "output", "native, constrained by the provider")
    elif brief.output:
        field(out, "output", f"{brief.output}, not constrained: {brief.output_reason}")
    if brief.requests:
        shown = f", showing {some(brief.files, 5)}" if brief.files else ""
        if first_tries := brief.requests - brief.rework:
            field(out, "prompt", f"up to {brief.prompt_bytes:,} bytes{shown}")
        if brief.cross_checks:
            field(out, "second", f"{many(brief.cross_checks, 'request')} to {brief.cross_check}, as the cross-check")
        if brief.batched:
            live = first_tries - brief.batched
            first = f", after {live:,} live as the canary" if live else ""
            field(out, "batch", f"{many(brief.batched, 'request')} at the batch price{first}")
        worst = _worst_case(brief.requests, brief.cost_usd)
        if first_tries - brief.cross_checks > (brief.to_do or 0):
            worst += " (what tools return has no bound, except by a budget)"
        field(out, "at most", worst, f"; {brief.rework:,} for rework, if every round is needed" if brief.rework else "")
        if brief.limits:
            field(out, "agent", brief.limits)
        if brief.likely_usd:
            field(out, "likely", _roughly(brief.likely_usd), (f", {brief.likely_basis}", "dim"))


def _roughly(usd: float) -> str:
    amount = money(usd)
    return f"about {amount}" if amount.startswith("$") else amount


def _worst_case(requests: int, usd: float | None) -> str:
    return f"{many(requests, 'request')}, {cost(usd)}"
