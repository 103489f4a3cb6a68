"""What a run would send, and the most that it could cost. Nothing is sent or written."""

import os

from haltline.briefs.credentials import secrets_of
from haltline.briefs.plan import Brief, Plan
from haltline.planner import assign, choose, preflight, prompt
from haltline.planner.board import Board
from haltline.planner.claims import Claimer, Claims
from haltline.planner.prices import Prices
from haltline.protocol import redact
from haltline.protocol.results import BriefCheck, Check, Problem
from haltline.runs.contents import Contents
from haltline.runs.ledger import for_reading
from haltline.runs.state import State


def check(plan: Plan) -> Check:
    with for_reading(plan.root) as ledger:
        board = Board(plan, State(ledger.read(plan.name)), Contents(ledger, secrets_of(plan, os.environ)))
        problems = preflight.find_problems(board, os.environ, sends=False)
        preflight.require_sound(problems)
        prices = Prices(plan)
        briefs = [_brief(board, prices, brief) for brief in plan.briefs.values()]
        units, requests = sum(each.units or 0 for each in briefs), sum(each.requests for each in briefs)
        cost = choose.total([each.cost_usd for each in briefs])
        return Check(plan.name, units, requests, cost, briefs, problems + _serial(board))


def _brief(board: Board, prices: Prices, brief: Brief) -> BriefCheck:
    """The worst case has one request for each unit and turn, at its longest, with no retry or fallback."""
    listing, model = board.listing(brief), brief.keys.model
    left = [u for u in listing.units if board.state.of(u.id).state not in ("done", "skipped") or board.stale(u)]
    turns = brief.keys.max_turns if brief.has_tools else 1
    costs, files, words, largest = [], [], None, 0
    for unit in left if model and listing.known else ():
        now = assign.situation(board, unit)
        if now.facts.request.model:
            request = assign.assignment(board, now, now.facts.request, []).request
            costs.append(prices.worst_case(request)[1])
            parts = (
                request.prompt.system,
                *sum(request.prompt.examples, ()),
                request.prompt.shared,
                request.prompt.own,
            )
            largest = max(largest, sum(len(part.encode()) for part in parts))
            if words is None:
                files = list(dict.fromkeys([*now.own.texts, *now.context.texts]))
                words = redact.sample("\n\n".join(filter(None, parts)), board.contents.secrets, size=20_000)[0]
    # What tools return, and items that are not yet known, have no bound until they come.
    cost = None if (brief.has_tools and costs) or not listing.known else choose.total(costs)
    why = prompt.why_not_native(brief, board.plan.provider_of(model)[0]) if model else None
    return BriefCheck(
        brief.id,
        model,
        list(brief.needs),
        len(listing.units) if listing.known else None,
        len(left) if listing.known else None,
        model and ("prompt" if why else "native"),
        why,
        files,
        largest,
        len(costs) * turns,
        cost,
        words,
    )


def _serial(board: Board) -> list[Problem]:
    """Where shared files make units take turns that `needs` does not."""
    claimer, earlier, units = Claimer(board.plan), Claims(), list(board.units())
    ancestors: dict[str, set[str]] = {}
    for brief in board.plan.briefs.values():
        ancestors[brief.id] = set(brief.needs).union(*(ancestors[name] for name in brief.needs))
    found: dict[tuple[str, str], Problem] = {}
    for rank, unit in enumerate(units):
        claims, brief = claimer.claims(unit), unit.brief
        if (clash := earlier.clash(claims, rank)) and (other := units[clash[0]].brief).id not in ancestors[brief.id]:
            path, place = clash[1], brief.at("allowed_files" if unit.allowed else "context_files")
            message, hint = f'"{brief.id}" waits for "{other.id}", because they share {path}', ""
            if other is brief:
                message = (
                    f'the items of "{brief.id}" share {path}, so they run one by one, each shown all earlier output'
                )
                hint = 'give each its own file, as in "out/{{ item }}.txt"'
            found.setdefault((brief.id, other.id), place.problem(message, hint, warning=True))
        earlier.add(rank, claims)
    return list(found.values())
