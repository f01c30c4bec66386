"""Seine and its peers behind one interface: load a suite's tables, and run a query under a time limit."""

import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import duckdb
import psycopg

from bench.general.suite import Suite
from bench.measure import CORES, Rows, Setup
from bench.servers import Postgres, Seine, Server

# DuckDB's names for types, where PostgreSQL has others.
TYPES = {"VARCHAR": "text", "DOUBLE": "float8", "FLOAT": "float4", "JSON": "jsonb"}
DUCKDB_SETTINGS = """
    -- As in PostgreSQL.
    SET integer_division = true; SET TimeZone = 'UTC';
    SET default_null_order = 'nulls_last_on_asc_first_on_desc';
    -- Some TPC-DS queries divide by zero in rows that their LIMIT drops, and which Seine does not compute.
    SET error_on_division_by_zero = false"""


class Stopped(Exception):
    """The query reached its time limit."""


class Refused(Exception):
    """The system answered with an error."""


@dataclass(frozen=True)
class System:
    # Raises `Stopped` or `Refused`.
    query: Callable[[str], Rows]
    cpu_seconds: Callable[[], float] | None


def kept(folder: Path, suite: Suite, make: Callable[[], None], again: bool = False) -> Path:
    """Calls `make` to fill `folder`, unless an earlier run filled it from the same recipe."""
    mark = folder.with_suffix(".loaded")
    recipe = sha256(suite.recipe.encode()).hexdigest()
    if again or not mark.exists() or mark.read_text() != recipe:
        print(f"loading {suite.name} into {folder.name}", flush=True)
        mark.unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        make()
        mark.write_text(recipe)
    return folder


def open_duckdb(setup: Setup, suite: Suite) -> duckdb.DuckDBPyConnection:
    folder = setup.work / suite.name / "DuckDB"

    def generate() -> None:
        folder.mkdir()
        with duckdb.connect(folder / "data.db") as database:
            suite.generate(database, setup.scale)

    path = kept(folder, suite, generate) / "data.db"
    return duckdb.connect(path, read_only=True, config={"threads": CORES})


@dataclass(frozen=True)
class Export:
    table: str
    # Each column's type, as PostgreSQL names it.
    columns: dict[str, str]
    path: Path


def exports(setup: Setup, suite: Suite, file_format: str) -> Iterator[Export]:
    """Each table as a file, which lasts until the next is asked for."""
    with open_duckdb(setup, suite) as database, tempfile.TemporaryDirectory(dir=setup.work) as folder:
        path = Path(folder) / f"table.{file_format}"
        for (table,) in database.execute("SHOW TABLES").fetchall():
            described = database.execute(f"DESCRIBE {table}").fetchall()
            columns = {name: TYPES.get(kind, kind) for name, kind, *_ in described}
            database.execute(f"COPY {table} TO '{path}' (FORMAT {file_format})")
            yield Export(table, columns, path)


def load_server(server: Server, setup: Setup, suite: Suite, file_format: str, options: str) -> None:
    for export in exports(setup, suite, file_format):
        columns = ", ".join(f"{name} {kind}" for name, kind in export.columns.items())
        server.query(f"CREATE TABLE {export.table} ({columns})")
        server.copy(f"COPY {export.table} FROM STDIN ({options})", export.path)
    server.query(f"{suite.indexes}; ANALYZE")


def seine_folder(setup: Setup, suite: Suite) -> Path:
    folder = (setup.seine_work or setup.work) / suite.name / "Seine"

    def load() -> None:
        with Seine(setup.binary, folder) as seine:
            load_server(seine, setup, suite, "parquet", "FORMAT parquet")

    return kept(folder, suite, load, again=setup.reload)


def over_the_wire(server: Seine | Postgres, stop_seconds: float) -> System:
    def query(sql: str) -> Rows:
        try:
            return server.query(sql)
        except psycopg.errors.QueryCanceled as error:
            raise Stopped from error
        except psycopg.Error as error:
            if server.connection.broken:
                raise SystemExit(f"the server was lost in: {sql}") from error
            raise Refused(error) from error

    server.query(f"SET statement_timeout = {round(stop_seconds * 1e3)}")
    return System(query, server.cpu_seconds)


@contextmanager
def time_limit(seconds: float, cancel: Callable[[], None], failure: type[Exception]) -> Iterator[None]:
    """For a peer that has no statement timeout."""
    started = time.perf_counter()
    timer = threading.Timer(seconds, cancel)
    timer.start()
    try:
        yield
    except failure as error:
        raise (Stopped() if time.perf_counter() - started >= seconds else Refused(error)) from error
    finally:
        timer.cancel()


@contextmanager
def start_duckdb(setup: Setup, suite: Suite, stop_seconds: float) -> Iterator[System]:
    def query(sql: str) -> Rows:
        with time_limit(stop_seconds, database.interrupt, duckdb.Error):
            return database.execute(sql).fetchall()

    with open_duckdb(setup, suite) as database:
        database.execute(DUCKDB_SETTINGS)
        yield System(query, time.process_time)


@contextmanager
def start_postgres(setup: Setup, suite: Suite, stop_seconds: float) -> Iterator[System]:
    folder = setup.work / suite.name / "PostgreSQL"

    def load() -> None:
        with Postgres(folder) as postgres:
            load_server(postgres, setup, suite, "csv", "FORMAT csv, HEADER")
            postgres.query("VACUUM")

    with Postgres(kept(folder, suite, load)) as postgres:
        postgres.query("SET TimeZone = 'UTC'")
        yield over_the_wire(postgres, stop_seconds)


@contextmanager
def start_hyper(setup: Setup, suite: Suite, stop_seconds: float) -> Iterator[System]:
    import tableauhyperapi as hyper

    folder = setup.work / suite.name / "Hyper"
    path = folder / "data.hyper"

    def load() -> None:
        folder.mkdir()
        with hyper.Connection(process.endpoint, path, hyper.CreateMode.CREATE) as loader:
            for export in exports(setup, suite, "parquet"):
                # Hyper cannot store Parquet's lists.
                columns = ", ".join(name for name, kind in export.columns.items() if not kind.endswith("[]"))
                source = f"SELECT {columns} FROM external('{export.path}')"
                loader.execute_command(f"CREATE TABLE {export.table} AS {source}")

    def plain(value: Any) -> Any:
        if isinstance(value, hyper.Timestamp):
            return value.to_datetime()
        return value.to_date() if isinstance(value, hyper.Date) else value

    def query(sql: str) -> Rows:
        with time_limit(stop_seconds, connection.cancel, hyper.HyperException):
            return [[plain(value) for value in row] for row in connection.execute_list_query(sql)]

    telemetry = hyper.Telemetry.DO_NOT_SEND_USAGE_DATA_TO_TABLEAU
    # Version 3 of the file format is the first with 128-bit numerics, and 4 with 32-bit floats.
    parameters = {"log_config": "", "default_database_version": "4"}
    with hyper.HyperProcess(telemetry, parameters=parameters) as process:
        kept(folder, suite, load)
        with hyper.Connection(process.endpoint, path) as connection:
            yield System(query, None)


PEERS = {"DuckDB": start_duckdb, "Hyper": start_hyper, "PostgreSQL": start_postgres}
