"""What a suite is made of, and the files that hold its queries and describe its data."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from duckdb import DuckDBPyConnection

FOLDER = Path(__file__).parent
HEADING = re.compile(r"^-- (\S+?)(?: in (DuckDB|Hyper))?$", re.MULTILINE)


@dataclass(frozen=True)
class Query:
    name: str
    sql: str
    # The same question for a peer that spells it differently.
    dialects: dict[str, str] = field(default_factory=dict)
    # DuckDB divides numerics as floats, so it can round an exact half, such as 23 / 40, down to 0.57.
    rounds_quotients: bool = False

    def text_for(self, system: str) -> str:
        return self.dialects.get(system, self.sql)


@dataclass(frozen=True)
class Suite:
    name: str
    # Makes the tables at a scale. Every other system is loaded from this database.
    generate: Callable[[DuckDBPyConnection, float], None]
    queries: Callable[[], list[Query]]
    # Whatever `generate` makes its tables from. When this text changes, they are made again.
    recipe: str
    # Seine must give this peer's answers.
    reference: str = "DuckDB"
    # What Seine and PostgreSQL run once they are loaded.
    indexes: str = ""
    # Whether rows can tie under ORDER BY, and so come in any order.
    has_ties: bool = False


def read_queries(name: str) -> list[Query]:
    """Reads a file in which `-- NAME` heads each query, and `-- NAME in PEER` a peer's spelling of it."""
    parts = HEADING.split((FOLDER / f"{name}.sql").read_text())
    queries: dict[str, Query] = {}
    for title, peer, text in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        sql = text.strip().removesuffix(";")
        if peer:
            queries[title].dialects[peer] = sql
        else:
            queries[title] = Query(title, sql)
    return list(queries.values())


def from_files(name: str, reference: str = "DuckDB", indexes: str = "") -> Suite:
    """The suite whose queries are in `NAME.sql`, and whose tables `NAME_data.sql` makes."""
    recipe = (FOLDER / "macros.sql").read_text() + (FOLDER / f"{name}_data.sql").read_text()

    def generate(database: DuckDBPyConnection, scale: float) -> None:
        database.execute(f"CREATE TEMP MACRO scaled(size) AS greatest(10, (size * {scale}::double)::bigint)")
        database.execute(recipe)

    return Suite(name, generate, lambda: read_queries(name), recipe + indexes, reference, indexes)
