"""This module answers the plans of plan_model.py. Each answer depends only on what its request shows.

A result's `value` is a digest of the wording, the row, the context and the earlier values that were shown, so it
differs whenever any of them does. An author that has a judge starts with flaws, and mends one of a sort each time that
it is told to. Rework changes the result's `draft` and the files, and never the `value`.
"""

import re
from hashlib import sha256

from lab import Says, reply
from plan_model import CONTRARY, HARD, KINDS, SETTINGS

_VALUE = re.compile(r"value-[0-9a-f]{10}")
_DRAFT = re.compile(r"DRAFT\((value-\w+):([\w ]*)\)")
_FILE = re.compile(r'<file path="([^"]+)"[^>]*>\n(.*?)</file>', re.DOTALL)
_NOT_GIVEN = re.compile(r"<(file|earlier_reply|diff_under_review)\b.*?</\1>", re.DOTALL)
_OTHERS_TASK = re.compile(r"<task_of_the_work_under_review.*?</task_of_the_work_under_review>", re.DOTALL)


def shown_by(seen):
    return "\n".join(message["content"] for message in seen.body["messages"][1:])


def model_of(seen):
    return f"lab/{seen.body['model']}"


def given_by(seen):
    """A request is built on these values of earlier units."""
    return _VALUE.findall(_NOT_GIVEN.sub("", shown_by(seen)))


def word(name, seen):
    found = re.search(rf"\b{name}\((.*?)\)", _OTHERS_TASK.sub("", shown_by(seen)))
    return found and found[1]


def _digest(*parts):
    return sha256(repr(parts).encode()).hexdigest()[:10]


class Provider:
    """The provider reads from its world only what no edit changes: the stages, their jobs and their paths."""

    def __init__(self, lab, world):
        self.world = world
        self.requests = {}  # Each value has the request that it answered.
        for stage in world.stages.values():
            lab.on(stage.name, self.review if stage.job == "review" else self.work)

    def why_stale(self, value, today):
        """The result names an edit since this value, or any that it was made from, was given. It is None if none."""
        seen = self.requests[value]
        stage, row = today.stages[seen.tag], word("ROW", seen)
        if word("WORDING", seen) != str(stage.wording):
            return f"{stage.name} was reworded"
        if word("CONTEXT", seen) not in (None, str(today.context)):
            return f"the context of {stage.name} has changed"
        if stage.over == "rows" and row not in today.rows:
            return f"{row} was removed"
        if (text := word("TEXT", seen)) and stage is today.first and today.source != "renamed":
            return None if text == today.rows[row].text else f"the text of {row} has changed"
        return next(filter(None, (self.why_stale(earlier, today) for earlier in given_by(seen))), None)

    def review(self, seen):
        if self.world.stages[seen.tag].after == "write":
            is_rude = re.search(rf"^\+.*{word('ROW', seen) or ''} is rude", shown_by(seen), re.MULTILINE)
        else:
            is_rude = any("rude" in flaws for _, flaws in _DRAFT.findall(_OTHERS_TASK.sub("", shown_by(seen))))
        if is_rude:
            return Says(reply(verdict="reject", findings=["MEND-rude"], blocked=None))
        return Says(reply(verdict="approve", findings=[], blocked=None))

    def value_for(self, seen):
        words = [word(name, seen) for name in ("WORDING", "ROW", "CONTEXT")]
        return f"value-{_digest(seen.tag, words, self._text(seen), given_by(seen))}"

    def _text(self, seen):
        """A file that is to be renamed is shown only until that is done, so its text must not count."""
        return None if self.world.source == "renamed" else word("TEXT", seen)

    def work(self, seen):
        if self._text(seen) == HARD:
            return Says("This is no JSON.")
        value = self.value_for(seen)
        number = int(value.removeprefix("value-"), 16)
        self.requests[value] = seen
        flaws = self._flaws(seen, value, number)
        drafts = _DRAFT.findall(_NOT_GIVEN.sub("", shown_by(seen)))
        result = {
            "value": value,
            "kind": KINDS[number % 3],
            "draft": f"DRAFT({value}:{' '.join(flaws)})",
            "drafts_shown": _digest(drafts),
        }
        if model_of(seen) == CONTRARY and result["kind"] == "red":
            result["value"] = "another"
        files = self._changes(seen, value, flaws) if seen.tag == "write" else None
        return Says(reply(files, result=result))

    def _flaws(self, seen, value, number):
        shown = shown_by(seen)
        if earlier := [flaws for of, flaws in _DRAFT.findall(shown) if of == value]:
            flaws = earlier[-1].split()
            for flaw in ("rude", "broken"):
                if flaw in flaws and f"MEND-{flaw}" in shown:
                    flaws.remove(flaw)
            return flaws
        jobs = [judge.job for judge in self.world.judges(seen.tag)]
        rude = ["rude"] * (0, 0, 1, 1, 2)[number % 5] if "review" in jobs else []
        broken = ["broken"] * (number % 2) if "check" in jobs else []
        return rude + broken

    def _changes(self, seen, value, flaws):
        """The writer brings each of its files to what this value and these flaws call for, whatever it held."""
        row, place = word("ROW", seen), self.world.flaw_goes_in
        paths = self.world.paths(row, word("FOLDER", seen))
        now = dict(_FILE.findall(shown_by(seen)))
        rude_line = f"{row} is rude about {value}\n" if "rude" in flaws else ""
        own = f"{value} has {len(flaws)} flaws\n" + "It is broken.\n" * ("broken" in flaws)
        wanted = {paths["own"]: own, paths["deleted"]: None}
        if place == "own":
            wanted[paths["own"]] += rude_line
        elif place == "scratch":
            wanted[paths[place]] = rude_line or None
        elif place == "settings":
            wanted[paths[place]] = rude_line or SETTINGS
        else:
            others = [line for line in now[paths[place]].splitlines(keepends=True) if not line.startswith(f"{row} ")]
            wanted[paths[place]] = "".join(sorted([*others, rude_line or f"{row} has {value}\n"]))
        return [
            {"path": path, "delete": True} if content is None else {"path": path, "content": content}
            for path, content in wanted.items()
            if content != now.get(path)
        ]
