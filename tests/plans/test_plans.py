"""The plans of the benchmarks' queries are those in this folder's files. `RECORD=1` rewrites the files."""

import difflib
import os
from pathlib import Path

import pytest
from bench import sea, shapes, spatial, subsets
from bench.ads import Ads
from bench.ads_tables import Tables
from bench.general import suites, tpch
from bench.general.systems import seine_folder
from bench.measure import Setup
from bench.servers import Seine

FOLDER = Path(__file__).resolve().parent
SCALE = 0.002
# These bear on layouts and plans, and their defaults follow the machine.
SERVER = {"SEINE_THREADS": "2", "SEINE_MEMORY_LIMIT": "1GB", "SEINE_CACHE_SIZE": "256MB"}


@pytest.fixture
def setup(tmp_path, monkeypatch):
    for name, value in SERVER.items():
        monkeypatch.setenv(name, value)
    binary = os.environ.get("TEST_BINARY", FOLDER.parents[1] / "target" / "debug" / "seine")
    return Setup(binary=Path(binary), work=tmp_path, scale=SCALE)


def explain(seine, queries):
    text = ""
    for name, sql in queries.items():
        plan = "\n".join(line for (line,) in seine.query(f"EXPLAIN (COSTS OFF) {sql}"))
        text += f"-- {name}\n{plan}\n\n"
    return text


def check(name, plans):
    path = FOLDER / f"{name}.txt"
    text = plans.rstrip() + "\n"
    if os.environ.get("RECORD"):
        path.write_text(text)
    changes = difflib.unified_diff(path.read_text().splitlines(), text.splitlines(), path.name, lineterm="")
    if report := "\n".join(changes):
        pytest.fail(f"Plans have changed. If they should have, run with RECORD=1.\n{report}", pytrace=False)


@pytest.mark.parametrize(
    "suite", [tpch.SUITE, suites.WEBLOG, suites.EVERYDAY, suites.CLIFFS], ids=lambda suite: suite.name
)
def test_general_sql(setup, suite):
    with Seine(setup.binary, seine_folder(setup, suite)) as seine:
        check(suite.name, explain(seine, {query.name: query.sql for query in suite.queries()}))


def test_subsets(setup):
    tables = Tables(setup, Ads(SCALE), "runs")
    tables.load_seine()
    with tables.seine() as seine:
        check("subsets", explain(seine, subsets.cases(tables.ads, 0)))


def test_spatial_joins(setup):
    with Seine(setup.binary, sea.data_folder(setup, *sea.fish_and_water(setup))) as seine:
        plans = explain(seine, spatial.FORMS)
        plans += explain(seine, {name: ours for name, (ours, _) in shapes.cases(radius=2000).items()})
        seine.query("CREATE INDEX ON water USING gist (x, y, z)")
        plans += explain(seine, {f"{name}, stored index": sql for name, sql in spatial.FORMS.items()})
    check("spatial", plans)
