"""Each command parses, calls the API, shows the result and sets the exit code. There are no rules here."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from rich.console import Console
from typer import Argument, Option

from haltline import api
from haltline.cli.branching import WithBranch
from haltline.cli.showing import (
    follow_log,
    print_exactly,
    print_json,
    show_log,
    show_query,
    show_run,
    show_status,
    show_work,
    showing_errors,
)
from haltline.protocol.config import AgentName
from haltline.protocol.errors import HaltlineError, Interrupted, Refused
from haltline.protocol.results import Diff, PlanDiff, Settled
from haltline.protocol.summary import PlanSummary
from haltline.sheets import read_sheet, write_sheet
from haltline.views import drafts, evidence, export, formats, markdown, measures, plans
from haltline.views import status as status_view
from haltline.views.live import Progress
from haltline.views.output import saving
from haltline.views.prompts import confirmer
from haltline.views.text import command, console, say

_COMPLETIONS = 500


def _complete_unit(ctx: typer.Context, incomplete: str) -> list[str]:
    try:
        workspace = ctx.find_root().params.get("directory") or "."
        return api.unit_ids(ctx.params.get("plan"), workspace, incomplete, _COMPLETIONS)
    except HaltlineError:
        return []


PlanFile = Annotated[str | None, Argument(metavar="[PLAN]", help="A plan file, or one brief.", show_default=False)]
HiddenPlan = Annotated[str | None, Option("--plan", hidden=True)]
Plan = Annotated[str | None, Option("--plan", metavar="FILE", help="Default: the plan last run here.")]
Unit = Annotated[str, Argument(metavar="UNIT", autocompletion=_complete_unit)]
Units = Annotated[str | None, Argument(metavar="[UNIT]", help="An id, or a glob.", autocompletion=_complete_unit)]
Kind = Annotated[str | None, Option("--kind", help="Only units halted with this kind of fault.")]
Cause = Annotated[str | None, Option("--cause", help="Only units halted with this cause.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask.")]
Note = Annotated[str | None, Option("--note", help="Kept in the ledger.")]
Commit = Annotated[bool, Option("--commit", help="Commit each unit's work once its judges have passed.")]
Squash = Annotated[bool, Option("--squash", help="Make one commit for the plan, once all of it is done.")]
Resend = Annotated[bool, Option("--resend", help="Send again what may have been billed already.")]
KeepGoing = Annotated[bool, Option("--keep-going", help="Let units that do not need a halted one go on.")]
Detach = Annotated[bool, Option("--detach", help="Do not wait for batches. Exits 5 while any is still out.")]
Only = Annotated[
    list[str] | None, Option("--only", metavar="GLOB", help="Only these units.", autocompletion=_complete_unit)
]
Limit = Annotated[int | None, Option("--limit", min=1, help="Start at most this many units.")]
Lender = Annotated[str | None, Option("--plan", metavar="FILE", help="Use this plan's providers and budget.")]
Agent = Annotated[AgentName | None, Option("--agent", help="A coding agent does the work.")]
Set = Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help="Give an input its value.")]
Redo = Annotated[list[str] | None, Option("--redo", metavar="UNIT", help="Do it again.", autocompletion=_complete_unit)]

app = typer.Typer(
    cls=WithBranch,
    help="Run plans of model work. The first malformed reply halts, with its evidence kept, and you decide.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"haltline {version('haltline')}")
        raise typer.Exit


@app.callback()
def _start(
    directory: Annotated[Path | None, Option("-C", exists=True, file_okay=False, help="The workspace.")] = None,
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Show the version.")] = False,
) -> None:
    if directory:
        os.chdir(directory)


@app.command()
def do(
    task: Annotated[str, Argument(metavar="TASK", help="What is to be done, in a sentence or a few.")],
    agent: Agent = None,
    model: Annotated[str | None, Option("--model", help="Default: by the key that you have set.")] = None,
    verify: Annotated[str | None, Option("--verify", metavar="COMMAND", help="The change must pass it.")] = None,
    files: Annotated[
        list[str] | None,
        Option("--files", metavar="PATH", help="Once for each file, folder or glob that may change. Default: all."),
    ] = None,
    review: Annotated[bool, Option("--review", help="Add a reviewer, with two rounds of rework.")] = False,
    plan: Lender = None,
    resend: Resend = False,
    fresh: Annotated[bool, Option("--fresh", help="Do the task again, though it is done or halted.")] = False,
    commit: Commit = False,
    squash: Squash = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Do one task, with no plan to write."""
    options: dict[str, Any] = {"agent": agent, "model": model, "verify": verify, "files": files or (), "review": review}
    shared: dict[str, Any] = {"fresh": fresh, "commit": commit or squash}

    def work(emit: Progress, on_unit: api.UnitSink) -> PlanSummary:
        file = api.plan_for_task(task, plan, ".", confirmer(yes), emit, **shared, **options)
        return api.advance(
            file, redo_stale=True, resend=resend, squash=squash, on_event=emit, on_unit=on_unit, **shared
        )

    show_run(json, work, partial(_run_exit_code, narrowed=False, detached=False, renews=True))


