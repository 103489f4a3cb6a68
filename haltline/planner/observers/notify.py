"""People are told of halts through Apprise: of the first at once, and of later ones in a few gathered messages."""

import asyncio
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from haltline.briefs.plan import Plan
from haltline.protocol import events as ev
from haltline.protocol.faults import named
from haltline.protocol.ids import UnitId
from haltline.protocol.suggested import with_branch
from haltline.protocol.wording import many
from haltline.runs.recorder import Recorder

_FIRST_GAP, _LONGEST_GAP = 30.0, 3600.0  # seconds between messages, doubling
_PATIENCE = 15.0  # seconds for one message to be delivered
_LINES = 10


class Notifier:
    def __init__(
        self, plan: Plan, environ: Mapping[str, str], recorder: Recorder, notice: Callable[[str], None]
    ) -> None:
        self._plan_name, self._recorder, self._notice = plan.name, recorder, notice
        self._urls = [entry if "://" in entry else environ.get(entry, "") for entry in plan.keys.notify]
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}
        self._news, self._ending = asyncio.Event(), asyncio.Event()
        self._has_failed = False
        self._reworking = {brief.id for brief in plan.briefs.values() if brief.keys.rework}
        self._put_off: set[str] = set()  # halts that rework may end before anyone need hear of them

    async def __aenter__(self) -> None:
        self._recorder.listen(self._on_event)
        self._task = asyncio.create_task(self._deliver())

    async def __aexit__(self, failed: type[BaseException] | None, *_: object) -> None:
        for unit in sorted(self._put_off):
            if failure := self._recorder.state.of(unit).fault:
                self._add(named(failure), f"{unit}: {failure.message}")
        self._ending.set()
        self._news.set()
        if failed is asyncio.CancelledError:
            self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)

    def tell_out_of_reach(self, units: int, why: str) -> None:
        """Such a batch halts nothing, so a scheduled job would ask in vain until the provider deletes its answers."""
        self._add("in a batch that cannot be reached", why, units)

    def _on_event(self, unit: str, event: ev.Event) -> None:
        if type(event) is ev.Halted and UnitId.parse(unit).brief in self._reworking:
            self._put_off.add(unit)
        elif type(event) is ev.Halted:
            self._add(named(event.fault), f"{unit}: {event.fault.message}")
        elif type(event) is ev.Held and event.why == "approval":
            self._add("waiting for approval", unit)
        elif type(event) is ev.Done and self._recorder.state.of(unit).open_ticket:
            self._add("given the predefined answer", unit)

    def _add(self, group: str, said: str, units: int = 1) -> None:
        self._counts[group] += units
        if group not in self._examples:
            self._examples[group] = self._recorder.redacted(said, 200)
        self._news.set()

    async def _deliver(self) -> None:
        gap = _FIRST_GAP
        while self._counts or not self._ending.is_set():
            await self._news.wait()
            self._news.clear()
            if self._counts:
                await self._send()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._ending.wait(), gap)
                gap = min(2 * gap, _LONGEST_GAP)

    async def _send(self) -> None:
        total = self._counts.total()
        verb = "needs" if total == 1 else "need"
        title = self._recorder.redacted(f"haltline: {many(total, 'unit')} {verb} a person in {self._plan_name}")
        lines = [f"{n:,} x {group}. {self._examples[group]}" for group, n in self._counts.most_common(_LINES)]
        self._counts, self._examples = Counter(), {}
        body = "\n".join([*lines, with_branch("See: haltline queue")])
        loop, over = asyncio.get_running_loop(), asyncio.Event()
        failures = ["it did not answer in time"]

        def send() -> None:
            try:
                failures[:] = _post(self._urls, _inert(title), _inert(body))
            except Exception as error:
                failures[:] = [type(error).__name__]
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(over.set)

        threading.Thread(target=send, daemon=True).start()  # one that hangs must not keep the process alive
        with suppress(TimeoutError):
            await asyncio.wait_for(over.wait(), _PATIENCE)
        if failures and not self._has_failed:
            self._has_failed = True
            self._notice(f"A notification was not delivered: {failures[0]}. The run goes on.")


def _post(urls: list[str], title: str, body: str) -> list[str]:
    import apprise

    failures = []
    for number, url in enumerate(urls, 1):
        target: Any = apprise.Apprise()
        if not url or not target.add(url):
            failures.append(f"entry {number} of notify is not set, or is not an Apprise URL")
        elif not target.notify(title=title, body=body, body_format=apprise.NotifyFormat.TEXT):
            failures.append(f"entry {number} of notify could not be reached, or refused it")
    return failures


def _inert(text: str) -> str:
    """A model's words must not mention a channel, or become a link, in a chat."""
    return text.translate({ord(mark): f"{mark}\N{ZERO WIDTH SPACE}" for mark in "@<]"})
