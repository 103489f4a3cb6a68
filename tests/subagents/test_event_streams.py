"""Splitting a stream of bytes into server-sent events."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from haltline.subagents.providers.sse import Splitter


@given(st.lists(st.text("aé{: ", min_size=1, max_size=5), max_size=5), st.sampled_from(["\n", "\r\n", "\r"]), st.data())
def test_events_do_not_depend_on_where_the_chunks_end(events, ending, data):
    stream = "".join(f": ping{ending}event: e{ending}data: {event}{ending * 2}" for event in events).encode()
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)), max_size=6)))
    splitter = Splitter()
    got = []
    for start, end in pairwise([0, *cuts, len(stream)]):
        got += splitter.feed(stream[start:end])
    assert [each.decode() for each in got] == events and not splitter.rest()


def test_every_form_of_a_line_is_read_as_its_field_says():
    stream = b"event:a\ndata:one\ndata:  two\nid: 7\ndata:\n\n: ping\nretry: 5\n\nerror: 3\n\ndata: cut"
    splitter = Splitter()
    assert splitter.feed(stream) == [b"one\n two\n", b'{"error": 3}']
    assert splitter.rest() == b"cut"
    assert splitter.feed(b"data: whole, with no blank line\n") == []
    assert splitter.rest() == b"whole, with no blank line"
