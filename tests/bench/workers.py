"""TPC-H and the fish join on one and two workers of one core each, beside a server that works alone."""

import os
import secrets
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from bench import sea, spatial
from bench.general import tpch
from bench.general.systems import seine_folder
from bench.measure import RUNS, Rows, Setup, milliseconds, print_table, require_same, timed
from bench.servers import Seine

# The server's cores, and the number of workers.
LAYOUTS = {"Server, 1 core": (1, 0), "Server, 2 cores": (2, 0), "1 worker": (2, 1), "2 workers": (2, 2)}
FISH_RUNS = 3
# A smaller run is only for checking the answers, so each query runs once.
MIN_TIMED_SCALE = 0.01
ALL_CORES = sorted(os.sched_getaffinity(0))


@contextmanager
def on_cores(cores: Sequence[int]) -> Iterator[None]:
    """A process that starts meanwhile keeps to these cores, and sizes itself by them."""
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, ALL_CORES)


@contextmanager
def node(setup: Setup, secret: str, *arguments: str) -> Iterator[str]:
    """A scheduler or a worker. Gives its address."""
    settings = {"SEINE_NODE_SECRET": secret, "SEINE_SCRATCH_DIRS": str(setup.work), "SEINE_LOG": "error"}
    command = [str(setup.binary), *arguments, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, env=settings, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(iter(process.stdout or [])).split()[-1]
        finally:
            process.terminate()


@contextmanager
def deployed(setup: Setup, data: Path, cores: int, workers: int) -> Iterator[Seine]:
    secret = secrets.token_hex(16)
    with ExitStack() as running:
        with on_cores(ALL_CORES[:cores]):
            scheduler = running.enter_context(node(setup, secret, "scheduler"))
            seine = running.enter_context(Seine(setup.binary, data, scheduler=scheduler, node_secret=secret))
        for core in (ALL_CORES * workers)[:workers]:
            with on_cores([core]):
                running.enter_context(
                    node(setup, secret, "worker", f"--scheduler={scheduler}", f"--data={data}")
                )
        while len(seine.query("TABLE sys.nodes")) < workers:
            time.sleep(0.1)
        seine.query(f"SET seine.distributed = {'on' if workers else 'off'}")
        yield seine
        if any(done == 0 for (done,) in seine.query("SELECT tasks_done FROM sys.nodes")):
            raise SystemExit("a worker ran no task")


def measure(setup: Setup, data: Path, cases: dict[str, Sequence[str]], sorts: bool) -> dict[str, list[float]]:
    """Each case's median seconds in each layout. The first of several statements warms the caches."""
    seconds: dict[str, list[float]] = {name: [] for name in cases}
    answers: dict[str, Rows] = {}
    for layout, (cores, workers) in LAYOUTS.items():
        with deployed(setup, data, cores, workers) as seine:
            for name, statements in cases.items():
                times = []
                for sql in statements:
                    rows, took = timed(seine.query, sql)
                    rows = sorted(rows, key=tuple) if sorts else rows
                    if answers.setdefault(sql, rows) != rows:
                        require_same(f"{name}, {layout}", rows, answers[sql])
                    times.append(took)
                seconds[name].append(median(times[1:] or times))
    return seconds


def run(setup: Setup) -> None:
    runs = RUNS if setup.scale >= MIN_TIMED_SCALE else 0
    variants = zip(*(tpch.queries(key) for key in range(runs, -1, -1)), strict=True)
    cases: dict[str, Sequence[str]] = {f"TPC-H {number}": sqls for number, sqls in enumerate(variants, 1)}
    seconds = measure(setup, seine_folder(setup, tpch.SUITE), cases, sorts=False)
    seconds["TPC-H, all 22"] = [sum(times) for times in zip(*seconds.values(), strict=True)]
    join = [spatial.FORMS["HAVING"]] * (1 + min(runs, FISH_RUNS))
    seconds |= measure(
        setup, sea.data_folder(setup, *sea.fish_and_water(setup)), {"Fish join": join}, sorts=True
    )
    lines = [
        [name, *map(milliseconds, times), f"{times[-2] / times[-1]:.2f}x"] for name, times in seconds.items()
    ]
    title = f"Workers of one core each, at scale {setup.scale:g}: ms, answers equal"
    print_table(title, ["Query", *LAYOUTS, "2 against 1"], lines)
