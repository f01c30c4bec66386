"""Runs a suite in Seine and its peers, compares their answers, and scores their times.

A query's ratio is Seine's best time over the peer's, with 10 ms added to both as ClickBench does, so lower
is better. A suite's score is the geometric mean of its ratios, and the worst of them.
"""

import re
import signal
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from decimal import Decimal
from statistics import geometric_mean
from typing import Any

from bench.general.suite import Query, Suite
from bench.general.systems import Refused, Stopped, System, over_the_wire, seine_folder
from bench.general.timing import Peer, Result, best_of
from bench.measure import CORES, TOLERANCE, Rows, Setup, difference, milliseconds, print_table
from bench.servers import Seine

ADDED_SECONDS = 0.01
WORST_SHOWN = 5
HUNDREDTH = Decimal("0.01")
# Hyper keeps only a few digits of a quotient or an average of numerics.
TOLERANCES = {"Hyper": 1e-3}


@dataclass(frozen=True)
class Line:
    query: str
    ours: Result
    theirs: dict[str, Result]
    # How each peer's answer differs from Seine's, for those that do.
    differences: dict[str, str]

    def ratio(self, peer: str, of_cpu: bool) -> float | None:
        theirs = self.theirs[peer]
        if self.ours.error or theirs.error or peer in self.differences:
            return None
        our_time = self.ours.cpu_seconds if of_cpu else self.ours.seconds
        their_time = theirs.cpu_seconds if of_cpu else theirs.seconds
        if our_time is None or their_time is None:
            return None
        return (our_time + ADDED_SECONDS) / (their_time + ADDED_SECONDS)


def with_halves_rounded_up(ours: Rows, theirs: Rows) -> Rows:
    """The peer's rows, with Seine's numeric in place of each float that is one hundredth below it."""

    def choose(our_value: Any, their_value: Any) -> Any:
        comparable = isinstance(our_value, Decimal) and isinstance(their_value, float)
        return our_value if comparable and our_value - Decimal(str(their_value)) == HUNDREDTH else their_value

    if len(ours) != len(theirs):
        return theirs
    return [list(map(choose, our_row, their_row)) for our_row, their_row in zip(ours, theirs, strict=True)]


def measure(setup: Setup, suite: Suite, query: Query, seine: System, peers: list[Peer]) -> Line:
    ours = best_of(setup.runs, seine, query.sql, setup.stop_seconds)
    theirs = {peer.name: peer.result(query) for peer in peers}
    differences = {}
    for peer, result in theirs.items():
        if ours.rows is not None and result.rows is not None:
            tolerance = TOLERANCES.get(peer, TOLERANCE)
            rows = result.rows
            if query.rounds_quotients:
                rows = with_halves_rounded_up(ours.rows, rows)
            found = difference(ours.rows, rows, tolerance)
            if found and suite.has_ties:
                found = difference(ours.rows, rows, tolerance, in_any_order=True)
            if found:
                differences[peer] = found
    return Line(query.name, ours, theirs, differences)


def time_cell(result: Result, of_cpu: bool) -> str:
    seconds = result.cpu_seconds if of_cpu else result.seconds
    if result.error:
        return "error"
    if seconds is None:
        return ""
    return f"{'>' if result.rows is None else ''}{milliseconds(seconds)}"


def report(setup: Setup, suite: Suite, lines: list[Line], peers: list[Peer]) -> None:
    clocks = {"": False, " CPU": True} if setup.cpu else {"": False}
    header = ["Query"]
    table = [[line.query] for line in lines]
    scores = []
    for label, of_cpu in clocks.items():
        header.append(f"Seine{label}")
        for cells, line in zip(table, lines, strict=True):
            cells.append(time_cell(line.ours, of_cpu))
        for peer in (peer.name for peer in peers):
            header += [f"{peer}{label}", "ratio"]
            ratios = {}
            for cells, line in zip(table, lines, strict=True):
                cells.append(time_cell(line.theirs[peer], of_cpu))
                if ratio := line.ratio(peer, of_cpu):
                    ratios[line.query] = ratio
                cells.append(f"{ratio:.2f}" if ratio else "differs" if peer in line.differences else "")
            if ratios:
                worst = sorted(ratios.items(), key=lambda item: -item[1])[:WORST_SHOWN]
                scores.append(
                    f"Against {peer}{label}, over {len(ratios)} of {len(lines)} queries: "
                    f"geometric mean {geometric_mean(ratios.values()):.2f}; worst "
                    + ", ".join(f"{ratio:.2f} ({name})" for name, ratio in worst)
                )
    title = f"{suite.name} at scale {setup.scale:g}: ms on {CORES} cores, best of {setup.runs}"
    print_table(title, header, table)
    print("", *scores, sep="\n")
    if reused := [peer.name for peer in peers if peer.reused]:
        print(f"Times of {' and '.join(reused)} are from an earlier run; --retime takes them again.")
    stopped = [line.query for line in lines if None in (line.ours.rows, line.theirs[suite.reference].rows)]
    if stopped:
        print(f"Not compared, for want of an answer: {', '.join(stopped)}.")


def faults(suite: Suite, line: Line) -> list[str]:
    """What makes the run fail. The other peers may lack a function, or define it differently."""
    errors = {"Seine": line.ours.error, suite.reference: line.theirs[suite.reference].error}
    found = [f"{system} failed: {error}" for system, error in errors.items() if error]
    if suite.reference in line.differences:
        found.append(line.differences[suite.reference])
    return [f"{suite.name} {line.query}: {fault}" for fault in found]


def explain(query: Query, seine: System) -> None:
    print(f"\n-- {query.name}\n{query.sql};\n")
    for command in ("EXPLAIN ANALYZE", "EXPLAIN"):
        with suppress(Stopped, Refused):
            print(*(line for (line,) in seine.query(f"{command} {query.sql}")), sep="\n")
            return


def run(suite: Suite, setup: Setup) -> None:
    queries = [query for query in suite.queries() if re.search(setup.only, query.name)]
    if not queries:
        raise SystemExit(f"no query of {suite.name} matches {setup.only}")
    with ExitStack() as stack:
        server = stack.enter_context(Seine(setup.binary, seine_folder(setup, suite)))
        if setup.serve:
            print(f"Seine is process {server.process.pid}, at {server.url}", flush=True)
            endings = {signal.SIGINT, signal.SIGTERM}
            signal.pthread_sigmask(signal.SIG_BLOCK, endings)
            signal.sigwait(endings)
            return
        for setting in setup.settings:
            server.query(f"SET {setting}")
        seine = over_the_wire(server, setup.stop_seconds)
        flags = {"hyper": "Hyper", "postgres": "PostgreSQL", "duckdb": "DuckDB"}
        names = dict.fromkeys([suite.reference, *(flags[peer] for peer in setup.peers if peer in flags)])
        peers = [Peer(name, setup, suite, stack) for name in names]
        lines = [measure(setup, suite, query, seine, peers) for query in queries]
        if setup.explain:
            for query in queries:
                explain(query, seine)
    report(setup, suite, lines, peers)
    if found := [fault for line in lines for fault in faults(suite, line)]:
        raise SystemExit("\n".join(found))
