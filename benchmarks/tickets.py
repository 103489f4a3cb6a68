"""Seeded text that compresses about as prose does: common words, a long tail of rare ones, and some numbers."""

import json
import random
from itertools import accumulate

COMMON = (
    "the to I and a my of it is was for you that in not have on this with order but me be no been please as we your at "
    "an had are so from after can still has when they account payment would again days now there refund or which if "
    "received charged any twice support week card delivery about never told email since invoice could help back two "
    "package month called nobody answer before should arrived wrong cancel address number subscription why item last"
)
STARTS = "b c d f g h l m n p r s t v w br ch cl cr dr fl gr pl pr sh sp st th tr"
VOWELS = "a e i o u a e i o ea ou ai io"
ENDINGS = "s ed ing er ly n t r l d tion ment"


class Tickets:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.words = COMMON.split() + [self.rare_word() for _ in range(20_000)]
        self.weights = list(accumulate(1 / rank for rank in range(2, len(self.words) + 2)))  # Zipf's law

    def rare_word(self):
        pick = self.random.choice
        syllables = [pick(STARTS.split()) + pick(VOWELS.split()) for _ in range(pick((1, 1, 2, 2, 3)))]
        return "".join(syllables) + pick(ENDINGS.split())

    def sentence(self):
        words = self.random.choices(self.words, cum_weights=self.weights, k=self.random.randint(6, 22))
        if self.random.random() < 0.3:
            words[self.random.randrange(len(words))] = str(self.random.randrange(10**7))
        text = " ".join(words)
        return f"{text[0].upper()}{text[1:]}{self.random.choice('....?!')} "

    def line(self, key, size, opening=""):
        """A line of JSONL of exactly this many bytes."""
        room = size - len(json.dumps({"id": key, "text": ""}) + "\n")
        text = opening
        while len(text) < room:
            text += self.sentence()
        return json.dumps({"id": key, "text": text[:room]}) + "\n"
