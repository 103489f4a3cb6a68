"""A straight line through a few noisy points has to hold far beyond them."""

from collections.abc import Sequence
from math import sqrt
from statistics import fmean
from typing import NamedTuple

_DOUBT = 3  # standard errors by which the points must contradict a usual slope
_LEEWAY = 0.3  # the share by which a true slope tends to differ from a usual one


class Line(NamedTuple):
    x: float
    y: float
    slope: float

    def at(self, x: float) -> float:
        return self.y + self.slope * (x - self.x)


def fit(xs: Sequence[float], ys: Sequence[float], usual_slopes: Sequence[float]) -> Line:
    """The line goes through the points' mean, and leans to the usual slope that suits them, as far as they allow.

    Among rows of much the same length, the least-squares slope is mostly noise, and a row that is fifty times as long
    would multiply that noise. Points that say nothing of the slope get the first of the usual ones.
    """
    x, y = fmean(xs), fmean(ys)
    spread = sum((each - x) ** 2 for each in xs)
    if len(xs) < 4 or not spread:
        return Line(x, y, usual_slopes[0])
    slope = sum((a - x) * (b - y) for a, b in zip(xs, ys, strict=True)) / spread
    misses = [b - Line(x, y, slope).at(a) for a, b in zip(xs, ys, strict=True)]
    even_error = sqrt(sum(miss**2 for miss in misses) / (len(xs) - 2) / spread)
    # Long rows often scatter more than short ones, which the textbook's error leaves out.
    uneven_error = sqrt(sum(((a - x) * miss) ** 2 for a, miss in zip(xs, misses, strict=True))) / spread
    error = max(even_error, uneven_error)
    doubt = _DOUBT * error
    if all(abs(usual - slope) <= doubt / 2 for usual in usual_slopes):
        return Line(x, y, usual_slopes[0])
    nearest = min(usual_slopes, key=lambda usual: abs(usual - slope))
    if abs(nearest - slope) >= doubt:
        return Line(x, y, max(0.0, slope))
    leeway = _LEEWAY * nearest
    trust = leeway**2 / (leeway**2 + error**2)
    return Line(x, y, max(0.0, nearest + trust * (slope - nearest)))
