"""Queries derived from TPC-DS, over data from `tpcgen-cli`, with no indexes. Not an audited result.

The queries are read from DuckDB's `tpcds` extension, which a Python package holds.
"""

import subprocess
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

import duckdb

from bench.general.suite import Query, Suite

# The generator makes nothing smaller than this. Below it, only some items keep their sales.
LEAST_SCALE = 0.01
FACTS = {
    "store_sales": "ss",
    "store_returns": "sr",
    "catalog_sales": "cs",
    "catalog_returns": "cr",
    "web_sales": "ws",
    "web_returns": "wr",
    "inventory": "inv",
}


def queries() -> list[Query]:
    extension = files("duckdb_extension_tpcds") / f"extensions/v{duckdb.__version__}/tpcds.duckdb_extension"
    with duckdb.connect() as database:
        numbered = database.execute(f"LOAD '{extension}'; FROM tpcds_queries()").fetchall()
    return [
        Query(f"q{number:02}", sql.strip().removesuffix(";"), rounds_quotients="round(" in sql.lower())
        for number, sql in numbered
    ]


def generate(database: duckdb.DuckDBPyConnection, scale: float) -> None:
    generator = Path(sys.executable).with_name("tpcgen-cli")
    with tempfile.TemporaryDirectory() as folder:
        size = str(max(scale, LEAST_SCALE))
        subprocess.run([generator, "tpcds", "parquet", "--quiet", "-s", size, "-o", folder], check=True)
        for path in sorted(Path(folder).glob("*.parquet")):
            if path.stem != "dbgen_version":
                database.execute(f"CREATE TABLE {path.stem} AS FROM '{path}'")
    if scale < LEAST_SCALE:
        shrink(database, round(LEAST_SCALE / scale))


def shrink(database: duckdb.DuckDBPyConnection, divisor: int) -> None:
    for table, prefix in FACTS.items():
        database.execute(f"DELETE FROM {table} WHERE {prefix}_item_sk % {divisor} <> 0")
    # This table has 1.9 million rows at every scale.
    references = database.execute(
        "SELECT table_name, column_name FROM duckdb_columns() WHERE column_name LIKE '%cdemo_sk'"
    ).fetchall()
    used = " UNION ".join(f"SELECT {column} FROM {table}" for table, column in references)
    database.execute(f"DELETE FROM customer_demographics WHERE (cd_demo_sk IN ({used})) IS NOT TRUE")


SUITE = Suite("tpcds", generate, queries, recipe=f"{LEAST_SCALE} {FACTS}", has_ties=True)
