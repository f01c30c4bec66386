"""A first backup, one after a change of 1% of the rows, a restore and a salvage, beside `cp`."""

import subprocess
import tempfile
from pathlib import Path

from bench.measure import Setup, print_table, require_same, timed
from bench.servers import Seine

ROWS = 20_000_000
SUMS = "SELECT count(*), sum(amount), max(note) FROM events"


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def command(*words: str | Path) -> None:
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL)


def copy_and_sync(source: Path, target: Path) -> None:
    command("cp", "-r", source, target)
    command("sync", "--file-system", target)


def run(setup: Setup) -> None:
    rows = round(ROWS * setup.scale)
    lines = []

    def note(case: str, seconds: float, written: float) -> None:
        lines.append([case, f"{seconds:.2f}", f"{written:,.1f}"])

    with tempfile.TemporaryDirectory(dir=setup.work) as name:
        folder = Path(name)
        data = folder / "data"
        backup = folder / "backup"
        with Seine(setup.binary, data) as seine:
            seine.query(
                "CREATE TABLE events WITH (index_on = 'account') AS "
                "SELECT n AS id, n * 7919::int8 % 10007 AS account, n % 1000 AS amount, md5(n::text) AS note "
                f"FROM generate_series(1, {rows}) n"
            )
            note("The first backup", timed(seine.query, f"BACKUP TO '{backup}'")[1], megabytes(backup))
            before = megabytes(backup)
            seine.query("UPDATE events SET amount = amount + 1 WHERE id % 100 = 0")
            seconds = timed(seine.query, f"BACKUP TO '{backup}'")[1]
            note("After an UPDATE of 1%", seconds, megabytes(backup) - before)
            sums = seine.query(SUMS)
        note("cp and sync", timed(copy_and_sync, data, folder / "copy")[1], megabytes(folder / "copy"))
        for case, words in {
            "restore": ["--from", str(backup), "--data"],
            "check": ["--data", str(data), "--salvage"],
        }.items():
            made = folder / case
            seconds = timed(command, setup.binary, case, *words, made)[1]
            note("seine restore" if case == "restore" else "seine check --salvage", seconds, megabytes(made))
            made.with_suffix(".password").write_text("password")
            with Seine(setup.binary, made) as seine:
                require_same(case, seine.query(SUMS), sums)
    print_table(f"Backups of {rows:,} rows: one run, answers equal", ["Case", "Seconds", "MB written"], lines)
