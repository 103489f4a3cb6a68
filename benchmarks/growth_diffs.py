"""What a diff costs at ten times the lines, as a ratio of CPU time within one run: python benchmarks/growth_diffs.py"""

import random
import time

from haltline.protocol.events import Change
from haltline.runs.diffs import unified

SMALL, LARGE = 10_000, 100_000


def numbered(count):
    return [f"line {number}\n" for number in range(count)]


def every_other_line_changed(count):
    old = numbered(count)
    return old, [f"new {line}" if number % 2 else line for number, line in enumerate(old)]


def many_equal_lines(count):
    return ["same\n"] * count, ["other\n" if number % 2 else "same\n" for number in range(count)]


def two_lines_at_random(count):
    chance = random.Random(1)
    return chance.choices(["a\n", "b\n"], k=count), chance.choices(["a\n", "b\n"], k=count)


def shuffled(count):
    old = numbered(count)
    return old, random.Random(1).sample(old, count)


def seconds(old, new):
    files = {"old": "".join(old), "new": "".join(new)}
    times = []
    for _ in range(5):
        began = time.process_time()
        unified([Change("file", "old", "new", None)], files.get)
        times.append(time.process_time() - began)
    return min(times)


if __name__ == "__main__":
    print(f"| change | ms for {SMALL:,} lines | ms for {LARGE:,} lines | ratio |\n|---|---|---|---|")
    for case in (every_other_line_changed, many_equal_lines, two_lines_at_random, shuffled):
        small, large = seconds(*case(SMALL)), seconds(*case(LARGE))
        print(f"| {case.__name__.replace('_', ' ')} | {small * 1000:.0f} | {large * 1000:.0f} | {large / small:.1f} |")
