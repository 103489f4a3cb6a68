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
    ("the \u201cTenant\u2019s\u201d goods", 'the "Tenant\'s" goods'),
    ("it's", "it\u2019s"),
    ("August 3 , 2014", "August 3, 2014"),
    ("August 3, 2014", "August 3 , 2014"),
    ("due in 2014 .", "due in 2014."),
    ("No.5", "No. 5"),
    ("pages 10 - 20", "pages 10-20"),
    ("pages 10 \u2013 20", "pages 10\u201320"),
    ("Total 1 234,56 EUR", "1 234,56"),
    (f"Total 1{THIN}234,56 EUR", "1 234,56"),
    *((source, "380.00") for source in ["2\t380.00", "2  380.00", "2 | 380.00", "2\n380.00", "2024 380.00"]),
    *((source, "380.00") for source in ["12.50 380.00", "1,200 380.00", "0 380.00", "1/2 380.00"]),
    ("Lamp 2 38.00", "38.00"),
    ("Lamp 2 3800", "Lamp 2"),
]
NOT_FOUND = [
    *((source, "30") for source in ["130", "300", "1.30", "30.5", "30,000", "1,30", " .30", "10-30", "30/60", "10:30"]),
    *((source, "30") for source in ["-30", f"{MINUS}30", f"{MINUS} 30", "-$30", "30-", "\xad30", "30²", "30½", "3 0"]),
    *((source, "30") for source in [f"30{THIN}000", "3-\n0", "3\n0", "3\xad0", "10-\n30", "温度-30度", "130日"]),
    ("1 .30", "1.30"),
    ("3 , 2014", "3,2014"),
    ("is .5", "is. 5"),
    ("10 -20", "10-20"),
    ("10 \u201320", "10\u201320"),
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


@pytest.mark.parametrize("between", [" ", "\xa0", "\u2009", THIN, "\u2007", "'", "\u2019", "\u02bc", ",", ".", "_"])
def test_no_part_of_a_grouped_number_is_found(between):
    for groups in (["1", "234"], ["987", "654", "321"], ["12", "34", "567"], ["1", "23", "45", "678"]):
        text = Searchable(f"Total: {between.join(groups)} EUR")
        for first in range(len(groups)):
            for last in range(first + 1, len(groups) + 1):
                assert bool(text.find(between.join(groups[first:last]))) == (last - first == len(groups))


STRUCK = "within [struck out: 30 (or [picture] so)] 60 days"
MARKED = {  # a document's text: the quotes that are found in it, and those that are not
    "$250^(1) a month": (["$250^(1)", "$250", "$250 a month", "$250¹ a month"], ["$2501", "1", "$250^(2) a month"]),
    "$250[^1] a month": (["$250[^1] a", "$250", "$250 a month", "$250¹ a"], ["$2501", "1", "$250[^2] a month"]),
    "of 10^(6) cells": (["10^(6)", "10⁶ cells"], ["106", "10", "6", "of 10 cells", "10^(5)", "10_(6)"]),
    "2^(n) ways": (["2^(n) ways"], ["2n ways", "2 ways"]),
    "$19^(99) each": (["$19^(99)"], ["$19", "$1999", "$19 each"]),
    "5 m^(2) of H_(2)O": (["5 m²", "5 m2 of H₂O", "H2O", "m^(2) of H2O"], ["5 m", "HO", "H", "O", "m_(2)", "H²O"]),
    "on 1^(st) May": (["on 1st May"], ["on 1 May"]),
    "notice^(3) is due.[^e1] Then": (["notice is due. Then", "notice3 is", "notice is due.[^e1]"], ["notice4 is"]),
    "notice³ is due": (["notice is due"], ["notice² is due"]),
    "25[^1]5": ([], ["255"]),
    STRUCK: ([STRUCK, "within 60 days", "60 days"], ["30", "within 30", "so", "30 (or so) 60", "struck out"]),
    "is 1[struck out: 2]5 now": (["is 15 now"], ["is 1", "5 now", "125", "is 1[struck out: 3]5"]),
    "pay [struck out: all the rent": (["pay"], ["all the rent"]),
    "pay the\n[picture: a logo]\nrent": (["pay the rent", "a logo"], ["picture", "pay the [picture: a cat] rent"]),
    "pay [not shown: covered text] rent": ([], ["pay rent", "covered text"]),
    "a [not ticked: q] Smoker": (["Smoker", "☐ Smoker", "[not ticked] Smoker"], ["ticked", "☒ Smoker", "a Smoker"]),
    "[ticked] Yes": (["☒ Yes"], ["[not ticked] Yes"]),
    "I, [field name: Ann Oak] , agree": (["I, Ann Oak, agree", "Ann Oak"], ["name", "I, agree"]),
}


@pytest.mark.parametrize("source", MARKED)
def test_a_quote_may_leave_out_only_the_marks_that_change_no_meaning(source):
    (text,) = texts_of([Source("a.docx", source)])
    found, not_found = MARKED[source]
    assert [quote for quote in [*found, *not_found] if text.find(quote)] == found


def test_a_text_file_has_no_marks():
    (text,) = texts_of([Source("a.py", 'x = 10^(6); _("due"); r"a[^1]b" [struck out: 30]', first_line=1)])
    assert [quote for quote in ["10", "6", "due", "30", "ab", "a b"] if text.find(quote)] == ["10", "6", "due", "30"]


def test_a_quote_passes_over_running_lines_and_nothing_else():
    def page(number, body):
        return Source("a.pdf", f"Lease\n{body}\n{number}", number, running_lines=("Lease", str(number)))

    (text,) = texts_of(
        [page(1, "pay\n1\nsum and be respon-"), page(2, "sible for"), page(3, "[picture]"), page(4, "it")]
    )
    quote = text.quote("", text.find("1 sum and be responsible for"), Secrets())
    assert (quote.page, quote.text) == (1, "1\nsum and be respon-\n1\nLease\nsible for")
    assert text.find("Lease") and text.find("for 2 Lease")
    assert not text.find("pay sum") and not text.find("for it")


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
