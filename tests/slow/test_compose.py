"""docker/compose.yaml, as its user meets it."""

import gzip
import re

import pytest
from containers import Compose, eventually, run

PASSWORD = "a $pecial 'password'"


@pytest.fixture
def init(tmp_path):
    folder = tmp_path / "init"
    folder.mkdir()
    folder.chmod(0o755)
    return folder


def test_data_outlives_the_container_which_follows_its_limits(image):
    variables = {"SEINE_PASSWORD": PASSWORD, "MEMORY": "1000m", "CPUS": "1"}
    with Compose(image, ["compose.yaml"], variables) as compose:
        compose.up()
        rows = "".join(f"{n},note {n}\n" for n in range(50_000))
        compose.psql(
            f"CREATE TABLE t (n int, s text);\nCOPY t FROM STDIN (FORMAT csv);\n{rows}\\.\n", PASSWORD
        )
        with pytest.raises(AssertionError, match="password authentication failed"):
            compose.psql("SELECT 1", "seine")
        assert re.search(r"^Uid:\s+10001\s", compose("exec", "-T", "seine", "cat", "/proc/1/status"), re.M)

        assert compose.psql("SHOW seine.threads", PASSWORD) == "1"
        assert "memory_limit 400MB and cache_size 350MB" in compose("logs")
        with pytest.raises(AssertionError, match="out of memory"):
            compose.psql("SELECT length(string_agg(repeat('x', 15000), s)) FROM t", PASSWORD)
        assert compose.inspect(".RestartCount") == "0"

        first = compose.inspect(".Id")
        compose("stop")
        assert compose.inspect(".State.ExitCode") == "0"
        assert "is intact" in compose("run", "--rm", "-T", "seine", "check", "--data", "data")
        compose("down")
        compose.up()
        assert compose.inspect(".Id") != first
        assert (
            compose.psql("SELECT count(*), sum(n), max(s) FROM t", PASSWORD) == "50000|1249975000|note 9999"
        )


def test_a_backup_in_its_volume_restores_the_data(image):
    with Compose(image, ["compose.yaml"], {"SEINE_PASSWORD": PASSWORD}) as compose:
        compose.up()
        compose.psql("CREATE TABLE t AS SELECT generate_series(1, 50000) AS n", PASSWORD)
        compose.psql("BACKUP TO '/backups/seine';\nDROP TABLE t;", PASSWORD)
        compose("down")
        compose("run", "--rm", "-T", "--entrypoint", "mv", "seine", "data", "data.old")
        compose("run", "--rm", "-T", "seine", "restore", "--from", "/backups/seine", "--data", "data")
        compose.up()
        assert compose.psql("SELECT count(*) FROM t", PASSWORD) == "50000"


def test_init_scripts_run_once_in_order_and_all_or_nothing(image, init, tmp_path):
    secret = tmp_path / "password"
    secret.write_text(PASSWORD + "\n")
    secret.chmod(0o644)
    (init / "1 table.sql").write_text(
        "CREATE TABLE steps (n serial, s text);\nCOPY steps (s) FROM stdin;\nsql\n\\.\n"
    )
    (init / "2.sh").write_text("psql -c \"INSERT INTO steps (s) VALUES ('sh')\"\n")
    (init / "3.sql.gz").write_bytes(gzip.compress(b"INSERT INTO steps (s) VALUES ('gz');"))
    (init / "4.sql").write_text("SELECT 1 / 0;\nSELECT 1;")
    (init / "notes.txt").write_text("not a script")
    variables = {"PASSWORD_FILE": str(secret), "INIT_DIR": str(init)}
    with Compose(image, ["compose.yaml", "compose.secret.yaml"], variables) as compose:
        compose("up", "--detach", "--no-build")
        eventually("the last script fails", lambda: "4.sql failed" in compose("logs"))
        compose("down")
        (init / "4.sql").write_text("INSERT INTO steps (s) VALUES ('mended');")
        for _ in range(2):
            compose.up("--force-recreate")
            assert (
                compose.psql("SELECT string_agg(s, ' ' ORDER BY n) FROM steps", PASSWORD)
                == "sql sh gz mended"
            )
            assert PASSWORD not in compose("logs") + run("docker", "inspect", compose.inspect(".Id"))


def test_without_a_password_each_volume_gets_its_own(image, init):
    passwords = set()
    for has_script in (False, True):
        if has_script:
            (init / "table.sql").write_text("CREATE TABLE t ();")
        with Compose(image, ["compose.yaml"], {"INIT_DIR": str(init)}) as compose:
            compose.up()
            [password] = re.findall(r"The password of the superuser seine is (\w+)", compose("logs"))
            assert compose.psql("SELECT count(*) FROM sys.tables", password) == str(int(has_script))
            passwords.add(password)
    assert len(passwords) == 2
