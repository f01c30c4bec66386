"""`seine load` on files that pyarrow, DuckDB and Python's codecs wrote."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import BINARY


@pytest.fixture
def file(tmp_path: Path) -> Path:
    return tmp_path / "data"


def load(seine, file, column_type=None):
    """Loads a file of one column `v`, and gives the column's type and its values as text."""
    if column_type:
        seine.sql(f"CREATE TABLE t (v {column_type})")
    seine.run(BINARY, "load", file, "--table", "t", "--url", seine.url)
    rows = seine.sql("SELECT pg_typeof(v)::text, v::text FROM t")
    return rows[0][0], [text for _, text in rows]


def write(file, values, arrow_type=None, **options):
    pq.write_table(pa.table({"v": pa.array(values, arrow_type)}), file, **options)


@pytest.mark.parametrize(
    ("values", "arrow_type", "sql_type", "texts"),
    [
        ([90, None, -1], pa.duration("s"), "interval", ["00:01:30", None, "-00:00:01"]),
        ([1_500_000_000], pa.duration("ns"), "interval", ["00:00:01.5"]),
        ([[timedelta(hours=30)], None], pa.large_list(pa.duration("ms")), "interval[]", ["{30:00:00}", None]),
        ([time(1, 2, 3)], pa.time32("s"), "time without time zone", ["01:02:03"]),
        ([date(1, 1, 1)], pa.date64(), "date", ["0001-01-01"]),
        ([Decimal("1e50")], pa.decimal256(60, 1), "numeric", ["1" + "0" * 50 + ".0"]),
        ([2**64 - 1], pa.uint64(), "numeric", ["18446744073709551615"]),
        (["a", "a"], pa.dictionary(pa.int8(), pa.string()), "text", ["a", "a"]),
        ([[1, None], [], None], pa.list_(pa.int8()), "smallint[]", ["{1,NULL}", "{}", None]),
        ([[[1], None, []], None], None, "jsonb", ["[[1], null, []]", None]),
        (
            [[(1, "x"), (2, None)], []],
            pa.map_(pa.int32(), pa.string()),
            "jsonb",
            ['{"1": "x", "2": null}', "{}"],
        ),
        (
            [{"at": datetime(2024, 3, 4, 5), "n": [{'a"': 2**60 + 1}], "took": timedelta(seconds=9)}, None],
            None,
            "jsonb",
            ['{"n": [{"a\\"": 1152921504606846977}], "at": "2024-03-04T05:00:00", "took": "00:00:09"}', None],
        ),
    ],
)
def test_pyarrow_types(seine, file, values, arrow_type, sql_type, texts):
    write(file, values, arrow_type)
    assert load(seine, file) == (sql_type, texts)


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("INTERVAL '14 months 3 days 90 seconds'", "1 year 2 mons 3 days 00:01:30"),
        ("{'i': [INTERVAL '2 months']}", '{"i": ["2 mons"]}'),
        ("'-infinity'::date", "-infinity"),
        ("'infinity'::date", "infinity"),
        ("'-infinity'::timestamp", "-infinity"),
        ("['infinity'::timestamp_ns, '-infinity']", "{infinity,-infinity}"),
        ("'-infinity'::timestamp_ms", "-infinity"),
        ("['00000000-0000-0000-0000-000000000001'::uuid]", "{00000000-0000-0000-0000-000000000001}"),
        ("{'doc': '[1]'::json}", '{"doc": [1]}'),
    ],
)
def test_duckdb_types(seine, file, expression, text):
    duckdb.sql(f"COPY (SELECT {expression} AS v) TO '{file}' (FORMAT parquet)")
    assert load(seine, file)[1] == [text]


@pytest.mark.parametrize(
    ("values", "arrow_type", "column_type", "texts"),
    [
        ([1e15, None, -2.0], None, "bigint", ["1000000000000000", None, "-2"]),
        ([2.0**40], pa.float32(), "bigint", ["1099511627776"]),
        ([Decimal("12.00")], None, "int", ["12"]),
        (["Køge".encode()], None, "text", ["Køge"]),
        ([[b"a"]], None, "text[]", ["{a}"]),
        ([[1, 2]], None, "jsonb", ["[1, 2]"]),
    ],
)
def test_values_take_the_type_of_their_column(seine, file, values, arrow_type, column_type, texts):
    write(file, values, arrow_type)
    assert load(seine, file, column_type)[1] == texts


@pytest.mark.parametrize(
    ("values", "column_type", "cause"),
    [
        ([1.5], "int", '"1.5"'),
        ([b"\xff"], "text", "not UTF-8"),
        ([90], "interval", "no unit"),
        ([90.5], "interval", "no unit"),
        ([[90]], "interval[]", "no unit"),
    ],
)
def test_values_that_would_change_are_refused(seine, file, values, column_type, cause):
    write(file, values)
    with pytest.raises(AssertionError, match=cause):
        load(seine, file, column_type)


