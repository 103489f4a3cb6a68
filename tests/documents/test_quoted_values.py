"""Numbers and dates are found in any usual spelling, and never in what only has their digits."""

import random
from datetime import date, timedelta
from decimal import Decimal

import pytest
from babel.dates import format_date
from babel.numbers import format_currency

from haltline.planner.rules.quoting.places import NumberField, Text, nearest_value
from haltline.protocol.messages import Source

MINUS, DASH, APOSTROPHE, NBSP, THIN = "\u2212", "\u2013", "\u2019", "\xa0", "\u202f"
MAY_7, JULY_5 = date(2024, 5, 7), date(2024, 7, 5)


def spelling(source, value):
    text = Text([Source("a.pdf", source, page=1)])
    span = text.find(value if isinstance(value, date) else Decimal(str(value)))
    return span and source[span[0] : span[1]]


@pytest.mark.parametrize(
    ("source", "found", "not_found"),
    [
        ("€ 4.904,94", [4904.94], [4.9, 4.904, 4904, 904.94, 94, 490494, -4904.94]),
        ("4 904,94", [4904.94], [4, 904.94]),
        (f"4{NBSP}904,94 € and 1{THIN}000", [4904.94, 1000], [904.94, 1]),
        (f"CHF 4'904.94, or 1{APOSTROPHE}200.{DASH}", [4904.94, 1200], [904.94, 1.2, -1200]),
        ("$4,904.940", [4904.94], [4904940]),
        ("Rs.12,34,567.50 and ₹1,00,000", [1234567.5, 100000], [567.5, 0.12]),
        ("12,34.50 and 1.2.3", [], [1234.5, 12.34, 1.2, 123]),
        ("EUR100.00, R250 and 30kg for 30-day terms", [100, 250, 30], [-30]),
        ("٤٬٩٠٤\u066b٩٤ and 合計\uff11\uff12\uff10円", [4904.94, 120], []),
        ("0,125 and 0.00", [0.125, 0], [125]),
        ("a .5 share, Total.....7", [0.5, 7], [5, 0.7]),
        ("1.5e-07 and 3E+2", [1.5e-7, 300], [1.5, 3, 7, 2]),
        ("120,- € or 15,00/h on 8m2", [120, 15, 8], [-120, 2]),
        ("2x15.00", [2, 15], []),
        # Signs.
        (f"-5.00, {MINUS} 6.00, -€ 7,00, € -8,00, -EUR 9", [-5, -6, -7, -8, -9], [5, 6, 7, 8, 9]),
        ("5,00- and 6,00 €-\n", [-5, -6], [5, 6]),
        ("(5.00) ($6.00) 7.00 CR", [5, -5, 6, -6, 7, -7], []),
        ("Fee - 5.00", [5, -5], []),
        ("Fee-----5.00-----", [5], [-5]),
        ("$10-$30", [10], [-10]),
        ("VAT 19 % and 7,5%", [19, 0.19, 7.5, 0.075], [1.9]),
        ("19 boxes", [19], [0.19, 190]),
        # Digits that belong to something else.
        ("INV-2024-17, INV4711, A/88, 12AB34, X_9, 00120", [], [2024, 17, -17, 4711, 88, 12, 34, 9, 120]),
        ("2024-05-17 at 10:30, 17.05.2024, 3/4, 10-30", [], [2024, 5, 17, 10, 30, 17.05, 3, 4, -30]),
        ("7. Mai 2024 and June 9, 2023", [], [7, 2024, 9, 2023]),
        ("+49 30 1234567, (555) 867-5309, 040 4321 8765", [], [49, 30, 1234567, 555, 867, 5309, 4321, 8765]),
        ("Tel. 212 5550, DE89 3704 0044 0532 0130 00", [], [212, 5550, 3704]),
        ("+1 200 000", [1200000], [200]),
        ("10² and 30½ and 5^(3)", [], [10, 102, 30, 5, 3]),
        ("$250^(1) and 40[^2], [struck out: 30] 60, 1[struck out: 2]3", [250, 40, 60], [1, 2, 30, 3]),
        # Cells of a table.
        ("2\t380.00\t760.00", [2, 380, 760], [2380]),
        ("| 2 | 380.00 |  3  120.00", [2, 380, 3, 120], [2380, 3120]),
        ("2 380.00 760.00", [2380, 760], [2, 380]),
        ("2 380.00 760.00\nTotal 1,760.00", [2, 380, 760, 1760], [2380]),
        ("17/05/24 100.00 and 2024 300.00 and 3 12.50", [100, 300, 3, 12.5], [24100]),
        # Two readings.
        ("1,200", [1200, 1.2], []),
        ("$1,200 or 1.300 €", [1200, 1300], [1.2, 1.3]),
        ("1,200 at 3.50", [1200], [1.2]),
        ("1,799 € a litre, 53,97 € in all", [1.799], [1799]),
        ("1.200 of 2.000.000", [1200], [1.2]),
        ("1.200 Stück um 10.30 Uhr, 4.904,94", [1200], [1.2]),
        ("1.200 am 07.05.2024, Abschnitt 3.1", [1200, 1.2], []),
        ("1,200 at 3.50 or 3,60", [1200, 1.2], []),
    ],
)
def test_numbers(source, found, not_found):
    assert [value for value in [*found, *not_found] if spelling(source, value)] == found


