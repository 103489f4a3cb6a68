"""Every command takes `--branch`. It is added here once, and the API finds it in `chosen_branch`."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from haltline.protocol.suggested import chosen_branch

_HELP = "Work on this git branch, made from HEAD if it is new, and leave your own files alone."


class WithBranch(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for command in self.commands.values():
            command.params.append(_OPTION)


def _choose(ctx: typer.Context, name: str | None) -> None:
    token = chosen_branch.set(name)
    ctx.call_on_close(lambda: chosen_branch.reset(token))
    ctx.ensure_object(dict)["branch"] = name  # for what the process says once the command is over


_FLAG = typer.Option("--branch", metavar="NAME", help=_HELP, callback=_choose, expose_value=False)
_holder = typer.Typer(add_completion=False)


@_holder.command()
def _with_only_that(branch: Annotated[str | None, _FLAG] = None) -> None:
    """Typer makes an option only from a function's parameter."""


_OPTION = typer.main.get_command(_holder).params[0]
