"""A deadline ends work that is too slow, and never work that finished while the process could not look."""

import asyncio
import socket
import time

import pytest

from haltline.system.deadline import deadline


def test_work_that_never_ends_is_timed_out():
    async def wait():
        async with deadline(0.1):
            await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        asyncio.run(wait())


def test_an_answer_that_came_during_a_stall_is_read():
    async def read(ours, theirs):
        reader, writer = await asyncio.open_connection(sock=ours)

        def stall():
            theirs.send(b"answer\n")
            time.sleep(0.4)

        asyncio.get_running_loop().call_soon(stall)
        try:
            async with deadline(0.1):
                return await reader.readline()
        finally:
            writer.close()

    ours, theirs = socket.socketpair()
    with theirs:
        assert asyncio.run(read(ours, theirs)) == b"answer\n"


def test_a_deadline_that_was_left_does_not_fire_later():
    async def leave():
        async with deadline(0.02) as limit:
            pass
        await asyncio.sleep(0.1)
        return limit.expired()

    assert asyncio.run(leave()) is False
