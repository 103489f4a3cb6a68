"""A shopping cart is a list of lines. All amounts are whole cents."""

from typing import NamedTuple


class Line(NamedTuple):
    product: str
    cents: int
    quantity: int = 1


def total(lines: list[Line]) -> int:
    """What the cart costs.

    >>> total([Line("lamp", 2500, 2), Line("bulb", 300)])
    5300
    """
    return sum(line.cents * line.quantity for line in lines)