@app.command()
def run(
    file: PlanFile = None,
    plan: HiddenPlan = None,
    set_: Set = None,
    resend: Resend = False,
    keep_going: KeepGoing = False,
    only: Only = None,
    limit: Limit = None,
    redo: Redo = None,
    fresh: Annotated[bool, Option("--fresh", help="Start the plan over, abandoning its halts.")] = False,
    detach: Detach = False,
    commit: Commit = False,
    squash: Squash = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Do what is not done, and redo what is stale. PLAN defaults to plan.yaml."""
    options: dict[str, Any] = {"only": only or (), "limit": limit, "redo": redo or (), "fresh": fresh, "detach": detach}
    options |= {"resend": resend, "keep_going": keep_going, "commit": commit, "confirm": confirmer(yes)}
    _advance(file or plan or "plan.yaml", set_, json, redo_stale=True, squash=squash, **options)


@app.command()
def resume(
    file: PlanFile = None,
    plan: Plan = None,
    set_: Set = None,
    resend: Resend = False,
    keep_going: KeepGoing = False,
    only: Only = None,
    limit: Limit = None,
    redo: Redo = None,
    detach: Detach = False,
    commit: Commit = False,
    squash: Squash = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Finish what is not done, never paying again for what is."""
    options: dict[str, Any] = {"only": only or (), "limit": limit, "redo": redo or (), "detach": detach}
    options |= {"resend": resend, "keep_going": keep_going, "commit": commit, "confirm": confirmer(yes)}
    _advance(file or plan, set_, json, redo_stale=False, squash=squash, **options)


@app.command()
def cancel(
    plan: Plan = None,
    give_up: Annotated[bool, Option("--give-up", help="Give up a batch that this key cannot reach.")] = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Cancel the batches that are out, and keep what they had finished."""
    show_run(
        json,
        lambda emit, on_unit: api.cancel(plan, ".", confirmer(yes), give_up=give_up, on_event=emit, on_unit=on_unit),
        lambda found: 3 if found.status.batches else 0,
    )


@app.command()
def check(
    file: PlanFile = None,
    plan: HiddenPlan = None,
    set_: Set = None,
    prompts: Annotated[bool, Option("--prompts", help="Show the first prompt of each brief.")] = False,
    json: Json = False,
) -> None:
    """Validate a plan, and show what it would send and could cost."""
    show_query(
        json,
        lambda: api.check(file or plan or "plan.yaml", ".", _given_inputs(set_)),
        partial(plans.check, prompts=prompts),
    )


@app.command()
def status(
    plan: Plan = None,
    summary: Annotated[bool, Option("--summary", help="Count the units by state, and do not list them.")] = False,
    json: Json = False,
) -> None:
    """Show the plan at a glance."""
    if summary:
        show_query(json, lambda: api.status(plan, summary=True), status_view.totals)
    else:
        show_status(json, lambda on_unit: api.summary(plan, on_unit))


@app.command()
def inspect(
    unit: Annotated[
        str | None, Argument(metavar="[UNIT]", help="Default: all halted.", autocompletion=_complete_unit)
    ] = None,
    request: Annotated[bool, Option("--request", help="Print the last request of its coding agent, as JSON.")] = False,
    plan: Plan = None,
    json: Json = False,
) -> None:
    """Show the evidence, the likely cause and the next commands."""
    if request:
        with showing_errors(json=json):
            if unit is None:
                raise Refused("--request is about one unit, so name it")
            print_json(api.last_request(unit, plan))
    elif unit is None:
        show_query(json, lambda: api.inspect_halted(plan), evidence.halted)
    else:
        show_query(json, lambda: api.inspect(unit, plan=plan), evidence.unit)


@app.command()
def log(
    unit: Unit,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on printing until the unit ends.")] = False,
    plan: Plan = None,
    json: Json = False,
) -> None:
    """Show a unit's conversation: words, commands, output, faults and spend."""
    if follow:
        follow_log(json, api.follow_log(unit, plan))
    else:
        show_query(json, lambda: api.log(unit, plan=plan), show_log)


@app.command()
def experiment(
    reason: Annotated[str, Option("--reason", help="What you want to find out.")],
    unit: Units = None,
    max_tokens: Annotated[int | None, Option("--max-tokens", min=1, max=10**12, help="Another limit.")] = None,
    model: Annotated[str | None, Option("--model", help="Another model.")] = None,
    kind: Kind = None,
    cause: Cause = None,
    plan: Plan = None,
    commit: Commit = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Approve one attempt at a halted unit, changing at most one thing."""
    options: dict[str, Any] = {"kind": kind, "cause": cause, "plan": plan, "commit": commit, "confirm": confirmer(yes)}
    options |= {"reason": reason, "model": model, "max_tokens": max_tokens}
    show_work(json, lambda emit: api.experiment(unit, on_event=emit, **options), evidence.settled, _settled_exit_code)


@app.command()
def revise(
    unit: Units = None,
    note: Annotated[str | None, Option("--note", help="Shown to the model.")] = None,
    kind: Kind = None,
    cause: Cause = None,
    plan: Plan = None,
    commit: Commit = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Approve one attempt that sees its reply and what was wrong with it."""
    options: dict[str, Any] = {"kind": kind, "cause": cause, "plan": plan, "commit": commit, "confirm": confirmer(yes)}
    show_work(
        json, lambda emit: api.revise(unit, note=note, on_event=emit, **options), evidence.settled, _settled_exit_code
    )


@app.command()
def resolve(
    unit: Units = None,
    skip: Annotated[bool, Option("--skip", help="Go on without it and its dependants.")] = False,
    done: Annotated[bool, Option("--done", help="It was done or corrected by hand. verify still runs.")] = False,
    accept: Annotated[bool, Option("--accept", help="Apply the kept reply, or confirm a done one.")] = False,
    second: Annotated[bool, Option("--second", help="Take the second model's answer to a disputed unit.")] = False,
    go_on: Annotated[bool, Option("--continue", help="Let the model finish without the failed calls.")] = False,
    result: Annotated[str | None, Option("--result", metavar="FILE", help="With --done: the result, as JSON.")] = None,
    field: Annotated[
        list[str] | None, Option("--field", metavar="NAME=VALUE", help="With --done: correct one field of the result.")
    ] = None,
    no_verify: Annotated[bool, Option("--no-verify", help="Do not run verify, and overrule the rules.")] = False,
    attempt: Annotated[int | None, Option("--attempt", min=1, help="With --accept: only this attempt's reply.")] = None,
    allow: Annotated[
        list[str] | None, Option("--allow", metavar="PATH", help="With --accept: let this stray file land too.")
    ] = None,
    drop: Annotated[
        list[str] | None, Option("--drop", metavar="PATH", help="With --accept: leave this stray file out.")
    ] = None,
    note: Note = None,
    kind: Kind = None,
    cause: Cause = None,
    plan: Plan = None,
    commit: Commit = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Settle a halted or held unit by your own word, or correct or confirm a result."""
    flags: dict[Any, bool] = {"skip": skip, "done": done, "accept": accept, "second": second, "continue": go_on}
    options: dict[str, Any] = {"kind": kind, "cause": cause, "plan": plan, "commit": commit, "confirm": confirmer(yes)}
    options |= {"note": note, "verify": not no_verify, "attempt": attempt, "allow": allow or (), "drop": drop or ()}

    def settle(emit: Progress) -> Settled:
        chosen = [choice for choice, is_set in flags.items() if is_set]
        if len(chosen) != 1:
            raise Refused("choose one of --skip, --done, --accept, --second and --continue")
        given = api.read_result(result) if result else None
        if bare := [each for each in field or () if "=" not in each]:
            raise Refused(f'--field takes NAME=VALUE, and "{bare[0]}" has no "="')
        fields = {name.strip(): value for name, _, value in (each.partition("=") for each in field or ())}
        return api.resolve(unit, chosen[0], result=given, fields=fields, on_event=emit, **options)

    def exit_code(found: Settled) -> int:
        if go_on and not (found.stopped or found.uncommitted):
            return 0
        return _settled_exit_code(found)

    show_work(json, settle, evidence.settled, exit_code)


@app.command()
def queue(plan: Plan = None, json: Json = False) -> None:
    """List the open tickets by priority, grouped by cause."""
    show_query(json, lambda: api.queue(plan), status_view.queue)


@app.command()
def review(
    web: Annotated[bool, Option("--web", help="Review on a page in your browser.")] = False,
    port: Annotated[int, Option("--port", min=0, max=65535, help="With --web. Default: a free one.")] = 0,
    no_open: Annotated[bool, Option("--no-open", help="With --web: only print the address.")] = False,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write a sheet (.xlsx or .csv) to be filled in.")
    ] = None,
    from_: Annotated[Path | None, Option("--from", metavar="FILE", help="Carry out what a sheet says.")] = None,
    sample: Annotated[
        int | None, Option("--sample", min=1, max=100_000, help="Audit so many done rows, drawn at random.")
    ] = None,
    brief: Annotated[str | None, Option("--brief", help="With --output or --sample: only this brief.")] = None,
    plan: Plan = None,
    commit: Commit = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Settle the open tickets, or audit a sample, here, in a browser or by way of a sheet."""
    from haltline.review import audit, review
    from haltline.views import sheets

    with showing_errors(json=json):
        if from_ and (output or sample or brief):
            raise Refused("--from goes with none of --output, --sample and --brief")
        if brief and not (output or sample):
            raise Refused("--brief goes only with --output or --sample")
        if (port or no_open) and not web:
            raise Refused("--port and --no-open go only with --web")
        if web:
            if output or from_ or json:
                raise Refused("--web goes with none of --output, --from and --json")
            from haltline.page.server import serve
            from haltline.page.site import Site

            drawn = api.sample(sample, brief=brief, plan=plan) if sample else []
            raise typer.Exit(serve(Site(plan, commit, sample=drawn), port, opens=not no_open))
        if not (output or from_):
            if json:
                raise Refused("--json goes only with --output or --from. For the tickets, use: haltline queue --json")
            is_committed = audit(sample, brief, plan, commit) if sample else review(plan, commit)
            raise typer.Exit(0 if is_committed else 3)
    if output:
        show_query(json, lambda: write_sheet(output, sample=sample, brief=brief, plan=plan), sheets.written)
    elif from_:
        show_work(
            json,
            lambda emit: read_sheet(from_, plan=plan, commit=commit, confirm=confirmer(yes), on_event=emit),
            sheets.read,
            lambda found: 3 if found.problems or found.stopped or found.uncommitted else 0,
        )


@app.command()
def diff(
    unit: Annotated[
        str | None, Argument(metavar="[UNIT]", help="Default: the whole plan.", autocompletion=_complete_unit)
    ] = None,
    plan: Plan = None,
    json: Json = False,
) -> None:
    """Show what a unit changed or proposes to, or all that the plan changed."""
    if unit is None:
        show_query(json, lambda: api.diff(plan=plan), _show_patch)
        return

    def show(out: Console, found: Diff) -> None:
        if not found.diff:
            what = "changes no file"
        elif found.applied:
            what = "is applied"
        else:
            what = "is not applied"
        say(console("err"), (f"{found.unit}: attempt {found.attempt} {what}", "dim"))
        evidence.diff(out, found)

    show_query(json, lambda: api.diff(unit, plan=plan), show)


@app.command()
def undo(unit: Unit, plan: Plan = None, yes: Yes = False, json: Json = False) -> None:
    """Take a unit's change back, unless its files have changed since."""
    show_work(json, lambda _: api.undo(unit, plan, ".", confirmer(yes)), evidence.settled, _settled_exit_code)


@app.command()
def stats(
    by: Annotated[Literal["model", "role", "kind", "brief"], Option("--by")] = "model",
    plan: Plan = None,
    json: Json = False,
) -> None:
    """Show halt rates, recovery and spend."""
    show_query(json, lambda: api.stats(plan, by=by), measures.stats)


@app.command()
def trial(
    unit: Unit,
    repeat: Annotated[
        int | None,
        Option("--repeat", min=1, max=100_000, help="Tries of each unit. Default: 10, or 1 with --sample or --expect."),
    ] = None,
    sample: Annotated[int | None, Option("--sample", min=1, max=100_000, help="Try this many of its items.")] = None,
    expect: Annotated[
        list[str] | None,
        Option("--expect", metavar="FIELD=COLUMN", help="Compare this field of the result with the item's column."),
    ] = None,
    compare: Annotated[
        bool, Option("--compare", help="Send today's brief for the rows that have a result, and list what changes.")
    ] = False,
    field: Annotated[
        list[str] | None, Option("--field", metavar="NAME", help="With --compare, look only at this field.")
    ] = None,
    model: Annotated[list[str] | None, Option("--model", help="Give it once for each model.")] = None,
    max_tokens: Annotated[
        list[int] | None, Option("--max-tokens", min=1, max=10**12, help="Or for each limit.")
    ] = None,
    plan: Plan = None,
    set_: Set = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Compare models, or a new wording, by halts, right answers and cost. Applies nothing."""
    options: dict[str, Any] = {"plan": plan, "confirm": confirmer(yes), "sample": sample, "expect": expect or ()}
    options |= {"compare": compare, "field": field or ()}
    show_work(
        json,
        lambda emit: api.trial(
            unit,
            model=model or (),
            max_tokens=max_tokens or (),
            repeat=repeat,
            inputs=_given_inputs(set_),
            on_event=emit,
            **options,
        ),
        measures.trial,
        lambda found: 3 if found.stopped else 0,
    )


@app.command()
def report(
    form: Annotated[
        formats.ReportFormat | None, Option("--format", help="Default: by the extension of --output, or else html.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Default: report.html, or standard output.")
    ] = None,
    plan: Plan = None,
    json: Json = False,
) -> None:
    """Write one HTML file that shows the whole run, or print a description for a pull request."""
    from haltline.views import html

    def description() -> str:
        return markdown.description(api.description(plan))

    def save(file: Path) -> dict[str, str]:
        is_html = formats.choose(formats.REPORTS, form, file) == "html"
        with api.writing_to(file, plan, is_named=output is not None):
            pieces = html.report(api.report(plan)) if is_html else [description()]
            with saving(file) as stream:
                for piece in pieces:
                    stream.write(piece.encode())
        return {"output": str(file)}

    if form == "markdown" and output is None:
        show_query(json, lambda: {"markdown": description()}, lambda _, found: print_exactly(found["markdown"]))
    else:
        file = output or Path("report.html")
        show_query(json, lambda: save(file), lambda out, _: say(out, f"Wrote {file}"))


@app.command("export")
def export_(
    form: Annotated[
        formats.ExportFormat | None, Option("--format", help="Default: by the extension of --output, or else jsonl.")
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Default: standard output.")] = None,
    wide: Annotated[bool, Option("--wide", help="One row for each item, with every stage's result.")] = False,
    columns: Annotated[
        str | None, Option("--columns", metavar="A,B", help="Only these columns of --wide, in this order.")
    ] = None,
    each: Annotated[
        str | None, Option("--each", metavar="BRIEF.FIELD", help="As --wide, with a row for each element of this list.")
    ] = None,
    stale: Annotated[bool, Option("--stale", help="Give stale results too, which are otherwise left empty.")] = False,
    plan: Plan = None,
) -> None:
    """Print every unit's item and result."""
    tell = partial(say, console("err"))
    with showing_errors(json=False):
        form = export.choose_format(form, output)
        exported = api.exported(plan, ".", wide=wide, columns=columns, each=each, stale=stale, on_note=tell)
        with api.writing_to(output, plan), exported as rows:
            export.write(rows, form, output)


@app.command()
def demo(
    model: Annotated[str, Option("--model", help="Default: a small one on this computer.")] = "local/smollm2",
) -> None:
    """Take a tour, on a real model, in a scratch folder. Needs no key."""
    from haltline.demo import tour

    with showing_errors(json=False):
        raise typer.Exit(tour(model))


@app.command()
def init(
    model: Annotated[str | None, Option("--model", help="Default: by the key that you have set.")] = None,
    json: Json = False,
) -> None:
    """Write a starter plan that runs as it is."""

    def show(out: Console, made: dict[str, str]) -> None:
        say(out, f"Wrote plan.yaml, for {made['model']}, and plan.schema.json for your editor. Next:")
        command(out, "haltline check")
        command(out, "haltline run")

    show_query(json, lambda: {"plan": "plan.yaml", "model": api.init(model)}, show)


@app.command()
def draft(
    goal: Annotated[str, Argument(metavar="GOAL", help="What the plan is for, in a sentence or a few.")],
    model: Annotated[str, Option("--model", help="The model that drafts the plan, and that its roles get.")],
    output: Annotated[str, Option("--output", "-o", metavar="FILE", help="A new file.")] = "plan.yaml",
    agent: Agent = None,
    plan: Lender = None,
    resend: Resend = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Have a model write a plan, for you to read. Runs nothing."""
    show_work(
        json,
        lambda emit: api.draft(goal, model, output, plan, confirmer(yes), agent=agent, resend=resend, on_event=emit),
        drafts.draft,
        lambda found: 0 if found.output else 3,
    )


@app.command()
def doctor(file: PlanFile = None, plan: Plan = None, set_: Set = None, yes: Yes = False, json: Json = False) -> None:
    """Probe the plan's providers, and try the shapes of its requests on them."""
    confirm = confirmer(yes or not sys.stdin.isatty())
    show_work(
        json,
        lambda emit: api.doctor(
            plan=file or plan, workspace=".", confirm=confirm, on_event=emit, inputs=_given_inputs(set_)
        ),
        measures.doctor,
        lambda found: 0 if found.healthy else 3,
    )


@app.command()
def schema(
    kind: Annotated[Literal["plan", "brief"], Argument(metavar="[plan|brief]")] = "plan",
    json: Annotated[bool, Option("--json", hidden=True)] = True,
) -> None:
    """Print the JSON Schema of plan files or brief files, for editors."""
    print(export.as_json(api.schema(kind), indent=True))


@app.command()
def skill(
    install: Annotated[bool, Option("--install", help="Write it where Claude Code and Codex look.")] = False,
    json: Json = False,
) -> None:
    """Print the skill that teaches your own coding agent to use haltline."""
    if install:
        show_work(
            json, lambda _: api.install_skill(), _show_installed, lambda did: 3 if "edited" in did.values() else 0
        )
    show_query(json, lambda: {"skill": api.skill()}, lambda _, found: print_exactly(found["skill"]))


@app.command()
def worker(file: Annotated[str, Argument(metavar="FILE", help="Its executor and providers, as in a plan.")]) -> None:
    """Send requests for planners on other machines, through Temporal."""
    with showing_errors(json=False), Progress() as progress:
        try:
            api.worker(file, on_event=progress)
        except Interrupted:
            raise typer.Exit(130) from None


def _given_inputs(pairs: list[str] | None) -> dict[str, str]:
    inputs = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not (name and equals):
            raise Refused("--set takes NAME=VALUE, as in: --set style=terse")
        inputs[name] = value
    return inputs


def _show_installed(out: Console, outcomes: dict[str, str]) -> None:
    words = {
        "written": "is written.",
        "unchanged": "is up to date.",
        "edited": "has been edited, so it was left as it is. To replace it, delete it and install again.",
    }
    for path, outcome in outcomes.items():
        say(out, f"{path} {words[outcome]}")


def _show_patch(out: Console, found: PlanDiff) -> None:
    for note in found.notes:
        say(console("err"), note)
    if not found.files:
        say(console("err"), (f"{found.plan} has changed no file", "dim"))
    if out.is_terminal:
        evidence.diff(out, Diff(found.plan, True, 0, found.diff))
    else:
        print_exactly(found.diff)


def _advance(plan: str | None, set_: list[str] | None, json: bool, **options: Any) -> None:
    def work(emit: Progress, on_unit: api.UnitSink) -> PlanSummary:
        return api.advance(plan, inputs=_given_inputs(set_), on_event=emit, on_unit=on_unit, **options)

    narrowed = bool(options["only"] or options["limit"])
    show_run(
        json, work, partial(_run_exit_code, narrowed=narrowed, detached=options["detach"], renews=options["redo_stale"])
    )


def _run_exit_code(found: PlanSummary, *, narrowed: bool, detached: bool, renews: bool) -> int:
    """Pending units are no failure if the command was narrowed, and stale ones are none unless it `renews` them."""
    if detached and found.status.batches:
        return 5
    fine = ("done", "skipped", "pending") if narrowed else ("done", "skipped")
    if found.status.stopped or found.status.uncommitted or any(state not in fine for state in found.whole.counts):
        return 3
    return 0 if narrowed or (found.whole.is_finished and not (renews and found.whole.stale)) else 3


def _settled_exit_code(found: Settled) -> int:
    return 0 if found.passed and not found.uncommitted else 3
