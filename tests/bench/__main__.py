"""The benchmark's command line."""

import argparse
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench import (
    backups,
    churn,
    clusters,
    flows,
    history,
    inserts,
    load,
    loads,
    shapes,
    spatial,
    spatialbench,
    strategies,
    subsets,
    workers,
)
from bench.general import compare, suites
from bench.measure import BEST_OF, STOP_SECONDS, Setup

ROOT = Path(__file__).resolve().parents[2]
SUITES: dict[str, Callable[[Setup], None]] = {
    "subsets": subsets.run,
    "history": history.run,
    "loads": loads.run,
    "churn": churn.run,
    "inserts": inserts.run,
    "backups": backups.run,
    "clusters": clusters.run,
    "flows": flows.run,
    "spatial": spatial.run,
    "strategies": strategies.run,
    "shapes": shapes.run,
    "spatialbench": spatialbench.run,
    **{suite.name: partial(compare.run, suite) for suite in suites.ALL},
    "workers": workers.run,
    "load": load.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    parser.add_argument("suite", choices=[*SUITES, "all"])
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the full size (default 1)")
    parser.add_argument("--binary", type=Path, help="the seine binary (default: build the release one)")
    parser.add_argument("--work", type=Path, default=ROOT / "target" / "bench", help="where data goes")
    parser.add_argument("--reload", action="store_true", help="load Seine's tables again")
    parser.add_argument(
        "--peer", action="append", default=[], choices=["clickhouse", "duckdb", "hyper", "postgres"]
    )
    parser.add_argument("--order", action="append", choices=["runs", "scattered"], help="default: both")
    parser.add_argument("--clients", type=int, default=0, help="also run subsets from this many at once")
    general = parser.add_argument_group(", ".join(suite.name for suite in suites.ALL))
    general.add_argument("--only", default="", metavar="PATTERN", help="the queries whose names match this")
    general.add_argument("--runs", type=int, default=BEST_OF, help="Seine's runs of each query (default 3)")
    general.add_argument(
        "--stop", type=float, default=STOP_SECONDS, help="Seine's limit (default 10 seconds)"
    )
    general.add_argument("--cpu", action="store_true", help="also report CPU time, which load distorts less")
    general.add_argument("--retime", action="store_true", help="run the peers again, not reuse their results")
    general.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a session setting")
    general.add_argument("--explain", action="store_true", help="print each query and its EXPLAIN ANALYZE")
    general.add_argument("--serve", action="store_true", help="only serve the suite's tables, until stopped")
    general.add_argument("--seine-work", type=Path, help="where Seine's tables go, if runs share --work")
    arguments = parser.parse_args()
    scale_folder = f"scale-{arguments.scale:g}"
    if arguments.binary is None:
        subprocess.run(["cargo", "build", "--release", "--features", "distributed"], cwd=ROOT, check=True)
    setup = Setup(
        binary=(arguments.binary or ROOT / "target" / "release" / "seine").resolve(),
        work=arguments.work.resolve() / scale_folder,
        scale=arguments.scale,
        reload=arguments.reload,
        peers=arguments.peer,
        clients=arguments.clients,
        orders=arguments.order or ["runs", "scattered"],
        seine_work=arguments.seine_work and arguments.seine_work.resolve() / scale_folder,
        only=arguments.only,
        runs=arguments.runs,
        stop_seconds=arguments.stop,
        settings=arguments.set,
        retime=arguments.retime,
        cpu=arguments.cpu,
        explain=arguments.explain,
        serve=arguments.serve,
    )
    setup.work.mkdir(parents=True, exist_ok=True)
    for name, run in SUITES.items():
        if arguments.suite in (name, "all"):
            run(setup)


main()
