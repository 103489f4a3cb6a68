"""Parquet files, DataFrames and Pydantic classes."""

import json
import subprocess
import sys
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from lab import gives
from project import question, rows
from pyarrow import parquet
from pydantic import BaseModel

import haltline
from haltline.briefs.source import Unreadable
from haltline.briefs.tables import sizes
from haltline.briefs.tables.parquet import read_parquet
from haltline.briefs.tables.rows import from_frame
from haltline.protocol import limits

ID = UUID(int=5)


def read(folder, table=None, **options):
    if table is not None:
        parquet.write_table(table, folder / "t.parquet", **options)
    return [item for item, _ in read_parquet(folder, "t.parquet")]


def refusal(folder, table=None):
    with pytest.raises(Unreadable) as caught:
        read(folder, table)
    return caught.value.problem.message


@pytest.mark.parametrize("store_schema", [True, False])
@pytest.mark.parametrize(
    ("value", "kind", "expected"),
    [
        (2**63 + 1, pa.uint64(), 2**63 + 1),
        (0.1, pa.float32(), 0.1),
        (3.0, pa.float64(), 3),
        (float("nan"), pa.float64(), None),
        (float("-inf"), pa.float32(), "-Infinity"),
        (False, pa.bool_(), False),
        (" 007", pa.large_string(), " 007"),
        ("a", pa.dictionary(pa.int8(), pa.string()), "a"),
        (Decimal("12345678901234567890.10"), pa.decimal128(30, 2), "12345678901234567890.10"),
        (date(2024, 3, 1), pa.date32(), "2024-03-01"),
        (time(9, 30), pa.time64("us"), "09:30:00"),
        (1_709_285_400_000_000_001, pa.timestamp("ns"), "2024-03-01T09:30:00.000000001"),
        (datetime(2024, 3, 1, tzinfo=UTC), pa.timestamp("ms", "UTC"), "2024-03-01T00:00:00+00:00"),
        (2**63 - 1, pa.timestamp("us"), "Infinity"),
        (1 - 2**63, pa.timestamp("us", "UTC"), "-Infinity"),
        (2**31 - 1, pa.date32(), "Infinity"),
        (2**63 - 1, pa.timestamp("ns", "UTC"), "2262-04-11T23:47:16.854775807+00:00"),
        (-1, pa.timestamp("ms", "UTC"), "1969-12-31T23:59:59.999+00:00"),
        (np.float16(0.1), pa.float16(), 0.1),
        (b"\xff\x00", pa.binary(), "/wA="),
        (ID.bytes, pa.uuid(), str(ID)),
        ([[0.1, None], None, []], pa.list_(pa.list_(pa.float32())), [[0.1, None], None, []]),
        (["a", "b"], pa.list_(pa.string(), 2), ["a", "b"]),
        ({"on": date(2024, 3, 1)}, pa.struct({"on": pa.date32()}), {"on": "2024-03-01"}),
        ([(1, "a"), (2, None)], pa.map_(pa.int8(), pa.string()), {"1": "a", "2": None}),
        ([("k", "a")], pa.map_(pa.string(), pa.string()), {"k": "a"}),
    ],
)
def test_a_parquet_value_becomes_json_and_loses_nothing(tmp_path, value, kind, expected, store_schema):
    table = pa.table({"v": pa.array([value, None, value], kind)})
    found = read(tmp_path, table, store_schema=store_schema, row_group_size=2)
    assert json.dumps(found) == json.dumps([{"v": expected}, {"v": None}, {"v": expected}])


@pytest.mark.parametrize(
    ("value", "kind", "expected"),
    [
        (2**63 - 1, pa.timestamp("ns", "Asia/Tokyo"), "2262-04-12T08:47:16.854775807+09:00"),
        (datetime(1880, 1, 1), pa.timestamp("us", "Europe/Berlin"), "1880-01-01T00:53:28+00:53:28"),
        (datetime(2024, 3, 1), pa.timestamp("ms", "-03:30"), "2024-02-29T20:30:00-03:30"),
        ([date(2024, 3, 1)], pa.list_view(pa.date32()), ["2024-03-01"]),
        (0.1, pa.float32(), 0.1),
    ],
)
def test_a_value_is_the_same_in_parquet_and_in_a_frame_of_arrow_types(tmp_path, value, kind, expected):
    table = pa.table({"v": pa.array([value, None], kind)})
    frame = table.to_pandas(types_mapper=pd.ArrowDtype)
    assert read(tmp_path, table) == from_frame(frame) == [{"v": expected}, {"v": None}]


