"""The questions about a plan need only the ledger, and get fuller answers when the plan can be read too."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import islice
from typing import Any, Literal, get_args

from msgspec import structs

from haltline.briefs.expand import Unit
from haltline.commands.queries import halts, waiting
from haltline.commands.queries.daily_budget import daily_notes
from haltline.commands.queries.proposed import proposed_change
from haltline.commands.queries.roster import roster_of
from haltline.commands.queries.summary import Viewer
from haltline.commands.queries.tickets import OpenTickets, Pile, line_up
from haltline.planner.inputs.facts import Inputs, UnitInputs
from haltline.planner.inputs.feedback import authors_of, rework_loop
from haltline.planner.inputs.freshness import FRESH
from haltline.planner.inputs.lasting import has_lasting_result
from haltline.planner.inputs.owed_commits import notes_on_waiting
from haltline.planner.inputs.versions import version
from haltline.planner.rules.advising.advice import Adviser, Circumstances
from haltline.planner.rules.advising.correctable import field_to_correct
from haltline.planner.rules.advising.cures import Cure, cures
from haltline.planner.rules.advising.diagnosis import diagnosis, who_broke_it, why_rework_ended
from haltline.planner.rules.advising.plan_edits import preventions, split_by_file
from haltline.planner.rules.rework import Loop
from haltline.planner.rules.strays import Strays, strays_of
from haltline.protocol import excerpts, redact, results
from haltline.protocol.errors import Refused, nearest
from haltline.protocol.events import BatchSubmitted
from haltline.protocol.faults import Fault
from haltline.protocol.ids import UnitId
from haltline.protocol.results import Suggestion
from haltline.protocol.summary import FEW_UNITS, PlanSummary, Summary
from haltline.protocol.wording import some
from haltline.runs import corrections, diffs, disputes, evidence, tickets
from haltline.runs.attempt import Attempt
from haltline.runs.batch import Queue
from haltline.runs.bodies import read_body
from haltline.runs.contents import Contents
from haltline.runs.index import standing as index
from haltline.runs.index.paged import PagedState
from haltline.runs.state import UNTOUCHED
from haltline.runs.storage.ledger import Ledger

_GOES_LIVE = "An experiment or a revision does not go in a batch: it is sent live, at the full price."


@dataclass
class PlanReader:
    """A unit is given by its id together with its `Unit`, which is None if only the ledger knows of it."""

    name: str
    ledger: Ledger
    state: PagedState
    contents: Contents
    inputs: Inputs | None  # None while the plan cannot be read
    running: bool = False
    adviser: Adviser = field(default_factory=Adviser)
    notes: list[str] = field(default_factory=list)
    problem: results.Problem | None = None  # the mistake for which the plan's file cannot be read
    _summary: PlanSummary | None = None

    def __post_init__(self) -> None:
        self._viewer = Viewer(self.state, self.contents, self.inputs, self.running)
        catalog = self.inputs.catalog if self.inputs else None
        self.roster = cache(partial(roster_of, catalog=catalog, state=self.state, contents=self.contents))
        self._tally = cache(partial(halts.tally, self.state))
        self._cures = cache(partial(halts.cures, self.ledger, self.name, self.state))
        self._other_models = cache(halts.other_models)
        self._halted_canary = cache(waiting.halted_canary)

    def briefs(self) -> dict[str, list[str]]:
        if self.inputs:
            return {brief.id: list(brief.needs) for brief in self.inputs.catalog.plan.briefs.values()}
        return {brief.id: brief.needs for brief in self.state.outline}

    def units(self) -> Iterator[tuple[str, Unit | None]]:
        for brief_id in self.briefs():
            yield from self.roster(brief_id)

    def units_where(self, is_wanted: Callable[[index.Standing], bool]) -> list[tuple[str, Unit | None]]:
        """Only units that have a record are found. They come in the plan's order."""
        places = {brief_id: place for place, brief_id in enumerate(self.briefs())}
        found = []
        for unit_id, standing in self.state.units_where(lambda each: each.brief in places and is_wanted(each)):
            if (number := self.roster(standing.brief).number(unit_id)) is not None:
                found.append((places[standing.brief], number, standing.brief, unit_id))
        return [(unit_id, self.roster(brief_id).unit(unit_id)) for _, _, brief_id, unit_id in sorted(found)]

    def find(self, unit_id: str) -> Unit | None:
        """A unit that has left the plan gives None. One that was never in it raises Refused."""
        brief_id, briefs = UnitId.parse(unit_id).brief, self.briefs()
        roster = self.roster(brief_id) if brief_id in briefs else None
        if roster and roster.number(unit_id) is not None:
            return roster.unit(unit_id)
        if self.state.of(unit_id) is not UNTOUCHED:
            return None
        known = [name for name, _ in islice(roster, 5000)] if roster else list(briefs)
        hint = nearest(unit_id, known[:5000]) or f"some that it has: {', '.join(known[:5])}"
        raise Refused(f'plan {self.name} has no unit "{unit_id}"; {hint}')

    def view(self, unit_id: str, unit: Unit | None) -> results.Unit:
        return self._viewer.view(unit_id, unit)

    def views(self) -> Iterator[results.Unit]:
        return (self.view(unit_id, unit) for unit_id, unit in self.units())

    def summary(self) -> PlanSummary:
        """The summary is worked out once, as things stand when it is first asked for."""
        if self._summary is None:
            summaries = {brief_id: self._viewer.summary(brief_id, self.roster(brief_id)) for brief_id in self.briefs()}
            briefs = {brief_id: summary for brief_id, summary in summaries.items() if summary.counts}
            whole = Summary.of_all(briefs.values())
            few = list(self.views()) if whole.counts.total() <= FEW_UNITS else []
            self._summary = PlanSummary(self._status(whole, briefs), whole, briefs, few, self._see_a_log(whole))
        return self._summary

    def status(self) -> results.Status:
        return structs.replace(self.summary().status, units=list(self.views()))

    def plan_suggestions(self, whole: Summary) -> list[Suggestion]:
        if self.running:
            return []
        for_groups = list(self._group_suggestions.values())
        return self.adviser.for_plan(whole, for_groups, has_batches_out=bool(self.state.batches_out))

    def detail(self, unit_id: str, unit: Unit | None) -> results.UnitDetail:
        history, view = self.state.of(unit_id), self.view(unit_id, unit)
        around = self._circumstances(unit_id, unit)
        suggestions = self._suggestions(view, unit, around)
        if see_log := self.adviser.see_log(unit_id, history, is_running=view.state == "running"):
            suggestions.append(see_log)
        explained = list(self._diagnosis(unit_id, unit))
        if any(self._goes_live(UnitId.parse(each.unit or "").brief, each) for each in suggestions):
            explained.append(_GOES_LIVE)
        detail = results.UnitDetail(
            **structs.asdict(view),
            place=self._place(unit_id, unit),
            diagnosis=" ".join(explained),
            next=list(dict.fromkeys(each.command for each in suggestions)),
            advice=[results.Advice(each.text, each.command, each.lines) for each in suggestions],
            cures=self._cures_for(history.open_ticket.fault) if history.open_ticket else {},
            attempts=[
                evidence.attempt_view(history, each, self.contents, self._batch_name) for each in history.attempts
            ],
            decisions=[
                results.Decision(
                    d.choice,
                    d.by,
                    evidence.moment(at),
                    d.note,
                    d.allowed,
                    d.dropped,
                    corrections.changes_of(history, d, self.contents),
                    d.route,
                )
                for at, d in history.decisions
            ],
            prevention=self._prevention(unit, around),
            version=self.version(unit_id, unit),
            proposed=self.proposed(unit_id),
            dispute=disputes.standing(history, self.contents),
        )
        adviser = self.inputs.catalog.plan.adviser if self.inputs else None
        return adviser(detail) if adviser else detail

    def version(self, unit_id: str, unit: Unit | None) -> str:
        return self.inputs.versions.of(unit) if self.inputs and unit else version(self.state.of(unit_id))

    def proposed(self, unit_id: str) -> Any:
        """The result waits for a person, or stands. A unit that is skipped, or is to be sent again, has none."""
        history = self.state.of(unit_id)
        name = history.proposed_reply if history.state in ("done", "held", "halted") else None
        return self.contents.sealed_reply(name).result if name else None

    def suggestions(self, view: results.Unit, unit: Unit | None) -> list[Suggestion]:
        return self._suggestions(view, unit, self._circumstances(view.id, unit))

    def diff(self, unit_id: str) -> results.Diff | None:
        """The diff shows a unit's change, or else its kept reply's, or a coding agent's change so far."""
        found = proposed_change(self.state.of(unit_id), self.contents, self.inputs)
        if found is None:
            return None
        text = diffs.unified(found.changes, lambda name: found.read(name).decode(errors="replace"))
        return results.Diff(unit_id, found.applied, found.attempt.number + 1, text)

    def last_request(self, unit_id: str) -> dict[str, Any]:
        for attempt in reversed(self.state.of(unit_id).attempts):
            for request in reversed(attempt.requests):
                if request.sent.conversation:
                    return read_body(request.sent.conversation, self.contents.sealed_value)
        raise Refused(f"no coding agent has sent a request for {unit_id}. For a prompt, see: haltline check --prompts")

    @cached_property
    def open_tickets(self) -> OpenTickets:
        briefs = {standing.brief for standing in self.state.standings() if standing.ticket}
        return OpenTickets(self.state, {name: self.roster(name) for name in self.briefs() if name in briefs})

    def queue(self) -> results.Queue:
        open_ = self.units_where(lambda standing: bool(standing.ticket) and not standing.batch)
        found = [tickets.ticket(name, self.state.of(name), self.version(name, unit)) for name, unit in open_]
        found.sort(key=lambda ticket: tickets.URGENCY[ticket.priority])
        return results.Queue(found, [self._ticket_group(pile) for pile in self.open_tickets.piles])

    def _ticket_group(self, pile: Pile) -> results.TicketGroup:
        labels = pile.kind, pile.cause
        commands = dict.fromkeys(each.command for key, each in self._group_suggestions.items() if key[1:] == labels)
        return results.TicketGroup(pile.priority, *labels, list(pile.units()), self._cures(*labels), list(commands))

    def _suggestions(self, view: results.Unit, unit: Unit | None, around: Circumstances) -> list[Suggestion]:
        has_left_the_plan = self.inputs and not unit
        if view.state == "running" and not self.running:
            return [self.adviser.collect()]
        if view.state == "running" or has_left_the_plan:
            return []
        history, first = self.state.of(view.id), []
        if (
            self.inputs
            and unit
            and view.state == "pending"
            and (canary := self._halted_canary(self.inputs, unit.brief))
        ):
            return [self.adviser.see_canary(canary)]
        if unit and history.fault and (loop := self._rework(unit)):
            first = list(self.adviser.for_rework(loop))
        return [*first, *self.adviser.for_unit(view.id, history, around)]

    def _circumstances(self, unit_id: str, unit: Unit | None) -> Circumstances:
        history, brief_file = self.state.of(unit_id), self._place(unit_id, unit).rpartition(":")[0]
        if not (self.inputs and unit and (history.state != "done" or self._viewer.condition(unit) != FRESH)):
            return Circumstances(brief_file=brief_file)
        inputs, catalog, judged = self.inputs.of(unit), self.inputs.catalog, []
        waits_for = catalog.upstream_of(unit).waits_for
        for author in authors_of(catalog.plan, unit.brief):
            names = catalog.own_units(unit, author.id) if author.id in unit.brief.row_needs else [author.id]
            judged += [name for name in names if name not in waits_for]
        settled = [
            each.id for each in map(catalog.find, judged) if each and has_lasting_result(each, self.state.of(each.id))
        ]
        kept_reply = history.current and history.current.reply
        wrong = field_to_correct(unit, history, self.contents.sealed_reply(kept_reply)) if kept_reply else None
        if not history.fault:
            return Circumstances(inputs.facts, brief_file, judged, to_correct=wrong)
        tally = self._tally(unit.brief)
        ways: list[Cure] = []
        if not (waits_for or inputs.facts.skip):
            ways = list(cures(history, inputs.facts, self._models_for(inputs, history.fault), tally.longest_passed))
        split = [self.contents.secrets.seal(line) for line in split_by_file(unit.brief)]
        strays, kept = Strays(), history.last_valid
        if kept and kept.reply and kept.latest_fault and kept.latest_fault.kind == "out_of_scope" and not waits_for:
            strays = strays_of(unit, history, kept, self.contents.sealed_reply(kept.reply))
        return Circumstances(inputs.facts, brief_file, judged, tally, ways, split, strays, wrong, settled)

    def _models_for(self, inputs: UnitInputs, failure: Fault) -> list[str]:
        assert self.inputs
        others = self._other_models(self.inputs.catalog.plan, inputs.unit.brief)
        models = [model for model in others if not inputs.material.why_not_for(model)]

        def times_cured(model: str) -> int:
            return sum(count for cure, count in self._cures_for(failure).items() if model in cure.split())

        return sorted(models, key=times_cured, reverse=True)

    @cached_property
    def _group_suggestions(self) -> dict[tuple[str, str, str], Suggestion]:
        """The keys are brief, kind and cause, and the largest group comes first."""
        if self.running or not self.inputs:
            return {}
        halted = {standing.brief for standing in self.state.standings() if standing.halt}
        ranked = []
        for number, brief in enumerate(self.inputs.catalog.plan.briefs.values()):
            if brief.id in halted and self._tally(brief).most_have_passed:
                by_cause = line_up(self.state, brief.id, self.roster(brief.id), lambda standing: standing.halt)
                ranked += [(-each.count, number, each.first, (brief.id, *halt)) for halt, each in by_cause.items()]
        suggestions = {}
        for *_, key in sorted(ranked):
            unit = self._speaker(*key)
            if unit and (
                found := self.adviser.for_group(unit.id, self.state.of(unit.id), self._circumstances(unit.id, unit))
            ):
                suggestions[key] = found
        return suggestions

    def _speaker(self, brief_id: str, *halt: str) -> Unit | None:
        """The unit that has tried least speaks for its group. The command leaves out those that have had it."""
        roster = self.roster(brief_id)
        by_tries = line_up(self.state, brief_id, roster, lambda each: each.tries if each.halt == halt else None)
        _, unit_id = by_tries[min(by_tries)].first
        return roster.unit(unit_id)

    def _prevention(self, unit: Unit | None, around: Circumstances) -> list[str]:
        if not (self.inputs and unit and (failure := self.state.of(unit.id).fault)):
            return []
        if (current := self.state.of(unit.id).current) and current.is_second:  # A fallback is only for the first.
            around = replace(around, cures=())
        plan, is_rare = self.inputs.catalog.plan, around.tally.most_have_passed
        if unit.brief.for_each is None and failure.category == "logical":
            return []  # a lone unit is better mended than given a fallback
        return list(preventions(plan, unit.brief, failure, around.cures, is_rare=is_rare))

    def _see_a_log(self, whole: Summary) -> Suggestion | None:
        """One agent stands for all: one that is at work, or else one that has halted, or else the first."""
        at_work = self.state.unfinished() if self.running else []
        halted = [halts.first[0] for halts in whole.causes()]
        plan = self.inputs.catalog.plan if self.inputs else None
        with_agents = [brief.id for brief in plan.briefs.values() if brief.agent] if plan else []
        firsts = [unit_id for brief_id in with_agents for unit_id, _ in islice(self.roster(brief_id), 1)]
        for unit_id in [*at_work, *halted, *firsts]:
            if found := self.adviser.see_log(unit_id, self.state.of(unit_id), is_running=unit_id in at_work):
                return found
        return None

    def _status(self, whole: Summary, briefs: dict[str, Summary]) -> results.Status:
        state: Literal["done", "halted", "incomplete", "running"]
        if self.running:
            state = "running"
        elif whole.is_finished:
            state = "done"
        elif whole.counts["halted"]:
            state = "halted"
        else:
            state = "incomplete"
        commands = [each.command for each in self.plan_suggestions(whole)]
        notes = list(self.notes)
        if self.inputs:
            notes += daily_notes(self.inputs.catalog.plan.budget, self.state.recent)
            notes += waiting.broken_items(self.inputs.catalog)
        if self.inputs and not self.running:
            notes += waiting.reasons(self.inputs, whole, briefs)
            notes += notes_on_waiting(self.inputs)
        if any(self._goes_live(brief_id, each) for (brief_id, _, _), each in self._group_suggestions.items()):
            notes.append(_GOES_LIVE)
        notes += [
            _about_queue(model, queue)
            for model, queue in self.state.queues.items()
            if state != "done" and queue.is_telling
        ]
        submitted = [batch.submitted for batch in self.state.batches_out.values() if batch.submitted is not None]
        return results.Status(
            self.name,
            state,
            self.state.spent.total,
            [],
            notes=notes,
            next=commands,
            batches=len(submitted),
            batches_since=evidence.moment(min(submitted)) if submitted else None,
            counts={word: whole.counts[word] for word in get_args(results.UnitState)},
        )

    @cached_property
    def _batch_ids(self) -> dict[str, str]:
        """The provider's id for each label is read from the ledger, since the state drops a finished batch."""
        events = (event for _, (_, _, event) in self.ledger.read_some(self.name, []))
        return {event.label: event.id for event in events if isinstance(event, BatchSubmitted)}

    def _batch_name(self, label: str) -> str:
        return self._batch_ids.get(label, label)

    def _goes_live(self, brief_id: str, suggestion: Suggestion) -> bool:
        brief = self.inputs.catalog.plan.briefs.get(brief_id) if self.inputs else None
        return bool(brief and brief.keys.batch) and suggestion.action in ("experiment", "revise")

    def _place(self, unit_id: str, unit: Unit | None) -> str:
        if unit:
            return unit.brief.file_and_line
        brief_id = UnitId.parse(unit_id).brief
        return next((brief.place for brief in self.state.outline if brief.id == brief_id), "")

    def _diagnosis(self, unit_id: str, unit: Unit | None) -> Iterator[str]:
        history = self.state.of(unit_id)
        if self.inputs and not unit:
            yield "It is no longer in the plan."
        if history.is_deferred:
            return
        if self.inputs and unit and history.state == "pending":
            if waits_for := self.inputs.catalog.upstream_of(unit).waits_for:
                yield f"It waits for {some(waits_for, 5)}."
            elif source := self.inputs.freshness.stale_source(unit):
                yield f"It waits for {source}, which is stale. Nothing is sent on top of a stale result."
        if ticket := history.open_ticket:
            yield diagnosis(ticket.fault, history.attempts[ticket.attempt])
        if self.inputs and unit and not history.is_settled and (canary := self._halted_canary(self.inputs, unit.brief)):
            if canary == unit_id:
                yield f"It is the canary of {unit.brief.id}, so the other items wait for it."
            elif history.state == "pending":
                yield f"It waits for {canary}, the canary of its brief, which is halted."
        loop = self._rework(unit) if unit and history.fault else None
        if loop and (why := why_rework_ended(loop, self._last_words)):
            yield why
        yield from self._blame(unit_id)

    def _blame(self, unit_id: str) -> Iterator[str]:
        """A check says what was found out about its failure, and so does a unit that was reworked for that."""
        history = self.state.of(unit_id)
        if (blame := history.blame) and history.current:
            if history.fault and blame.attempt == history.current.number:
                yield who_broke_it(blame)
            elif blame.guilty:
                yield f"It failed earlier. {who_broke_it(blame)}"
        mark = history.latest.started.rework if history.attempts else None
        blame = self.state.of(mark.judge).blame if mark else None
        if mark and blame and blame.work == mark.work and any(each.unit == unit_id for each in blame.guilty):
            yield f"It was sent back by {mark.judge}. {who_broke_it(blame)}"

    def _rework(self, unit: Unit) -> Loop | None:
        return rework_loop(self.inputs, unit) if self.inputs else None

    def _last_words(self, attempt: Attempt) -> str:
        text = attempt.last_received.sample if attempt.last_received else None
        if attempt.verifies:
            text = redact.output(self.contents.sealed_text(attempt.verifies[-1].output), self.contents.secrets)
        return excerpts.in_a_line(text or "", 300)

    def _cures_for(self, failure: Fault) -> dict[str, int]:
        return self._cures(failure.kind, failure.cause)


def _about_queue(model: str, queue: Queue) -> str:
    limits = [f"{queue.most_tokens:,} tokens at a time"] if queue.most_tokens else []
    if queue.most_bytes:
        limits.append(f"{queue.most_bytes:,} bytes each")
    said = f"Batches for {model} go in waves" + (f", with at most {' and '.join(limits)}." if limits else ".")
    return f"{said} The last refusal cost nothing: {queue.refusal.message}" if queue.refusal else said
