"""TLS, with the certificates that users make and libpq's way of cancelling."""

import subprocess
from pathlib import Path

import psycopg
import pytest
from conftest import BINARY, TIMEOUT_SECONDS, serve


def openssl(folder: Path, command: str) -> str:
    return subprocess.run(
        ["openssl", *command.split()], cwd=folder, check=True, capture_output=True, text=True
    ).stdout


@pytest.fixture(scope="module")
def issued(tmp_path_factory) -> Path:
    """A root, and a server's certificate from a request without extensions, which makes it version 1."""
    folder = tmp_path_factory.mktemp("issued")
    openssl(folder, "req -x509 -newkey rsa:2048 -nodes -subj /CN=root -out root.crt -keyout root.key")
    openssl(folder, "req -new -nodes -subj /CN=127.0.0.1 -out server.csr -keyout server.key")
    sign = "x509 -req -in server.csr -text -CA root.crt -CAkey root.key -CAcreateserial -out server.crt"
    openssl(folder, sign)
    # From 3.2 on, OpenSSL makes version 3 whatever the request.
    assert "Version: 1" in (folder / "server.crt").read_text() or "OpenSSL 3.0" not in openssl(
        folder, "version"
    )
    return folder


def test_a_version_1_certificate_binds_logins_and_a_cancel_ends_cleanly(issued: Path, tmp_path: Path):
    with serve(tmp_path, tls_cert=str(issued / "server.crt"), tls_key=str(issued / "server.key")) as server:
        root = str(issued / "root.crt")
        options = {"sslmode": "verify-full", "sslrootcert": root, "channel_binding": "require"}
        with psycopg.connect(server.url, **options) as connection:
            # From version 17 on libpq cancels over TLS, and fails if the stream ends without close_notify.
            assert psycopg.capabilities.has_cancel_safe()
            connection.cancel_safe()
            assert connection.execute("SELECT 1").fetchall() == [(1,)]


def test_an_ed25519_certificate_allows_logins(tmp_path: Path):
    openssl(
        tmp_path, "req -x509 -newkey ed25519 -nodes -subj /CN=127.0.0.1 -out server.crt -keyout server.key"
    )
    with serve(
        tmp_path, tls_cert=str(tmp_path / "server.crt"), tls_key=str(tmp_path / "server.key")
    ) as server:
        assert "SSL connection" in server.psql(r"\conninfo")


def test_a_wrong_key_is_refused_and_never_shown(issued: Path, tmp_path: Path):
    key = (issued / "server.key").read_text()
    (tmp_path / "one-line.key").write_text(key.replace("\n", " "))
    for value, complaint in [
        (issued / "root.key", "KeyMismatch"),
        (tmp_path / "one-line.key", "has no unencrypted private key"),
        (key, 'could not read the file that "tls_key" names'),
    ]:
        done = subprocess.run(
            [BINARY, "serve", "--listen", "127.0.0.1:0", "--data", tmp_path / "data"],
            env={"SEINE_TLS_CERT": str(issued / "server.crt"), "SEINE_TLS_KEY": str(value)},
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
        assert complaint in done.stderr
        assert len(done.stderr) < 200
