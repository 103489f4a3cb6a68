"""The review page and the report are made from the same templates. The report is one file that needs no network."""

import secrets
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.resources import files
from typing import Any, Literal, get_args
from urllib.parse import quote_plus

import jinja2

from haltline.protocol.excerpts import in_a_line
from haltline.protocol.faults import named
from haltline.protocol.redact import visible
from haltline.protocol.reports import Overview, RowState
from haltline.protocol.results import UnitDetail
from haltline.protocol.routes import who
from haltline.protocol.suggested import chosen_branch, with_branch
from haltline.protocol.wording import many
from haltline.views import charts, export, measures, text
from haltline.views.result_tables import Look
from haltline.views.status import batches_out

_LISTED = 25  # units of a group in the report. The others are folded away


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def joined(extension: Literal["css", "js"]) -> str:
    """All the style sheets, or all the scripts, make one. The page's own comes first, since the others build on it."""
    found = [file for file in (files("haltline.views") / "templates").iterdir() if file.name.endswith(f".{extension}")]
    found.sort(key=lambda file: (file.name != f"page.{extension}", file.name))
    return "\n".join(file.read_text(encoding="utf-8") for file in found)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("haltline.views"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: visible(value) if type(value) is str else value,
    )
    helpers = (text.money, text.cost, text.duration, text.spent, text.tokens, text.short, text.cured, named, in_a_line)
    more = (many, measures.share, measures.audit_notes, export.as_json, batches_out)
    environment.filters |= {each.__name__: each for each in (*helpers, *more)}
    environment.filters |= {"with_branch": with_branch, "grouped": "{:,}".format, "quoted": quote_plus, "who": who}
    environment.globals["branch"] = chosen_branch.get
    return environment


def report(overview: Overview) -> Iterator[str]:
    template = _environment().get_template("report.html")
    return template.generate(
        live=False,
        overview=overview,
        plan_map=overview.plan_map,
        graph=charts.graph(overview.plan_map),
        figures=overview.figures,
        timeline=charts.timeline(overview.figures.spans),
        singles=[row for table in overview.results if not table.has_items for row in table.rows],
        look=Look(live=False, in_the_file=overview.cases),
        states=get_args(RowState),
        groups=_sections(case.detail for case in overview.cases.values()),
        listed=_LISTED,
        style=joined("css"),
        nonce=secrets.token_urlsafe(16),
    )


def _sections(units: Iterable[UnitDetail]) -> list[tuple[str, list[str]]]:
    sections: dict[tuple[int, str], list[str]] = {}
    for unit in units:
        sections.setdefault(_rank_and_title(unit), []).append(unit.id)
    ordered = sorted(sections, key=lambda key: (key[0], -len(sections[key])))
    return [(title, sections[rank, title]) for rank, title in ordered]


def _rank_and_title(unit: UnitDetail) -> tuple[int, str]:
    if unit.fault:
        return 0, f"Halted on {named(unit.fault)}"
    if unit.state == "held":
        return 1, "Held for a person"
    for attempt in unit.attempts:
        if attempt.fault:
            return 2, f"Went on after {named(attempt.fault)}"
    return 3, "Changed files"
