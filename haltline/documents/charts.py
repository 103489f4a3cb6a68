"""A chart gives its title and its figures, from the copy of them that is stored with it.

Word files, presentations and workbooks all store charts in the same way.
"""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from xml.etree.ElementTree import Element

from haltline.documents import drawn_text, office
from haltline.documents.office import is_on

Points = dict[int, str]  # by their place in the series

KINDS = {"ofPie": "pie", "boxWhisker": "box and whisker", "clusteredColumn": "column", "regionMap": "map"}
DIMENSIONS = {"val": "", "xVal": "x", "yVal": "y", "bubbleSize": "size"}
AXES = ("catAx", "dateAx", "valAx", "serAx", "axis")
NO_FIGURES = "[not shown: the chart's figures, which are not stored with it]"
LITERALS = re.compile(r'"[^"]*"|\[[^\]]*\]|\\.')  # the parts of a number format that are no codes


def describe(root: Element) -> str:
    """The root is a `chartSpace`, of either the usual kind or the newer one. Its tags lose their namespaces."""
    office.simplify(root)
    plots = [plot for plot in root.iterfind("chart/plotArea/*") if plot.tag.endswith("Chart")]
    newer = root.findall("chart/plotArea/plotAreaRegion/series")
    kinds = [re.sub("(3D)?Chart", "", plot.tag) for plot in plots] + [series.get("layoutId", "") for series in newer]
    kind = " and ".join(dict.fromkeys(KINDS.get(kind, kind) for kind in kinds))
    title = _words(root.find("chart/title"))
    lines = [office.mark("chart", ", ".join(filter(None, [title, kind])))]
    if axes := list(_axes(root)):
        lines.append(f"[chart axes: {'; '.join(axes)}]")
    figures = Figures(root)
    for plot in plots:
        for series in plot.findall("ser"):
            figures.add(series)
    for series in newer:
        if not is_on(series.get("hidden")):
            figures.add_newer(series)
    lines += figures.tables() or [NO_FIGURES]
    lines += dict.fromkeys(filter(None, (_words(label) for label in root.iter("dLbl"))))  # those typed by hand
    return "\n".join(lines)


def _axes(root: Element) -> Iterator[str]:
    for axis in root.iterfind("chart/plotArea/*"):
        if axis.tag in AXES and (title := _words(axis.find("title"))):
            unit = axis.find("dispUnits/builtInUnit")
            yield title if unit is None else f"{title} (drawn in {unit.get('val', 'thousands')}, given here in full)"


def _words(holder: Element | None) -> str:
    """A title or a name is either typed or taken from a cell."""
    if holder is None or (text := holder.find("tx")) is None:
        return ""
    typed = drawn_text.text(text)
    return " ".join((typed or " ".join(value.text or "" for value in text.iter("v"))).split())


class Figures:
    """Series that have the same categories share a table, in which each is a column."""

    def __init__(self, root: Element) -> None:
        self.root = root
        setting = root.find("date1904")
        is_1904 = setting is not None and is_on(setting.get("val", "1"))
        self.day_zero = datetime(1904, 1, 1) if is_1904 else datetime(1899, 12, 30)
        self.columns: dict[tuple[tuple[int, str], ...], list[tuple[str, Points]]] = {}  # by their categories
        self.count = 0

    def add(self, series: Element) -> None:
        values = {label: self.points(found) for tag, label in DIMENSIONS.items() for found in series.findall(tag)}
        self.keep(series, self.points(series.find("cat")), values)

    def add_newer(self, series: Element) -> None:
        wanted = [reference.get("val") for reference in series.findall("dataId")]
        for data in self.root.iterfind("chartData/data"):
            if data.get("id") in wanted:
                found = {dimension.get("type", ""): self.points(dimension) for dimension in data}
                categories = found.pop("cat", {})
                self.keep(series, categories, {kind if len(found) > 1 else "": found[kind] for kind in found})

    def keep(self, series: Element, categories: Points, values: dict[str, Points]) -> None:
        self.count += 1
        name = _words(series) or f"Series {self.count}"
        columns = self.columns.setdefault(tuple(sorted(categories.items())), [])
        columns += [(f"{name} ({label})" if label else name, points) for label, points in values.items()]

    def points(self, source: Element | None) -> Points:
        if source is None:
            return {}
        levels = [self.level(level) for level in source.iter() if level.find("pt") is not None]
        if not levels:
            return {}
        # Categories may come in levels, the innermost first. An outer name stands only at the first place it spans.
        points, outer = {}, [""] * (len(levels) - 1)
        for place in sorted(set().union(*levels)):
            outer = [level.get(place) or name for level, name in zip(levels[1:], outer, strict=True)]
            points[place] = " / ".join(filter(None, [*reversed(outer), levels[0].get(place)]))
        return points

    def level(self, level: Element) -> Points:
        form = level.findtext("formatCode") or level.get("formatCode") or "General"
        is_text = level.tag.startswith("str") or (level.tag == "lvl" and "formatCode" not in level.attrib)
        points = {}
        for point in level.findall("pt"):
            text = (point.findtext("v") or point.text or "").strip()
            points[int(point.get("idx", 0))] = text if is_text else self.number(text, point.get("formatCode") or form)
        return points

    def number(self, text: str, form: str) -> str:
        """A figure keeps all of its digits. Its format only says whether it is a percentage, a date or a time."""
        codes = LITERALS.sub("", form).lower().replace("general", "")
        try:
            value = float(text)
            if "%" in codes:
                return f"{value * 100:.15g}%"
            if re.search("[ymdhs]", codes) and not re.search("[0#]", codes):
                moment = self.day_zero + timedelta(seconds=round(value * 86_400))
                if re.search("[yd]|mmm", codes):
                    return moment.isoformat(" ").removesuffix(" 00:00:00")
                minutes, seconds = divmod(round(value * 86_400), 60)
                return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        except (ValueError, OverflowError):  # such as #N/A
            return text
        return f"{value:.15g}"

    def tables(self) -> list[str]:
        tables = []
        for key, columns in self.columns.items():
            categories = dict(key)
            if not any(points for _, points in columns):
                tables.append(NO_FIGURES)
                continue
            if categories:
                columns = [("", categories), *columns]
            places = sorted(set().union(*(points for _, points in columns)))
            rows = [[points.get(place, "") for _, points in columns] for place in places]
            tables.append(office.table([[name for name, _ in columns], *rows]))
        return tables
