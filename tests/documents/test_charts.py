"""A chart gives its title and its figures."""

from xml.etree.ElementTree import fromstring

import pytest

from haltline.documents.charts import describe


def points(*values):
    return "".join(f'<pt idx="{place}"><v>{value}</v></pt>' for place, value in enumerate(values) if value is not None)


def words(tag, *values):
    return f"<{tag}><strRef><f>A1</f><strCache>{points(*values)}</strCache></strRef></{tag}>"


def numbers(tag, *values, form="General"):
    return f"<{tag}><numRef><numCache><formatCode>{form}</formatCode>{points(*values)}</numCache></numRef></{tag}>"


def title(text):
    return f"<title><tx><rich><p><r><t>{text}</t></r></p></rich></tx></title>"


def chart(*series, kind="barChart", above="", beside=""):
    plot = f"<{kind}>{''.join(f'<ser>{one}</ser>' for one in series)}</{kind}>"
    xml = f'<chartSpace xmlns="urn:chart"><chart>{above}<plotArea>{plot}{beside}</plotArea></chart></chartSpace>'
    return describe(fromstring(xml)).split("\n")


def test_series_share_a_table_and_a_gap_shifts_no_figure():
    regions = words("cat", "North", "007")
    first = words("tx", "2025") + regions + numbers("val", 4817, "4.4000000000000004")
    second = regions + numbers("val", None, 12)
    assert chart(first, second, above=title("Sales"), beside=f"<valAx>{title('Euros')}</valAx>") == [
        "[chart: Sales, bar]",
        "[chart axes: Euros]",
        "|  | 2025 | Series 2 |",
        "| North | 4817 |  |",
        "| 007 | 4.4 | 12 |",
    ]


@pytest.mark.parametrize(
    ("stored", "form", "shown"),
    [
        (0.07, "0%", "7%"),
        (7, '0"%"', "7"),
        (45658, "mmm\\-yy", "2025-01-01"),
        (1.5, "[h]:mm", "36:00:00"),
        (1234.5, '[Red]#,##0 "days"', "1234.5"),
        ("#N/A", "General", "#N/A"),
    ],
)
def test_a_figure_keeps_what_its_format_means(stored, form, shown):
    assert chart(numbers("val", stored, form=form))[-1] == f"| {shown} |"


def test_categories_in_levels():
    levels = f"<lvl>{points('Q3', 'Q4', 'Q1')}</lvl><lvl>{points('2024', None, '2025')}</lvl>"
    rows = chart(f"<cat><multiLvlStrCache>{levels}</multiLvlStrCache></cat>" + numbers("val", 1, 2, 3))
    assert rows[2:] == ["| 2024 / Q3 | 1 |", "| 2024 / Q4 | 2 |", "| 2025 / Q1 | 3 |"]


def test_points_with_two_coordinates():
    series = words("tx", "Load") + numbers("xVal", 1, 2) + numbers("yVal", 10, 20)
    assert chart(series, kind="scatterChart")[1:] == ["| Load (x) | Load (y) |", "| 1 | 10 |", "| 2 | 20 |"]


def test_figures_that_are_not_stored_leave_a_mark():
    assert chart("<val><numRef><f>Sheet1!A1:A9</f></numRef></val>")[-1].startswith("[not shown: the chart's figures")


def test_a_chart_of_the_newer_kind():
    xml = """<chartSpace><chartData><data id="0">
    <strDim type="cat"><lvl><pt idx="0">Costs</pt></lvl></strDim>
    <numDim type="val"><lvl formatCode="General"><pt idx="0">-40</pt></lvl></numDim></data></chartData>
    <chart><plotArea><plotAreaRegion><series layoutId="waterfall"><tx><txData><v>Cash</v></txData></tx>
    <dataId val="0"/></series></plotAreaRegion></plotArea></chart></chartSpace>"""
    assert describe(fromstring(xml)) == "[chart: waterfall]\n|  | Cash |\n| Costs | -40 |"
