"""One commit for each done unit, of that unit's files and nothing else."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from haltline.planner import process
from haltline.planner.run import Run
from haltline.protocol import events as ev
from haltline.protocol.errors import Refused


class GitError(Exception):
    pass


def require_repository(root: Path) -> None:
    if not shutil.which("git"):
        raise Refused("--commit needs git, which is not installed")
    for asked in (["rev-parse", "--show-toplevel"], ["var", "GIT_AUTHOR_IDENT"], ["var", "GIT_COMMITTER_IDENT"]):
        answer = subprocess.run(["git", *asked], cwd=root, capture_output=True, text=True, check=False)
        if answer.returncode:
            said = answer.stderr.strip().rpartition("\n")[2]
            raise Refused(f"--commit needs a git repository, with user.name and user.email set. git says: {said}")


async def commit_if_owed(run: Run, unit: str) -> None:
    state = run.board.state.of(unit)
    if not (state.owes_commit and state.done and state.focus and state.focus.reply):
        return
    summary = run.clean(run.board.contents.shown_reply(state.focus.reply).summary, 2000)
    subject = f"{unit}: {summary}"
    message = subject if len(subject) <= 72 else f"{subject[:69]}...\n\n{summary}"
    files = [c.path for c in state.done.changes if run.board.files.digest(c.path) == c.after]  # none edited since
    try:
        async with run.git:
            await run.record.durable()
            run.record(unit, ev.Committed(await _commit(run.plan.root, run.child_environ, files, message)))
    except GitError as error:
        run.notes.append(run.clean(f"{unit} is done, but git did not commit it; resume tries again. git: {error}", 600))


async def _commit(root: Path, env: Mapping[str, str], paths: Sequence[str], message: str) -> str | None:
    """The commit's id, or None if git sees no change. Whatever else is staged stays staged."""

    async def git(*args: str) -> str:
        code, output = await process.run(["git", "--literal-pathspecs", *args], root, env, 600)
        if code != 0:
            raise GitError(output.strip() or f"git {args[0]} failed")
        return output.strip()

    changed, added = [], []
    for path in paths:
        state = await git("status", "--porcelain", "--untracked-files=all", "--", path)
        if state and (os.path.lexists(root / path) or not state.startswith("A")):  # ignored files have no state
            changed.append(path)
            added += [path] * state.startswith("??")
    if not changed:
        return None
    try:
        if added:
            await git("add", "--intent-to-add", "--", *added)
        await git("commit", "--quiet", "--only", "--message", message, "--", *changed)
    except GitError:
        if added:
            await git("rm", "--quiet", "--cached", "--ignore-unmatch", "--", *added)
        raise
    return await git("rev-parse", "HEAD")