@pytest.mark.parametrize("store_schema", [True, False])
def test_int96_times_keep_their_year_and_their_nanoseconds(tmp_path, store_schema):
    far = pa.array([datetime(9999, 12, 31), datetime(1, 1, 1, 0, 0, 0, 5), None] * 300, pa.timestamp("us"))
    fine = pa.array([[{"at": 1_709_285_400_000_000_001}]] * 900, pa.list_(pa.struct({"at": pa.timestamp("ns")})))
    table = pa.table({"n": range(900), "valid.to": far, "log": fine})
    found = read(tmp_path, table, use_deprecated_int96_timestamps=True, store_schema=store_schema, row_group_size=700)
    ends, log = ["9999-12-31", "0001-01-01T00:00:00.000005", None], [{"at": "2024-03-01T09:30:00.000000001"}]
    assert found == [{"n": n, "valid.to": ends[n % 3], "log": log} for n in range(900)]


def test_what_would_come_out_as_another_value_is_refused(tmp_path):
    assert "no calendar has" in refusal(tmp_path, pa.table({"v": pa.array([17 * 10**17], pa.timestamp("ms"))}))
    months = pd.DataFrame({"v": pd.period_range("2024-03", periods=1, freq="M")})
    assert 'periods of pandas in its column "v"' in refusal(tmp_path, pa.Table.from_pandas(months))
    polars = pytest.importorskip("polars")
    for value, kind in ((object(), polars.Object), (2**100, polars.Int128)):
        with pytest.raises(haltline.PlanError, match='in its column "v"'):
            from_frame(polars.DataFrame({"v": polars.Series([value], dtype=kind)}))


def test_many_batches_and_row_groups(tmp_path):
    table = pa.Table.from_pylist([{"id": str(n), "in": {"tags": [str(n % 7)] * (n % 3)}} for n in range(10_000)])
    assert read(tmp_path, table, row_group_size=3000) == table.to_pylist()


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_text_however_parquet_stores_it(tmp_path, encoding):
    table = pa.table({"a": ["x", None, "xy"]})
    assert read(tmp_path, table, use_dictionary=False, column_encoding=encoding) == table.to_pylist()


def test_a_parquet_file_that_cannot_be_items(tmp_path, monkeypatch):
    assert 'the column "a" twice' in refusal(tmp_path, pa.table([[1], [2]], names=["a", "a"]))
    whole = (tmp_path / "t.parquet").read_bytes()
    for content in (b"", whole[:-20], whole[:4] + bytes(40) + whole[44:], whole[:-4] + b"PARE"):
        (tmp_path / "t.parquet").write_bytes(content)
        assert "cannot read t.parquet as Parquet" in refusal(tmp_path)
    assert "limit of 1,000,000 units" in refusal(tmp_path, pa.table({"a": pa.nulls(limits.UNITS + 1)}))
    monkeypatch.setattr(sizes, "UNPACKED_BYTES", 2**20)
    monkeypatch.setattr(sizes, "CELLS", 1000)
    assert "limit of 1 MB" in refusal(tmp_path, pa.table({"a": ["x" * 30_000] * 40}))
    assert "limit of 1,000 values" in refusal(tmp_path, pa.table({"a": [[0] * 1001]}))


