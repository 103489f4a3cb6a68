"""A revision's summary tells only of its own round, so that of a whole change is put together from several."""

from haltline.protocol import redact
from haltline.runs.attempt import Attempt
from haltline.runs.contents import Contents
from haltline.runs.history import UnitHistory

_CHARS = 4000  # of each round's summary


def whole_summary(history: UnitHistory, contents: Contents, *, since: int = 0) -> str:
    """The work's first summary is followed by those of later rounds. Attempts before `since` are left out."""
    assert history.author
    last = history.author.number
    rounds: list[Attempt] = []
    for attempt in reversed(history.attempts[min(since, last) : last + 1]):
        failure = attempt.first_fault
        if attempt.reply and (attempt.passed or (failure and failure.kind == "verify_failed")):
            rounds.insert(0, attempt)
        if attempt.origin not in ("rework", "revision", "cross_check"):
            break
    later = [each for each in rounds[1:] if each.passed and each.judged and each.judged.changes]
    texts = (contents.sealed_reply(each.reply).summary for each in (*rounds[:1], *later) if each.reply)
    shown = (redact.output("\n".join(text.splitlines()), contents.secrets, _CHARS).strip() for text in texts)
    return "\n\nIt was then revised: ".join(dict.fromkeys(filter(None, shown)))
