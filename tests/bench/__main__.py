"""The benchmark's command line."""

import argparse
import subprocess
from collections.abc import Callable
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
    tpch,
    workers,
)
from bench.measure import Setup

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
    "tpch": tpch.run,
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
    parser.add_argument("--peer", action="append", default=[], choices=["clickhouse", "postgres"])
    parser.add_argument("--order", action="append", choices=["runs", "scattered"], help="default: both")
    parser.add_argument("--clients", type=int, default=0, help="also run subsets from this many at once")
    arguments = parser.parse_args()
    if arguments.binary is None:
        subprocess.run(["cargo", "build", "--release", "--features", "distributed"], cwd=ROOT, check=True)
    setup = Setup(
        binary=(arguments.binary or ROOT / "target" / "release" / "seine").resolve(),
        work=arguments.work.resolve() / f"scale-{arguments.scale:g}",
        scale=arguments.scale,
        reload=arguments.reload,
        peers=arguments.peer,
        clients=arguments.clients,
        orders=arguments.order or ["runs", "scattered"],
    )
    setup.work.mkdir(parents=True, exist_ok=True)
    for name, run in SUITES.items():
        if arguments.suite in (name, "all"):
            run(setup)


main()
