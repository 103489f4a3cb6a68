"""These views show halt rates, trials and probes."""

import json
from collections.abc import Sequence

from rich.console import Console

from haltline.protocol.results import (
    Audit,
    CrossCheck,
    Disagreement,
    Doctor,
    Rate,
    Shape,
    Share,
    Stats,
    Trial,
    VerifyProbe,
)
from haltline.protocol.wording import many, some
from haltline.views.comparison import comparison
from haltline.views.text import Piece, duration, money, say, short, spent, table, text

_BRIEFS_NAMED = 5
_ITEMS_SHOWN = 5


def stats(out: Console, found: Stats) -> None:
    say(out, (f"Halt rate of planned attempts, by {found.by}", "bold"))
    _rates(out, found.by, found.rows)
    if len(found.by_prompt_size) > 1:
        say(out, ("\nBy size of prompt", "bold"))
        _rates(out, "characters", found.by_prompt_size)
    for each in found.cross_checks:
        _cross_check(out, each)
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
    if found.audits:
        out.print()
        audits(out, found.audits)
    say(out, ("\nSpend", "bold"))
    totals = {"in all": found.spend, "on halted attempts": found.spend_on_halts}
    totals["experiments, revisions, trials"] = found.spend_on_experiments
    table(out, ["", ""], ((name, spent(spend)) for name, spend in totals.items()))


def _cross_check(out: Console, found: CrossCheck) -> None:
    say(out, (f"\nCross-check of {found.brief}", "bold"), f": {found.first_model}, then {found.second_model}")
    rows = [("the two differed", share(Share(found.differed, found.compared)))]
    verdicts = {"the first": found.first_right, "the second": found.second_right, "neither": found.neither_right}
    if decided := sum(verdicts.values()):
        rows += [(f"a person found {who} right", share(Share(count, decided))) for who, count in verdicts.items()]
    table(out, ["", ""], rows)


def audits(out: Console, found: Sequence[Audit]) -> None:
    say(out, ("Audits of done rows", "bold"))
    cells, notes = [], []
    for each in found:
        if each.accuracy_interval:
            low, high = each.accuracy_interval
            right = f"{each.correct:,}/{each.checked:,}"
            cells.append((each.brief, right, f"{each.accuracy:.1%}", f"{low:.1%} to {high:.1%}"))
        notes += audit_notes(each)
    if cells:
        _figures(out, ["brief", "right", "rate", "95% interval"], cells, right=[1, 2, 3])
    for note in notes:
        say(out, (note, "yellow"), indent=2)


def audit_notes(found: Audit) -> list[str]:
    notes = []
    if found.unjudged:
        rows = many(found.unjudged, "row")
        notes.append(f"{found.brief}: the interval allows for {rows} passed over. The next sample starts there.")
    if found.outdated:
        rows = many(found.outdated, "checked row")
        notes.append(f"{found.brief}: left out {rows}, not known to be of the brief and the items as they are now.")
    return notes


def trial(out: Console, found: Trial) -> None:
    say(out, (f"Trial of {found.unit}", "bold"))
    if found.comparison:
        comparison(out, found.comparison)
        say(out, ("Spent: ", "dim"), spent(found.spend))
        _conclusion(out, found, is_welcome=found.comparison.fixed > found.comparison.broken)
        return
    if any(row.correct is not None for row in found.rows):
        _scores(out, found.rows)
    else:
        _rates(out, "model", found.rows)
        _costs(out, found.rows)
    _disagreements(out, found.disagreements)
    _conclusion(out, found, is_welcome=True)
    say(out, ("Spent: ", "dim"), spent(found.spend))


def _conclusion(out: Console, found: Trial, *, is_welcome: bool) -> None:
    for line in found.conclusion.split("\n"):
        is_good_news = found.conclusive and is_welcome and not line.startswith("Warning")
        say(out, (line, "green" if is_good_news else "yellow"))


