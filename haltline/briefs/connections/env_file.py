"""A plan's env_file supplies only the variables that the plan names."""

import io
import os
from collections.abc import Iterator

from haltline.briefs.plan import Plan
from haltline.briefs.source import Place, Unreadable, decode, read_bytes


def read_env_file(plan: Plan) -> dict[str, str]:
    """The file's mistakes are added to the plan's. None quotes a line, since any line may hold a credential."""
    file = plan.keys.env_file
    if file is None:
        return {}
    if not os.path.lexists(plan.root / file):  # as in CI, where the environment has it all
        message = f"there is no {file}, so variables come only from the environment"
        plan.problems.append(plan.at("env_file").problem(message, warning=True))
        return {}
    try:
        text = decode(read_bytes(plan.root, file), file)
    except Unreadable as error:
        plan.problems.append(error.problem)
        return {}
    from dotenv.main import resolve_variables
    from dotenv.parser import parse_stream

    pairs = []
    for line in parse_stream(io.StringIO(text, newline=None)):
        if line.error or (line.key and line.value is None):
            written = line.original.string  # it starts with any empty lines above it
            number = line.original.line + written.removesuffix(written.lstrip()).count("\n")
            hint = "write NAME=value, and close any quotes"
            plan.problems.append(Place(file, number).problem("this line sets no variable", hint, warning=True))
        elif line.key:
            pairs.append((line.key, line.value))
    values = resolve_variables(pairs, override=False)
    return {name: value for name in _named(plan) if (value := values.get(name)) is not None}


def _named(plan: Plan) -> Iterator[str]:
    """Every built-in provider's key counts as named, because a command's --model may choose any provider."""
    for provider in plan.providers.values():
        yield from provider.credential_variables
        if provider.base_url_env:
            yield provider.base_url_env
    yield from plan.keys.notify
    yield from plan.sandbox_variables
    for server in plan.servers.values():
        yield from server.env
        if server.key_env:
            yield server.key_env
