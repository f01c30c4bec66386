"""Queries derived from TPC-H, over data from `tpcgen-cli`, with no indexes. Not an audited result."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from duckdb import DuckDBPyConnection

from bench.general.suite import Query, Suite

MONEY = "numeric(15, 2)"
TABLES = {
    "region": "r_regionkey int, r_name text, r_comment text",
    "nation": "n_nationkey int, n_name text, n_regionkey int, n_comment text",
    "supplier": f"""s_suppkey int, s_name text, s_address text, s_nationkey int, s_phone text,
        s_acctbal {MONEY}, s_comment text""",
    "customer": f"""c_custkey int, c_name text, c_address text, c_nationkey int, c_phone text,
        c_acctbal {MONEY}, c_mktsegment text, c_comment text""",
    "part": f"""p_partkey int, p_name text, p_mfgr text, p_brand text, p_type text, p_size int,
        p_container text, p_retailprice {MONEY}, p_comment text""",
    "partsupp": f"ps_partkey int, ps_suppkey int, ps_availqty int, ps_supplycost {MONEY}, ps_comment text",
    "orders": f"""o_orderkey int, o_custkey int, o_orderstatus text, o_totalprice {MONEY}, o_orderdate date,
        o_orderpriority text, o_clerk text, o_shippriority int, o_comment text""",
    "lineitem": f"""l_orderkey int, l_partkey int, l_suppkey int, l_linenumber int, l_quantity {MONEY},
        l_extendedprice {MONEY}, l_discount {MONEY}, l_tax {MONEY}, l_returnflag text, l_linestatus text,
        l_shipdate date, l_commitdate date, l_receiptdate date, l_shipinstruct text, l_shipmode text,
        l_comment text""",
}


def queries(key: int) -> list[str]:
    """Each `key` gives other constants."""
    turn = key % 5
    text = Path(__file__).with_suffix(".sql").read_text()
    filled = text.format(
        key=key,
        year=1993 + turn,
        month=2 + key,
        brand=21 + turn,
        region=["EUROPE", "AMERICA", "ASIA", "AFRICA", "MIDDLE EAST"][turn],
        nation=["FRANCE", "BRAZIL", "JAPAN", "KENYA", "JORDAN"][turn],
        colour=["green", "forest", "azure", "ivory", "plum"][turn],
        word=["special", "pending", "unusual", "express", "final"][turn],
    )
    return filled.split(";")[:-1]


def named_queries() -> list[Query]:
    # The first query follows the file's opening comment.
    texts = [re.sub(r"^--.*", "", sql).strip() for sql in queries(0)]
    return [Query(f"q{number:02}", sql) for number, sql in enumerate(texts, 1)]


def generate(database: DuckDBPyConnection, scale: float) -> None:
    generator = Path(sys.executable).with_name("tpcgen-cli")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([generator, "tpch", "csv", "--quiet", "-s", str(scale), "-o", folder], check=True)
        for table, columns in TABLES.items():
            database.execute(f"CREATE TABLE {table} ({columns})")
            database.execute(f"COPY {table} FROM '{folder}/{table}.csv' (HEADER)")


SUITE = Suite("tpch", generate, named_queries, recipe=str(TABLES))
