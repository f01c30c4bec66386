"""Times one query in one system, and keeps the peers' results for later runs."""

import pickle
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from bench.general.suite import Query, Suite
from bench.general.systems import PEERS, Refused, Stopped, System
from bench.measure import BEST_OF, CORES, STOP_SECONDS, Rows, Setup, timed


@dataclass(frozen=True)
class Result:
    """The best of a query's runs. One that was stopped has neither rows nor an error."""

    seconds: float
    cpu_seconds: float | None
    rows: Rows | None = None
    error: str | None = None


def best_of(runs: int, system: System, sql: str, stop_seconds: float) -> Result:
    clock = system.cpu_seconds or (lambda: 0.0)
    times, cpu_times = [], []
    rows = None
    for _ in range(runs):
        cpu_before = clock()
        try:
            rows, seconds = timed(system.query, sql)
        except Refused as error:
            return Result(0.0, None, error=str(error).splitlines()[0])
        except Stopped:
            seconds = stop_seconds
        times.append(seconds)
        cpu_times.append(clock() - cpu_before)
        if seconds >= stop_seconds:
            break
    return Result(min(times), min(cpu_times) if system.cpu_seconds else None, rows)


class Peer:
    """Starts only if a result is asked for that no earlier run has kept."""

    def __init__(self, name: str, setup: Setup, suite: Suite, stack: ExitStack) -> None:
        self.name = name
        self.setup = setup
        self.suite = suite
        self.stack = stack
        self.system: System | None = None
        self.reused = False

    def result(self, query: Query) -> Result:
        sql = query.text_for(self.name)
        key = sha256(f"{CORES} {self.suite.recipe} {sql}".encode()).hexdigest()[:24]
        path = self.setup.work / self.suite.name / "results" / f"{self.name}-{key}"
        if path.exists() and not self.setup.retime:
            self.reused = True
            earlier: Result = pickle.loads(path.read_bytes())
            return earlier
        if self.system is None:
            self.system = self.stack.enter_context(PEERS[self.name](self.setup, self.suite, STOP_SECONDS))
        result = best_of(BEST_OF, self.system, sql, STOP_SECONDS)
        path.parent.mkdir(exist_ok=True)
        # Renamed into place, since several runs may share the folder.
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            pickle.dump(result, file)
        Path(file.name).replace(path)
        return result
