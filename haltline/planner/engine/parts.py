"""The parts of an open workspace each own their changing state, so this bundle never changes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from haltline.briefs.plan import Plan
from haltline.planner.engine.batches.batches import Batches
from haltline.planner.engine.control import Control
from haltline.planner.engine.floor import Floor
from haltline.planner.engine.landing.merging import MergeQueue
from haltline.planner.engine.outcomes import Outcomes
from haltline.planner.engine.sending.budget import Budget
from haltline.planner.engine.sending.pacing import Pace
from haltline.planner.inputs.assignments import Assignments
from haltline.planner.inputs.catalog import Catalog
from haltline.planner.inputs.facts import Inputs
from haltline.protocol.ports import Sender
from haltline.runs.recorder import Recorder
from haltline.subagents.tools.toolbox import Toolbox
from haltline.workspace.parts import Workspace


@dataclass(frozen=True)
class Engine:
    plan: Plan
    environ: Mapping[str, str]
    recorder: Recorder  # the ledger, and the state that is folded from it
    workspace: Workspace  # the files, and their lock
    catalog: Catalog  # which units there are
    inputs: Inputs  # what each is shown
    assignments: Assignments  # the request that this comes to
    control: Control  # whether to go on, and what to tell the person
    budget: Budget
    paces: Mapping[str, Pace]  # by provider
    sender: Sender
    deferred: Batches  # the requests that are answered later
    outcomes: Outcomes  # what has come of requests that were held elsewhere
    toolbox: Toolbox
    halted_by_recovery: frozenset[str]
    merge_queue: MergeQueue = field(default_factory=MergeQueue)  # whose turn it is to change the files
    floor: Floor = field(default_factory=Floor)  # what is running, for this command and for decisions that join it
    is_guest: bool = False  # This is such a decision's bundle, which has a control of its own.
