"""What counts as the same text."""

import random
import unicodedata
from pathlib import Path

import pytest

from haltline import documents
from haltline.planner.rules.quoting.places import nearest_passage, texts_of
from haltline.planner.rules.quoting.search import Searchable
from haltline.protocol.messages import Source
from haltline.protocol.secrets import Secrets

MINUS, THIN = "\N{MINUS SIGN}", "\N{NARROW NO-BREAK SPACE}"
FOUND = [
    ("Payment is due\r\n  within\f30\xa0days.", "due within 30 days"),
    ("due within", " due\nwithin "),
    ("the o\ufb03ce", "office"),
    ("the office", "o\ufb03ce"),
    ("respon\xadsible", "responsible"),
    ("respon\xad\nsible", "responsible"),
    ("respon-\nsible", "responsible"),
    ("respon-\nsible", "respon- sible"),
    ("respon\ufffesible", "responsible"),
    ("third-\r\nparty", "third-party"),
    ("third\u2011party", "third-party"),
    ("pre-\nand post-war", "pre- and post-war"),
    ("10-\n20", "10-20"),
    ("cafe\u0301", "café"),
    ("café", "cafe\u0301"),
    ("Vi\xea\u0323t", "Việt"),
    ("Total : 5 %", "Total: 5%"),
    ("130 and then 30.", "30"),
    ("a 30-day term", "30"),
    ("30kg", "30"),
    ("EUR30", "30"),
    ("- 30 days", "30 days"),
    ("is -30 now", "-30"),
    ("is -$30 now", "-$30"),
    ("a | - | b", "-"),
    ("Acme's goods", "Acme"),
    ("(a.*b)", "a.*b"),
    ("お支払期限\nは30日です", "支払期限は30日"),
    ("ภาษา\nไทยง่าย", "ภาษาไทย"),
    ("서울은 크다", "서울"),
]
NOT_FOUND = [
    *((source, "30") for source in ["130", "300", "1.30", "30.5", "30,000", "1,30", " .30", "10-30", "30/60", "10:30"]),
    *((source, "30") for source in ["-30", f"{MINUS}30", f"{MINUS} 30", "-$30", "30-", "\xad30", "30²", "30½", "3 0"]),
    *((source, "30") for source in [f"30{THIN}000", "3-\n0", "3\n0", "3\xad0", "10-\n30", "温度-30度", "130日"]),
    ("-$30", "$30"),
    ("30", "-30"),
    ("- 30", "-30"),
    ("10-30", "-30"),
    ("1.30", ".30"),
    ("1.30", "1."),
    ("1. 30", "1.30"),
    ("is -30", "is 30"),
    ("is -\n30", "is 30"),
    ("10²", "102"),
    ("5 m²", "5 m"),
    ("½", "1/2"),
    ("Polish", "polish"),
    ("nowhere", "now here"),
    ("now here", "nowhere"),
    ("now\nhere", "nowhere"),
    ("no-\nwhere", "no where"),
    ("re-sign", "resign"),
    ("resign", "re-sign"),
    ("illegal", "legal"),
    ("il-\nlegal", "legal"),
    ("harm-\nless", "harm"),
    ("non-refundable", "refundable"),
    ("we can't", "we can"),
    ("café", "cafe"),
    ("cafe\u0301", "cafe"),
    ("a ≠ b", "a ="),
    ("\ufb01n", "in"),
    ("百三十日", "三十日"),
    ("한", "하"),
    ("a b", " "),
    ("a\u200bb", "\u200b"),
    ("a-b", "-"),
    ("", "a"),
]
WORDS = ["office", "affluent", "café", "responsibility", "third-party", "1,200.50", "-30", "(net)", "Việt", "due."]


@pytest.mark.parametrize(("source", "quote"), FOUND)
def test_a_quote_is_found_despite_the_layout(source, quote):
    assert Searchable(source).find(quote)


@pytest.mark.parametrize(("source", "quote"), NOT_FOUND)
def test_a_quote_with_another_meaning_is_not_found(source, quote):
    assert Searchable(source).find(quote) is None


def laid_out(word, chance):
    if chance.random() < 0.3:
        word = word.replace("-p", "-\np")
    if word.isalpha() and chance.random() < 0.5:
        at = chance.randrange(1, len(word))
        word = word[:at] + chance.choice(["-\n", "-\r\n", "\xad", "\xad\n", "\ufffe"]) + word[at:]
    if chance.random() < 0.5:
        word = word.replace("ffi", "\ufb03").replace("fl", "\ufb02")
    return unicodedata.normalize(chance.choice(["NFC", "NFD"]), word)


@pytest.mark.parametrize("seed", range(20))
def test_any_run_of_words_is_found_in_its_place_and_no_altered_one_is(seed):
    chance = random.Random(seed)
    words = [word for number in range(60) for word in (f"n{number}x", chance.choice(WORDS))]
    page, spans = "", []
    for word in words:
        page += chance.choice([" ", "\n", " \r\n", "\f", " " * 300])
        shown = laid_out(word, chance)
        spans.append((len(page), len(page) + len(shown)))
        page += shown
    text = Searchable(page)
    for _ in range(20):
        first = chance.randrange(len(words) - 8)
        last = first + chance.randrange(2, 8)
        quote = " ".join(words[first : last + 1])
        assert text.find(quote) == (spans[first][0], spans[last][1]), quote
        at = chance.choice([at for at, char in enumerate(quote) if char.isalnum()])
        for other in ("", "Q", quote[at] * 2):
            altered = quote[:at] + other + quote[at + 1 :]
            assert text.find(altered) is None, altered


def test_a_text_that_repeats_itself_is_given_up_on():
    assert Searchable("a" * 200_000).find("a" * 50_000) is None


def test_the_text_of_a_real_pdf():
    data = (Path(__file__).parent / "samples/contract.pdf").read_bytes()
    pages = documents.read("contract.pdf", data).pages
    (text,) = texts_of([Source("contract.pdf", page, number) for number, page in enumerate(pages, 1)])
    for quote, page in [("for third-party goods", 2), ("first delivery. The office", 1), ("60 days of notice", 3)]:
        assert text.quote("", text.find(quote), Secrets()).page == page
    assert text.find("within 60 days") is None


def test_only_neighbouring_pages_of_one_file_are_joined():
    def finds(*sources):
        return any(text.find("responsible") for text in texts_of(sources))

    assert finds(Source("a", "respon-", 1), Source("a", "sible", 2))
    assert not finds(Source("a", "respon-", 1), Source("b", "sible", 2))
    assert not finds(Source("a", "respon-", 1), Source("a", "", 2), Source("a", "sible", 3))


@pytest.mark.parametrize("lines", [3, 20_000])
def test_the_nearest_passage_and_its_line(lines):
    filler = "Goods are shipped within a week.\n" * lines
    texts = texts_of([Source("id", "e"), Source("a", f"{filler}Payment is due within 30 days.\n{filler}", None, 1)])
    text, span = nearest_passage("Payment is due within 60 days", texts)
    passage = text.quote("", span, Secrets())
    assert (passage.text, passage.line) == ("Payment is due within 30 days.", lines + 1)
    assert nearest_passage("0123456789", texts) is None


def test_no_part_of_a_credential_is_kept_where_a_passage_is_cut():
    key = "Zq7Qe41xVb09LmzR2tYwKk55"
    for distance in range(30, 70):
        (text,) = texts_of([Source("a", f"{key}{' ' * distance}due{' ' * distance}{key}")])
        passage = text.quote("", text.find("due"), Secrets({"KEY": key}))
        assert (passage.before + passage.after).replace("[redacted key]", "").strip() == ""