@pytest.mark.parametrize(
    "spelled",
    [
        *["2024-05-07", "2024/5/7", "20240507", "07.05.2024", "7. 5. 2024", "7.5.24", "05/07/2024", "07-05-24"],
        *["7. Mai 2024", "7 May 2024", "May 7, 2024", "May 7 , 2024", "MAY 7TH 2024", "7th of May, 2024"],
        *[
            "7th day of May 2024",
            "7^(th) May 2024",
            "07-May-24",
            "07MAY2024",
            "7 May '24",
            "2024-May-07",
            "7\nMay 2024",
        ],
        *["7 de mayo de 2024", "7 maja 2024", "7 мая 2024", "2024. május 7", "7 ΜΑΪΟΥ 2024", "7 MAYIS 2024"],
        *["2024年5月7日", "2024년 5월 7일", "7 tháng 5 năm 2024", "\u0667 مايو ٢٠٢٤", "7 मई 2024"],
    ],
)
def test_a_date_is_given_as_the_source_spells_it(spelled):
    assert spelling(f"No. 12: {spelled}, 30 days", MAY_7) == spelled
    for other in (date(2024, 5, 8), date(2024, 6, 7), date(2023, 5, 7)):
        assert not spelling(f"No. 12: {spelled}, 30 days", other)


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("05/07/2024", [MAY_7, JULY_5]),
        ("05/07/2024, due 21/07/2024", [JULY_5]),
        ("05/07/2024, due 05/21/2024", [MAY_7]),
        ("05/07/2024, 21/07/2024 and 07/21/2024", [MAY_7, JULY_5]),
        ("05/07/2024, sent on 7 May 2024", [MAY_7]),
        ("05.07.2024", [JULY_5]),
        ("05.07.2024, due 05.21.2024", [MAY_7]),
        ("2024-05-07T10:00:00Z", [MAY_7]),
        ("07.05.2024-05.07.2024", [MAY_7, JULY_5]),
        ("2 Widgets 7 May 2024", [MAY_7]),
        ("INV-2024-05-07, 2024-05-07-1, 10.7.5.24, 120240507, A20240507", []),
        ("17 May 2024, May 2024, 7 May, 7 Mayors 2024", []),
        ("7 May 24, 2023", []),
        ("[struck out: 7 May 2024] 5 July 2024", [JULY_5]),
    ],
)
def test_which_date_is_meant(source, found):
    assert [day for day in (MAY_7, JULY_5) if spelling(source, day)] == found


def test_a_number_is_given_with_its_sign():
    assert [spelling("a -€ 7,00 b (5.00) c 6,00- d", value) for value in (-7, -5, -6)] == ["-€ 7,00", "(5.00)", "6,00-"]


def test_a_number_in_an_item_has_one_reading():
    text = Text([NumberField("item.weight", "1.234")])
    assert text.find(Decimal("1.234")) and not text.find(Decimal(1234))


@pytest.mark.parametrize(
    ("value", "nearest"),
    [("4.9", "4.904,94"), ("4904.49", "4.904,94"), ("12", "-12,00"), ("777", None), (JULY_5, "7. Mai 2024")],
)
def test_the_nearest_value(value, nearest):
    source = "Tel +49 30 1234567\n1. Juli 2024, 7. Mai 2024\n4 Stück, 19 %, -12,00\nGesamt: € 4.904,94"
    found = nearest_value(value if isinstance(value, date) else Decimal(value), [Text([Source("a", source)])])
    assert (found and source[slice(*found[1])]) == nearest


@pytest.mark.parametrize(
    "locale", ["en_US", "en_GB", "en_IN", "de", "de_CH", "fr", "es", "it", "nl", "pt_BR", "pl", "cs", "sv", "fi", "ru"]
)
def test_what_a_locale_writes_is_found_and_its_neighbours_are_not(locale):
    rng = random.Random(locale)
    for _ in range(40):
        amount = Decimal(rng.randrange(1, 10 ** rng.randint(2, 10)) * rng.choice([1, -1])) / 100
        day = date(2001, 1, 1) + timedelta(rng.randrange(12_000))
        money = format_currency(amount, rng.choice(["EUR", "USD", "CHF"]), locale=locale)
        source = f"Date: {format_date(day, rng.choice(['short', 'medium', 'long', 'full']), locale)}\nTotal: {money}\n"
        assert spelling(source, amount) and spelling(source, day), source
        for wrong in (-amount, amount * 100, amount / 1000, amount + Decimal("0.01"), day + timedelta(1)):
            assert not spelling(source, wrong), (source, wrong)