@pytest.mark.parametrize(
    ("count", "arrow_type", "column_type"),
    [
        (5 - 2**63, pa.timestamp("us"), "timestamp"),
        (2**31 - 5, pa.date32(), "text"),
        (-5, pa.time64("us"), "text"),
    ],
)
def test_times_out_of_range_are_refused(seine, file, count, arrow_type, column_type):
    write(file, [count], arrow_type)
    with pytest.raises(AssertionError, match="out of range"):
        load(seine, file, column_type)


@pytest.mark.parametrize(
    ("value", "column_type", "text"),
    [
        (1234567890123456.0, "bigint", "1234567890123456"),
        (0.1 + 0.2, "numeric", "0.30000000000000004"),
        ({"x": 0.1 + 0.2}, "jsonb", '{"x": 0.30000000000000004}'),
        (date(2024, 3, 4), "timestamp", "2024-03-04 00:00:00"),
    ],
)
def test_the_way_a_session_prints_changes_no_value(seine, file, value, column_type, text):
    write(file, [value])
    seine.sql(f"CREATE TABLE t (v {column_type})")
    seine.sql(
        f"SET extra_float_digits = 0; SET DateStyle = 'German, MDY'; COPY t FROM '{file}' (FORMAT parquet)"
    )
    assert seine.sql("SELECT v::text FROM t") == [(text,)]


@pytest.mark.parametrize(
    ("values", "arrow_type", "column_type", "loss"),
    [
        ([0], pa.timestamp("us", "UTC"), "timestamp", "its time zone"),
        ([0], pa.timestamp("us"), "time", "its dates"),
        ([[1.25]], None, "numeric(4, 1)[]", "any decimals"),
    ],
)
def test_a_notice_names_what_the_column_cannot_keep(seine, file, values, arrow_type, column_type, loss):
    write(file, values, arrow_type)
    notices = []
    with psycopg.connect(seine.url) as connection:
        connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
        connection.execute(f"CREATE TABLE t (v {column_type}); COPY t FROM '{file}' (FORMAT parquet)")
    assert f'"v" loses {loss}' in notices[0]


@pytest.mark.parametrize("use_dictionary", [True, False])
def test_int96_is_utc_and_has_every_year(seine, file, use_dictionary):
    moments = [datetime(1, 1, 1), None, datetime(9999, 12, 31, 23, 59, 59, 999999)]
    write(file, moments, use_deprecated_int96_timestamps=True, use_dictionary=use_dictionary)
    assert load(seine, file)[1] == ["0001-01-01 00:00:00", None, "9999-12-31 23:59:59.999999"]
    seine.sql("CREATE TABLE zoned (v timestamptz)")
    seine.sql(f"SET timezone = 'Asia/Tokyo'; COPY zoned FROM '{file}' (FORMAT parquet)")
    assert seine.sql("SELECT v AT TIME ZONE 'UTC' FROM zoned") == [(moment,) for moment in moments]


def test_julian_dates_of_old_spark(seine, file):
    # The Julian calendar's first and last days, counted from 1970, and the day after.
    table = pa.table({"v": pa.array([-719164, -141428, -141427], pa.date32())})
    pq.write_table(table.replace_schema_metadata({"org.apache.spark.version": "2.4.8"}), file)
    assert load(seine, file)[1] == ["0001-01-01", "1582-10-04", "1582-10-15"]


def test_enum_is_text(seine, file):
    write(file, ["OPEN"], store_schema=False)
    # No writer at hand has the type, so the footer's UTF8 and STRING marks are changed to ENUM.
    string, enum = b"\x01v\x25\x00\x4c\x1c", b"\x01v\x25\x08\x4c\x4c"
    file.write_bytes(file.read_bytes().replace(string, enum))
    assert pq.ParquetFile(file).schema.column(0).logical_type.type == "ENUM"
    assert load(seine, file) == ("text", ["OPEN"])


def test_a_file_too_wide_for_a_table_is_refused(seine, file):
    columns = range(20_000)
    file.write_text(",".join(f"c{n}" for n in columns) + "\n" + ",".join("1" for _ in columns) + "\n")
    with pytest.raises(AssertionError, match="at most 1600 columns"):
        load(seine, file)


def test_damaged_page_is_refused(seine, file):
    write(file, ["Oslo"], write_page_checksum=True, compression="none")
    file.write_bytes(file.read_bytes().replace(b"Oslo", b"Osle", 1))
    with pytest.raises(AssertionError, match="checksum"):
        load(seine, file)


@pytest.mark.parametrize(
    ("encoding", "towns"),
    [
        ("cp1252", ["Besançon", "Köln", "Málaga"]),
        ("cp1250", ["Białystok", "Wałbrzych", "Żywiec", "Elbląg", "Poznań"]),
        ("cp1251", ["Новосибирск", "Самара"]),
        ("koi8_r", ["Новосибирск", "Самара"]),
        ("cp1253", ["Θεσσαλονίκη", "Πάτρα"]),
        ("cp932", ["札幌市", "さいたま市"]),
        ("gbk", ["深圳市", "成都市"]),
        ("cp949", ["부산광역시", "인천"]),
        ("utf-16", ["Żywiec", "札幌市"]),
    ],
)
def test_encodings(seine, file, encoding, towns):
    file.write_text("\n".join(["v", *towns]), encoding=encoding)
    assert load(seine, file) == ("text", towns)