def _scores(out: Console, rows: Sequence[Rate]) -> None:
    cells = []
    for row in rows:
        assert row.accuracy_interval
        low, high = row.accuracy_interval
        right = f"{row.correct:,}/{row.attempts:,}"
        interval = f"{low:.0%} to {high:.0%}"
        cells.append((row.group, right, f"{row.accuracy:.1%}", interval, f"{row.halts:,}", _thousand(row)))
    _figures(out, ["model", "right", "rate", "95% interval", "halts", "per 1,000"], cells, right=[1, 2, 3, 4, 5])


def _costs(out: Console, rows: Sequence[Rate]) -> None:
    if any(row.usd_per_thousand is not None for row in rows):
        say(out, ("\nCost of 1,000 items", "bold"))
        table(out, ["", ""], ((row.group, _thousand(row)) for row in rows))


def _thousand(row: Rate) -> str:
    return "?" if row.usd_per_thousand is None else money(row.usd_per_thousand)


def _disagreements(out: Console, found: Sequence[Disagreement]) -> None:
    if not found:
        return
    what = "Answers differ" if found[0].expected is None else "An answer is wrong"
    say(out, (f"\n{what} on {many(len(found), 'item')}", "bold"))
    for each in found[:_ITEMS_SHOWN]:
        expected = "" if each.expected is None else f", expected {_value(each.expected)}"
        say(out, each.unit, (expected, "dim"), indent=2)
        width = max(map(len, each.answers))
        for group, answer in each.answers.items():
            say(out, (f"{group:<{width}}  ", "dim"), _value(answer), indent=4)
    if len(found) > _ITEMS_SHOWN:
        say(out, (f"and {len(found) - _ITEMS_SHOWN:,} more, which a trial with --json lists", "dim"), indent=2)
    out.print()


def _value(value: object) -> str:
    is_words = isinstance(value, str) and value.strip()
    return short(str(value) if is_words else json.dumps(value, ensure_ascii=False), 100)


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
    for each in found.verifies:
        _verify(out, each)
    say(out, ("Spent: ", "dim"), spent(found.spend))


def _verify(out: Console, probe: VerifyProbe) -> None:
    if not probe.sound:
        verdict = ("cannot run as it is", "red")
    elif probe.exit_code:
        verdict = (f"exits with {probe.exit_code}, as it may before the work is done", "yellow")
    else:
        verdict = ("passes", "green")
    say(out, (f"verify of {some(probe.briefs, _BRIEFS_NAMED)}", "bold"), ", on the unchanged files: ", verdict)
    for note in probe.notes:
        say(out, (note, "yellow"), indent=2)


def _shape(out: Console, shape: Shape) -> None:
    words = {True: ("accepted", "green"), False: ("refused", "red"), None: ("could not tell", "yellow")}
    say(out, f"the request of {some(shape.briefs, _BRIEFS_NAMED)}: ", words[shape.accepted], indent=2)
    for note in shape.notes:
        say(out, (note, "yellow"), indent=4)


def share(part: Share) -> str:
    return f"{part.count:,} of {part.of:,} ({part.count / part.of:.0%})" if part.of else "none happened"


def _rates(out: Console, name: str, rows: Sequence[Rate]) -> None:
    if not rows:
        say(out, ("There are none yet.", "dim"), indent=2)
        return
    cells = [
        (
            row.group,
            f"{row.halts:,}/{row.attempts:,}",
            f"{row.halt_rate:.1%}",
            f"{row.interval[0]:.1%} to {row.interval[1]:.1%}",
            "?" if row.cost_usd is None else money(row.cost_usd),
            (next(iter(row.kinds), ""), "dim"),
        )
        for row in rows
    ]
    _figures(out, [name, "halts", "rate", "95% interval", "cost", "mostly"], cells, right=[1, 2, 3, 4])


def _figures(out: Console, header: Sequence[str], rows: Sequence[Sequence[Piece]], right: Sequence[int]) -> None:
    """The names go last, where they can fold, if in the first column they would cut digits off the figures."""
    width = sum(2 + max(text(cell).cell_len for cell in column) for column in zip(header, *rows, strict=True))
    if width <= out.width:
        table(out, header, rows, right)
    else:
        moved = ([*rest, name] for name, *rest in rows)
        table(out, [*header[1:], header[0]], moved, [number - 1 for number in right])
