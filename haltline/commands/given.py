"""A plan is loaded with the inputs that are given now, and with those that the ledger remembers."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from haltline.briefs.connections.credentials import secrets_of
from haltline.briefs.load import load
from haltline.briefs.plan import Plan
from haltline.protocol.drafts import is_draft
from haltline.protocol.secrets import Secrets
from haltline.runs.contents import Contents
from haltline.runs.storage.ledger import for_reading

_MARK = "[credential "


def load_with_inputs(root: Path, source: str | Mapping[str, Any], given: Mapping[str, Any] | None = None) -> Plan:
    plan = _with_inputs(root, source, given or {})
    if not is_draft(plan.name):
        return plan
    from haltline.commands.drafting.rules import with_its_rules

    return with_its_rules(plan)


def _with_inputs(root: Path, source: str | Mapping[str, Any], given: Mapping[str, Any]) -> Plan:
    plan = load(root, source, given=given)
    if not plan.keys.inputs:
        return plan
    with for_reading(root) as ledger:
        name = ledger.inputs(plan.name)
        stored: dict[str, str] = Contents(ledger, Secrets()).sealed_value(name) if name else {}
        is_sealed = name is not None and ledger.get(name)[1]
    if stored:
        plan = load(root, source, given=given, remembered=stored)
    secrets = secrets_of(plan, os.environ)  # which can depend on an input, through a model's provider
    if is_sealed:
        restored = {name: secrets.unseal(value) for name, value in stored.items()}
        plan = load(root, source, given=given, remembered=restored)
        for name in plan.given.keys() - given.keys():
            if _MARK in plan.given[name]:
                message = f'the input "{name}" held a credential, which is never stored, and is no longer set'
                plan.problems.append(plan.at("inputs", name).problem(message, f"give it again: --set {name}=VALUE"))
    for brief in plan.briefs.values():
        if any(secrets.spans(text) for text in (*brief.inputs_in_paths.values(), *brief.models)):
            plan.problems.append(brief.place.problem("an input would put a credential into a path or a model's name"))
    return plan
