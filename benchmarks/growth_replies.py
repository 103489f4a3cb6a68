"""How the cost of judging a reply with one wrong leaf grows when the reply is ten times as large."""

import json
import time
import timeit
from contextlib import suppress
from functools import partial

from haltline.protocol.faults import Faulted
from haltline.protocol.messages import Contract
from haltline.protocol.reply.judge import judge

NODE = {"$ref": "#/$defs/node"}
BRANCHES = [
    {"type": "object", "properties": {"op": {"const": op}, "args": {"type": "array", "items": NODE}}}
    for op in ("and", "or", "not")
]
CONTRACT = Contract(json.dumps({"$defs": {"node": {"anyOf": [{"type": "string"}, *BRANCHES]}}, **NODE}))


def deep(size):
    tree = 1
    for _ in range(size):
        tree = {"op": "not", "args": [tree]}
    return tree


def wide(size):
    return {"op": "and", "args": [*[{"op": "not", "args": ["x"]}] * size, 1]}


def judged(text):
    with suppress(Faulted):
        judge(text, CONTRACT)
        raise AssertionError("the wrong leaf was not found")


def seconds(tree):
    text = json.dumps({"summary": "", "result": tree})
    return min(timeit.repeat(partial(judged, text), timer=time.process_time, number=1, repeat=15))


def main():
    for shape, size in ((deep, 4), (wide, 2000)):
        small, large = seconds(shape(size)), seconds(shape(10 * size))
        print(f"{shape.__name__}: {size:,} to {10 * size:,} nodes, {large / small:.1f} times, {large * 1000:.1f} ms")


if __name__ == "__main__":
    main()
