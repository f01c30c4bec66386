"""Seine and PostgreSQL as child processes on loopback."""

import ctypes
import glob
import os
import re
import secrets
import shutil
import socket
import subprocess
import time
from pathlib import Path
from typing import Any, Self

import psycopg

from bench.measure import Rows

COPY_CHUNK_BYTES = 1 << 20


def process_cpu_seconds(process_id: int) -> float:
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(process_id, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


class Server:
    """One connection. Statements go unprepared, by the simple protocol."""

    connection: psycopg.Connection[Any]
    url: str

    def connect(self, url: str) -> None:
        self.url = url
        self.connection = psycopg.connect(url, autocommit=True, prepare_threshold=None)

    def query(self, sql: str) -> Rows:
        cursor = self.connection.execute(sql.encode())
        return cursor.fetchall() if cursor.description else []

    def copy(self, statement: str, path: Path) -> None:
        """Sends a file as the data of a COPY FROM STDIN."""
        with self.connection.cursor().copy(statement.encode()) as copy, path.open("rb") as file:
            while chunk := file.read(COPY_CHUNK_BYTES):
                copy.write(chunk)

    def export(self, statement: str) -> None:
        """Runs a COPY TO STDOUT through psql, since Python could not keep up with the server."""
        subprocess.run(["psql", "-X", self.url, "-c", statement], stdout=subprocess.DEVNULL, check=True)

    def another(self) -> "Server":
        """A further connection to the same server."""
        other = Server()
        other.connect(self.url)
        return other

    def close(self) -> None:
        self.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Seine(Server):
    """A server with default settings, unless `settings` say otherwise."""

    def __init__(self, binary: Path, data: Path, **settings: str) -> None:
        secret = data.with_suffix(".password")
        if not data.exists():
            secret.write_text(secrets.token_hex(16))
        variables = {f"SEINE_{key.upper()}": value for key, value in settings.items()}
        self.process = subprocess.Popen(
            [binary, "serve", "--data", data, "--listen", "127.0.0.1:0"],
            env={**os.environ, **variables, "SEINE_PASSWORD": secret.read_text()},
            stdout=subprocess.PIPE,
            stderr=data.with_suffix(".log").open("w"),
            text=True,
        )
        for line in self.process.stdout or []:
            if address := re.search(r"127\.0\.0\.1:\d+", line):
                self.connect(f"postgresql://seine:{secret.read_text()}@{address[0]}/seine")
                return
        raise SystemExit(f"Seine did not start: see {data.with_suffix('.log')}")

    def cpu_seconds(self) -> float:
        """What all of the server's threads have used so far."""
        return process_cpu_seconds(self.process.pid)

    def peak_bytes(self) -> int:
        """The most memory that the server has had resident."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) << 10

    def forget_peak(self) -> None:
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")

    def close(self) -> None:
        super().close()
        self.process.terminate()
        self.process.wait()


class Postgres(Server):
    """Debian's PostgreSQL, with a quarter of the memory for its buffers."""

    def __init__(self, data: Path) -> None:
        self.data = data
        self.programs = Path(max(glob.glob("/usr/lib/postgresql/*/bin")))
        if not data.exists():
            data.mkdir()
            if os.geteuid() == 0:
                shutil.chown(data, "postgres")
            self.run("initdb", "--username=postgres", "--auth=trust", "--locale=C.UTF-8", "--encoding=UTF8")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        buffers = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4 >> 20
        options = f"-p {port} -h 127.0.0.1 -k '' -c shared_buffers={buffers}MB -c max_wal_size=8GB"
        self.run("pg_ctl", "start", f"--options={options}", f"--log={data / 'log'}")
        self.connect(f"postgresql://postgres@127.0.0.1:{port}/postgres")

    def cpu_seconds(self) -> float:
        """What this connection's process has used, and the processes that have ended, such as its workers."""
        postmaster = (self.data / "postmaster.pid").read_text().split()[0]
        user_ticks, system_ticks = Path(f"/proc/{postmaster}/stat").read_text().split()[15:17]
        ended = (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")
        return ended + process_cpu_seconds(self.connection.info.backend_pid)

    def run(self, program: str, *arguments: str) -> None:
        command = [str(self.programs / program), f"--pgdata={self.data}", *arguments]
        user = "postgres" if os.geteuid() == 0 else None
        subprocess.run(command, user=user, cwd=self.data, check=True, stdout=subprocess.DEVNULL)

    def close(self) -> None:
        super().close()
        self.run("pg_ctl", "stop")
