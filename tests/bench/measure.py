"""Timing, comparing answers and printing tables."""

import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

RUNS = 5
PEER_SECONDS = 30
# For the suites of general SQL: the best of so many runs counts, and none lasts longer than this.
BEST_OF = 3
STOP_SECONDS = 10.0
CORES = len(os.sched_getaffinity(0))
# Sums of floats depend on the order of their terms.
TOLERANCE = 1e-9

Rows = Sequence[Sequence[Any]]
T = TypeVar("T")


@dataclass(frozen=True)
class Setup:
    binary: Path
    # Loaded data stays here, and later runs at the same scale use it again.
    work: Path
    scale: float
    reload: bool = False
    peers: list[str] = field(default_factory=list)
    orders: list[str] = field(default_factory=list)
    clients: int = 0
    # The rest is for the suites of general SQL. The command line's help describes it.
    seine_work: Path | None = None
    only: str = ""
    runs: int = BEST_OF
    stop_seconds: float = STOP_SECONDS
    settings: list[str] = field(default_factory=list)
    retime: bool = False
    cpu: bool = False
    explain: bool = False
    serve: bool = False


def timed(action: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    """The result, and the seconds that it took."""
    start = time.perf_counter()
    result = action(*arguments)
    return result, time.perf_counter() - start


def median_of_peer(action: Callable[[], T]) -> tuple[T, float]:
    """The result and the median seconds of `RUNS` runs, or of fewer if they use up `PEER_SECONDS`."""
    times: list[float] = []
    while True:
        result, seconds = timed(action)
        times.append(seconds)
        if len(times) == RUNS or sum(times) > PEER_SECONDS:
            return result, median(times)


def comparable(value: Any) -> Any:
    """Systems disagree on whether a truncated time is a date or a timestamp."""
    return datetime(value.year, value.month, value.day) if type(value) is date else value


def same_value(ours: Any, theirs: Any, tolerance: float) -> bool:
    numbers = (int, float, Decimal)
    if isinstance(ours, numbers) and isinstance(theirs, numbers):
        if isinstance(ours, int) and isinstance(theirs, int):
            return ours == theirs
        return math.isclose(ours, theirs, rel_tol=tolerance)
    return bool(comparable(ours) == comparable(theirs))


def row_order(row: Sequence[Any]) -> list[str]:
    """An order that does not depend on a number's type or its last digits."""
    return [f"{float(v):.6g}" if isinstance(v, int | float | Decimal) else str(comparable(v)) for v in row]


def difference(
    ours: Rows, theirs: Rows, tolerance: float = TOLERANCE, in_any_order: bool = False
) -> str | None:
    if len(ours) != len(theirs):
        return f"Seine gave {len(ours)} rows and the peer {len(theirs)}"
    if in_any_order:
        ours = sorted(ours, key=row_order)
        theirs = sorted(theirs, key=row_order)
    for our_row, their_row in zip(ours, theirs, strict=True):
        if not all(same_value(a, b, tolerance) for a, b in zip(our_row, their_row, strict=True)):
            return f"Seine gave {our_row} and the peer {their_row}"
    return None


def require_same(what: str, ours: Rows, theirs: Rows) -> None:
    """Stops the benchmark if two answers differ."""
    if found := difference(ours, theirs):
        raise SystemExit(f"{what}: {found}")


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.{1 if seconds < 0.1 else 0}f}"


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(len(line[i]) for line in [header, *rows]) for i in range(len(header))]
    print(f"\n{title}\n")
    for line in [header, ["-" * width for width in widths], *rows]:
        cells = [line[0].ljust(widths[0]), *(c.rjust(w) for c, w in zip(line[1:], widths[1:], strict=True))]
        print("| " + " | ".join(cells) + " |", flush=True)
