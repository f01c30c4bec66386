"""Real servers for the client tests: one Seine with a new database for each test, and PostgreSQL."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import psycopg
import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("TEST_BINARY", str(ROOT / "target/debug/seine"))
POSTGRES_BIN = Path(os.environ.get("POSTGRES_BIN", "/usr/lib/postgresql/15/bin"))
PASSWORD = "test-password"
# A client that runs for longer is taken to hang.
TIMEOUT_SECONDS = 300

database_numbers = itertools.count()


@dataclass(frozen=True)
class Database:
    port: int
    name: str
    user: str = "seine"
    password: str = PASSWORD
    # The console's URL, if the server has one.
    console: str = ""

    @property
    def url(self) -> str:
        return f"postgresql://{self.user}:{self.password}@127.0.0.1:{self.port}/{self.name}"

    def sql(self, text: str) -> list[tuple]:
        """Runs statements in a session of their own, and gives the first one's rows."""
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(text)
            return cursor.fetchall() if cursor.description else []

    def run(self, *command: str | Path, stdin: str = "", **environment: str) -> str:
        """Runs a program that must succeed, and gives its output."""
        done = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
            env=os.environ | environment,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def psql(self, script: str) -> str:
        return self.run(POSTGRES_BIN / "psql", "-Xq", "-vON_ERROR_STOP=1", self.url, stdin=script)

    def dump(self, *options: str) -> str:
        return self.run(POSTGRES_BIN / "pg_dump", *options, self.url)

    def sibling(self) -> "Database":
        """A new, empty database on the same server."""
        name = f"test_{next(database_numbers)}"
        self.sql(f"CREATE DATABASE {name}")
        return replace(self, name=name)


@contextmanager
def serve(folder: Path, variables: dict[str, str] | None = None, **settings: str) -> Iterator[Database]:
    environment = {f"SEINE_{key.upper()}": value for key, value in settings.items()} | (variables or {})
    command = [BINARY, "serve", "--listen", "127.0.0.1:0", "--data", folder / "data"]
    with subprocess.Popen(
        command, env=environment | {"SEINE_PASSWORD": PASSWORD}, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            port = int(server.stdout.readline().rpartition(":")[2])
            console = server.stdout.readline().split()[-1] if "http" in settings else ""
            yield Database(port, "seine", console=console)
        finally:
            server.kill()


@pytest.fixture(scope="session")
def seine_server(tmp_path_factory) -> Iterator[Database]:
    with serve(tmp_path_factory.mktemp("seine")) as database:
        yield database


@pytest.fixture(scope="session")
def postgres_server() -> Iterator[Database]:
    # PostgreSQL refuses to run as root.
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="seine-test-postgres-") as folder:
        if user:
            shutil.chown(folder, user)

        def run(program: str, *arguments: str) -> None:
            command = [POSTGRES_BIN / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        run("initdb", "--username=seine", "--auth=trust", "--locale=C.UTF-8", "--encoding=UTF8", "--no-sync")
        options = f"-p {port} -h 127.0.0.1 -k '' -c fsync=off -c timezone=UTC"
        run("pg_ctl", "start", "--wait", "--log=log", "-o", options)
        try:
            yield Database(port, "postgres")
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


@pytest.fixture
def seine(seine_server: Database) -> Database:
    return seine_server.sibling()


@pytest.fixture
def postgres(postgres_server: Database) -> Database:
    return postgres_server.sibling()


@pytest.fixture(scope="session")
def shop() -> str:
    """A schema with one of each kind of object, and some rows."""
    return (Path(__file__).parent / "shop.sql").read_text()
