"""Made-up invoices of one page, no two alike, each with the result that is right for it."""

import random
from datetime import date, timedelta

MONTHS = "Januar Februar März April Mai Juni Juli August September Oktober November Dezember"
PAGE = """Muster Bürobedarf {number} GmbH
Beispielweg 12, 10115 Berlin, Tel. +49 30 5550 1234, USt-IdNr. DE000000000

Rechnung R-{number} vom {day.day}. {month} {day.year}
Kundennummer 40817, Bestellung B-{day.year}-0193, geliefert am {delivered:%d.%m.%Y}

Pos.\tArtikel\tMenge\tEinzelpreis\tBetrag
{lines}

Gesamt: € {total}
Darin sind 19 % Umsatzsteuer enthalten. Bitte zahlen Sie innerhalb von 30 Tagen ohne Abzug, und geben Sie dabei die
Nummer der Rechnung an. Die Ware bleibt bis zur vollständigen Zahlung unser Eigentum.
IBAN DE00 0000 0000 0000 0000 00, Amtsgericht Berlin HRB 00000
"""


def euros(cents):
    return f"{cents / 100:,.2f}".translate(str.maketrans(",.", ".,"))


def invoice(number):
    rng = random.Random(number)
    day = date(2024, 1, 1) + timedelta(rng.randrange(700))
    bought = [(rng.randint(1, 20), rng.randrange(100, 50_000)) for _ in range(5)]
    total = sum(count * price for count, price in bought)
    lines = "\n".join(
        f"{place}\tOrdner, Modell A{rng.randrange(1000)}\t{count}\t{euros(price)}\t{euros(count * price)}"
        for place, (count, price) in enumerate(bought, 1)
    )
    month, delivered = MONTHS.split()[day.month - 1], day - timedelta(3)
    text = PAGE.format(number=number, day=day, month=month, delivered=delivered, lines=lines, total=euros(total))
    return text, {
        "seller": f"Muster Bürobedarf {number} GmbH",
        "date": day.isoformat(),
        "total": total / 100,
        "lines": [{"amount": count * price / 100} for count, price in bought],
    }
