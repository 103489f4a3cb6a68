"""These functions put questions to the person at the terminal."""

import signal
import sys
from collections.abc import Callable

from haltline.protocol.errors import Refused
from haltline.protocol.results import Proposal
from haltline.views import plans
from haltline.views.text import console


def confirmer(yes: bool) -> Callable[[Proposal], bool]:
    def confirm(proposal: Proposal) -> bool:
        plans.proposal(console("err"), proposal)
        if yes:
            return True
        if not sys.stdin.isatty():
            raise Refused("there is no terminal to ask at. To approve this, add --yes. Nothing was sent.")
        return agrees("Go ahead? [y/N] ")

    return confirm


def agrees(question: str) -> bool:
    return (line(question) or "").lower() in ("y", "yes")


def line(question: str) -> str | None:
    """The answer is None after Ctrl-C or Ctrl-D, or if the terminal is gone."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        print(question, end="", file=sys.stderr, flush=True)
        return input().strip()
    except (KeyboardInterrupt, EOFError, OSError):
        print(file=sys.stderr)
        return None
    finally:
        signal.signal(signal.SIGINT, previous_handler)
