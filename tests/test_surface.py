"""What programs may rely on. To add to it on purpose: python tests/test_surface.py > tests/surface.txt"""

import inspect
from pathlib import Path
from typing import Literal, get_args, get_origin

import msgspec
import typer

import haltline
import haltline.tools
from haltline.briefs import models
from haltline.cli import app
from haltline.protocol import errors, results
from haltline.protocol.drafts import Draft
from haltline.protocol.faults import STOP_RULE

PRINTED = ["Status", "UnitDetail", "Inspection", "Settled", "Queue", "Diff", "Check", "Stats", "Trial", "Doctor", "Row"]


def commands():
    group = typer.main.get_command(app)
    for name, command in {"haltline": group, **group.commands}.items():
        yield f"command {name}"
        yield from (f"command {name} {flag}" for param in command.params for flag in param.opts if flag.startswith("-"))


def keys():
    for name, model in vars(models).items():
        if isinstance(model, type) and issubclass(model, models.Keys) and model is not models.RoleKeys:
            for key, field in model.model_fields.items():
                line = f"key {name.removesuffix('Keys')}.{field.alias or key}"
                choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
                yield from (line, *(f"{line} {choice}" for choice in choices))


def fields():
    kinds = [
        Draft,
        haltline.Log,
        *(
            getattr(results, name)
            for name in (*PRINTED, "Event", "Proposal", "SheetRead", "SheetWritten", "Verdict", "Settlement")
        ),
    ]
    for name, schema in msgspec.json.schema_components(kinds)[1].items():
        for field, shape in schema.get("properties", {}).items():
            choices = [choice for each in shape.get("anyOf", [shape]) for choice in each.get("enum", []) if choice]
            yield from (f"field {name}.{field}{choice}" for choice in ["", *(f" {choice}" for choice in choices)])


def python():
    for module in (haltline, haltline.tools):
        for name in module.__all__:
            yield f"python {module.__name__}.{name}"
            if inspect.isfunction(value := getattr(module, name)):
                for number, each in enumerate(inspect.signature(value).parameters.values()):
                    place = "by keyword" if each.kind == each.KEYWORD_ONLY else f"at {number}"
                    default = "" if each.default is each.empty else f"={each.default!r}"
                    yield f"python {module.__name__}.{name}({each.name}{default}) {place}"


def surface():
    codes = [f"exit {kind.__name__} {kind.exit_code}" for kind in errors.HaltlineError.__subclasses__()]
    rules = [f"fault {kind} {rule.category} {rule.lifted_by}" for kind, rule in STOP_RULE.items()]
    apis = [f"api {api}" for api in get_args(models.Api)]
    return sorted({*commands(), *keys(), *fields(), *python(), *codes, *rules, *apis})


def test_the_public_surface_is_as_pinned():
    pinned = set(Path(__file__).with_name("surface.txt").read_text().splitlines())
    assert pinned - set(surface()) == set(), "a released name is gone"
    assert set(surface()) - pinned == set(), "a new name is a promise: pin it on purpose"


if __name__ == "__main__":
    print("\n".join(surface()))
