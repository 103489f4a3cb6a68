"""Halt rates, trials and probes."""

from collections.abc import Sequence

from rich.console import Console

from haltline.protocol.results import Doctor, Rate, Shape, Share, Stats, Trial
from haltline.views.text import duration, money, say, spent, table

_BRIEFS_NAMED = 5


def stats(out: Console, found: Stats) -> None:
    say(out, (f"Halt rate of planned attempts, by {found.by}", "bold"))
    _rates(out, found.by, found.rows)
    if len(found.by_prompt_size) > 1:
        say(out, ("\nBy size of prompt", "bold"))
        _rates(out, "characters", found.by_prompt_size)
    settled = share(found.settled)
    if found.median_seconds_to_settle is not None:
        settled += f", in a median of {duration(found.median_seconds_to_settle)}"
    say(out, ("\nRecovery", "bold"))
    rows = [
        ("transport failures recovered by retry", share(found.recovered_by_retry)),
        ("faults recovered by fallback", share(found.recovered_by_fallback)),
        ("faults escalated to a person", share(found.escalated)),
        ("halts settled", settled),
    ]
    table(out, ["", ""], rows)
    say(out, ("\nSpend", "bold"))
    totals = {"in all": found.spend, "on halted attempts": found.spend_on_halts}
    totals["experiments, revisions, trials"] = found.spend_on_experiments
    table(out, ["", ""], ((name, spent(spend)) for name, spend in totals.items()))


def trial(out: Console, found: Trial) -> None:
    say(out, (f"Trial of {found.unit}", "bold"))
    _rates(out, "model", found.rows)
    say(out, (found.conclusion, "green" if found.conclusive else "yellow"))
    say(out, ("Spent: ", "dim"), spent(found.spend))


def doctor(out: Console, found: Doctor) -> None:
    words = {True: ("yes", "green"), False: ("no", "red"), None: ("could not tell", "dim")}
    for probe in found.probes:
        say(out, (probe.model, "bold"))
        answers = {
            "reachable": probe.reachable,
            "key accepted": probe.key_accepted,
            "reports usage": probe.reports_usage,
            "reports finish reasons": probe.reports_finish,
            "says when a reply is cut": probe.reports_truncation,
            "honours constrained output": probe.constrains_output,
        }
        table(out, ["", ""], ((question, words[answer]) for question, answer in answers.items()))
        for note in probe.notes:
            say(out, (note, "yellow"), indent=2)
        for shape in found.shapes:
            if shape.model == probe.model:
                _shape(out, shape)
    say(out, ("Spent: ", "dim"), spent(found.spend))


def _shape(out: Console, shape: Shape) -> None:
    words = {True: ("accepted", "green"), False: ("refused", "red"), None: ("could not tell", "yellow")}
    briefs = ", ".join(shape.briefs[:_BRIEFS_NAMED])
    if len(shape.briefs) > _BRIEFS_NAMED:
        briefs += f" and {len(shape.briefs) - _BRIEFS_NAMED:,} more"
    say(out, f"the request of {briefs}: ", words[shape.accepted], indent=2)
    for note in shape.notes:
        say(out, (note, "yellow"), indent=4)


def share(part: Share) -> str:
    return f"{part.count:,} of {part.of:,} ({part.count / part.of:.0%})" if part.of else "none happened"


def _rates(out: Console, name: str, rows: Sequence[Rate]) -> None:
    if not rows:
        say(out, ("There are none yet.", "dim"), indent=2)
        return
    cells = (
        (
            row.group,
            f"{row.halts:,}/{row.attempts:,}",
            f"{row.halt_rate:.1%}",
            f"{row.interval[0]:.1%} to {row.interval[1]:.1%}",
            "?" if row.cost_usd is None else money(row.cost_usd),
            (next(iter(row.kinds), ""), "dim"),
        )
        for row in rows
    )
    table(out, [name, "halts", "rate", "95% interval", "cost", "mostly"], cells, right=[1, 2, 3, 4])
