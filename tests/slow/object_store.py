"""SeaweedFS on loopback, behind a relay that can break, and Seine servers that use it."""

import json
import os
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import boto3
import botocore.config
import psycopg2

KEY_ID = "test-key"
SECRET = "test-secret-never-logged"
PASSWORD = "test-password"
LOOPBACK = "127.0.0.1"
# What takes longer is taken to hang.
PATIENCE_SECONDS = 180
# A new store takes a small object at once, but holds a large one back until it has made its volumes.
PROBE = b"x" * (20 << 20)
SERVICES = ["master", "volume", "filer", "s3"]


def eventually(condition: Callable[[], Any]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)


def free_ports(count: int) -> list[int]:
    probes = [socket.create_server((LOOPBACK, 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


class Store:
    """SeaweedFS, and a client of it that does not go through the relay."""

    def __init__(self, folder: Path) -> None:
        weed = os.environ.get("WEED") or shutil.which("weed")
        assert weed, "SeaweedFS is missing: set WEED, or install micromamba and use tests/run-slow"
        credentials = [{"accessKey": KEY_ID, "secretKey": SECRET}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [f"{service}.{kind}" for service in SERVICES for kind in ("port", "port.grpc")]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.folder, self.port = folder, ports["s3.port"]
        self.command = [
            *(weed, "server", "-s3", "-dir=.", "-s3.config=s3.json", "-s3.port.iceberg=0"),
            *(f"-ip={LOOPBACK}", f"-ip.bind={LOOPBACK}", "-master.telemetry=false"),
            *("-volume.max=100", "-master.volumeSizeLimitMB=256", "-volume.minFreeSpace=100MiB"),
            *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
            *(f"-{name}={port}" for name, port in ports.items()),
        ]
        self.client = boto3.client(
            "s3",
            endpoint_url=f"http://{LOOPBACK}:{self.port}",
            region_name="us-east-1",
            aws_access_key_id=KEY_ID,
            aws_secret_access_key=SECRET,
            config=botocore.config.Config(proxies={}, defaults_mode="legacy", retries={"max_attempts": 0}),
        )

    def start(self) -> None:
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(self.command, cwd=self.folder, env={}, stdout=log, stderr=log)
        eventually(self.takes_writes)

    def takes_writes(self) -> bool:
        assert self.process.poll() is None, (self.folder / "log").read_text()[-2000:]
        with suppress(Exception):
            self.client.create_bucket(Bucket="test")
        with suppress(Exception):
            self.put("probe", PROBE)
            return self.get("probe") == PROBE
        return False

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def put(self, key: str, body: bytes) -> None:
        self.client.put_object(Bucket="test", Key=key, Body=body)

    def get(self, key: str) -> bytes:
        return bytes(self.client.get_object(Bucket="test", Key=key)["Body"].read())

    def keys(self, prefix: str) -> list[str]:
        listing = self.client.list_objects_v2(Bucket="test", Prefix=prefix + "/").get("Contents", [])
        return sorted(item["Key"] for item in listing if not item["Key"].endswith("/"))

    def segments(self, prefix: str) -> list[str]:
        return [key for key in self.keys(prefix) if "/segments/" in key]

    def unfinished_uploads(self) -> int:
        return len(self.client.list_multipart_uploads(Bucket="test").get("Uploads", []))


class Relay:
    """Passes connections on to a port, counts their bytes and reads, and drops them all while it is down."""

    def __init__(self, target: int) -> None:
        self.target = target
        self.listener = socket.create_server((LOOPBACK, 0))
        self.port = self.listener.getsockname()[1]
        self.sent = self.received = self.refused = self.reads = 0
        self.limit = float("inf")
        threading.Thread(target=self.accept, daemon=True).start()

    @property
    def is_down(self) -> bool:
        return self.sent >= self.limit

    def break_after(self, sent_bytes: int) -> None:
        self.limit = self.sent + sent_bytes

    def mend(self) -> None:
        self.limit = float("inf")

    def accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self.serve, args=[self.listener.accept()[0]], daemon=True).start()

    def serve(self, near: socket.socket) -> None:
        with suppress(OSError), near, socket.create_connection((LOOPBACK, self.target)) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self.carry, args=[far, near, "received"], daemon=True).start()
            self.carry(near, far, "sent")

    def carry(self, source: socket.socket, sink: socket.socket, counter: str) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if self.is_down:
                    self.refused += 1
                    break
                setattr(self, counter, getattr(self, counter) + len(data))
                self.reads += data.startswith(b"GET /")
                sink.sendall(data)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


class Seine:
    """A data folder, and its server while one runs. It always has keys and a loopback endpoint."""

    def __init__(self, data: Path, port: int, **settings: str) -> None:
        self.data, self.log = data, data.with_suffix(".log")
        self.process: subprocess.Popen[str] | None = None
        self.settings = {
            "password": PASSWORD,
            "s3_endpoint": f"http://{LOOPBACK}:{port}",
            "s3_access_key_id": KEY_ID,
            "s3_secret_access_key": SECRET,
            **settings,
        }

    def environment(self) -> dict[str, str]:
        return {f"SEINE_{key.upper()}": value for key, value in self.settings.items()}

    def start(self) -> bool:
        """Kills any server that runs, and tells whether a new one came up."""
        self.kill()
        command = [os.environ["TEST_BINARY"], "serve", "--listen", f"{LOOPBACK}:0", "--data", str(self.data)]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                command, env=self.environment(), stdout=subprocess.PIPE, stderr=log, text=True
            )
        for line in self.process.stdout or []:
            if "listening on" in line:
                self.url = f"postgresql://seine:{PASSWORD}@{line.split()[-1]}/seine"
                return True
        return False

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None

    def check(self) -> subprocess.CompletedProcess[str]:
        self.kill()
        command = [os.environ["TEST_BINARY"], "check", "--data", str(self.data)]
        return subprocess.run(command, env=self.environment(), capture_output=True, text=True, check=False)

    def sql(self, text: str) -> list[tuple[Any, ...]]:
        with closing(psycopg2.connect(self.url)) as connection:
            connection.autocommit = True
            cursor = connection.cursor()
            cursor.execute(text)
            return list(cursor.fetchall()) if cursor.description else []