def test_a_frame_and_its_parquet_file_give_the_same_items(project):
    frame = pd.DataFrame(
        {
            "id": ["a", "b"],
            "count": [1, np.nan],
            "big": pd.array([2**60 + 1, None], "Int64"),
            "share": np.float32([0.1, 2]),
            "ok": [True, False],
            "day": pd.to_datetime(["2024-03-01", None]),
            "at": pd.to_datetime(["2024-03-01 09:30:00.25", None]).tz_localize("Europe/Berlin"),
            "took": [timedelta(hours=-36.5), None],
            "kind": pd.Categorical(["x", None]),
            "tags": [np.array([1, 2]), []],
        }
    ).set_index("id")
    first = {"id": "a", "count": 1, "big": 2**60 + 1, "share": 0.1, "ok": True, "day": "2024-03-01"}
    first |= {"at": "2024-03-01T09:30:00.25+01:00", "took": "-36:30:00", "kind": "x", "tags": [1, 2]}
    second = dict.fromkeys(first) | {"id": "b", "share": 2, "ok": False, "tags": []}
    assert json.dumps(from_frame(frame)) == json.dumps([first, second])
    frame.to_parquet(project.root / "t.parquet")
    project.plan(rows("t.parquet", key="id"))
    assert [json.loads(line)["item"] for line in project.cli("export").splitlines()] == [first, second]


def test_an_index_with_no_name_is_left_out(tmp_path):
    frame = pd.DataFrame({"a": [1, 2]}, index=[7, 3])
    frame.to_parquet(tmp_path / "t.parquet", index=True)
    assert from_frame(frame) == read(tmp_path) == [{"a": 1}, {"a": 2}]


def test_the_names_of_a_frames_columns():
    frame = pd.DataFrame({"team": ["x", "x"], "n": [1, 3]})
    assert from_frame(pd.DataFrame([[1, 2]])) == [{"0": 1, "1": 2}]
    assert from_frame(frame.groupby("team").agg(["sum"])) == [{"team": "x", "n.sum": 4}]
    assert from_frame(frame.set_index("n", drop=False)) == from_frame(frame)
    assert from_frame(frame[:0]) == []


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), 'the column "1" twice'),
        (pd.DataFrame({"a": [1]}, index=pd.Index([2], name="a")), 'the column "a" twice'),
        (pd.DataFrame({"a": [object()]}), 'column "a" a value of the type object'),
    ],
)
def test_a_frame_that_cannot_be_items(frame, words):
    with pytest.raises(haltline.PlanError, match=words):
        from_frame(frame)


def test_a_polars_frame():
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame({"day": [date(2024, 3, 1)], "tags": [["x"]], "n": [float("nan")], "kind": ["k"]})
    frame = frame.cast({"kind": polars.Categorical})
    assert from_frame(frame) == [{"day": "2024-03-01", "tags": ["x"], "n": None, "kind": "k"}]


def test_no_library_is_imported_for_what_is_no_frame():
    code = "import sys; from haltline.briefs.tables.rows import from_frame; assert from_frame([1]) is None; "
    code += "assert not {'pandas', 'numpy', 'pyarrow', 'openpyxl'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


class Line(BaseModel):
    amount: float


class Invoice(BaseModel):
    lines: list[Line]


def test_a_pydantic_class_is_the_schema(project, lab):
    lab.on("good", gives({"lines": [{"amount": 1.5}]}))
    lab.on("bad", gives({"lines": [{"amount": "much"}]}))
    briefs = [question(name, output_schema=Invoice) for name in ("good", "bad")]
    outcome = haltline.run({**project.head(on_halt="continue"), "briefs": briefs})
    assert {unit.id: unit.state for unit in outcome.units} == {"good": "done", "bad": "halted"}


def test_a_class_that_has_no_schema_and_an_instance(project):
    class Odd(BaseModel):
        call: Callable

    for schema, words in ((Odd, "Odd has no JSON Schema"), (Line(amount=1), "must be a JSON Schema")):
        with pytest.raises(haltline.PlanError, match=words):
            haltline.run({**project.head(), "briefs": [question("a", output_schema=schema)]})


def test_a_frame_is_run(project, lab):
    lab.on("row", gives({}))
    brief = rows(pd.DataFrame({"id": [1.0, 2.0], "n": [3, None]}), key="id")
    outcome = haltline.run({**project.head(), "briefs": [brief]})
    assert {unit.id: unit.state for unit in outcome.units} == {"row:1": "done", "row:2": "done"}
