"""Segments, COPY and sources in a real S3-compatible store."""

import gzip
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import psycopg2
import pytest
from object_store import SECRET, Relay, Seine, Store, eventually

MEGABYTE = 1 << 20
SMALL = "SELECT i, i % 10 AS tens FROM generate_series(1, 20000) i"
SMALL_SUM = [(20000, 200010000)]
LARGE_ROWS = 5000


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("store"))
    try:
        store.start()
        yield store
    finally:
        store.kill()


@pytest.fixture
def relay(store):
    relay = Relay(store.port)
    yield relay
    relay.close()


@pytest.fixture
def prefix(request):
    return request.node.name


@pytest.fixture
def folders(tmp_path, relay, prefix):
    """Makes data folders that keep their segments under the test's prefix."""
    made = []

    def make(name, **settings):
        settings = {"segment_store": f"s3://test/{prefix}", "s3_timeout_seconds": "10", **settings}
        made.append(Seine(tmp_path / name, relay.port, **settings))
        return made[-1]

    yield make
    for seine in made:
        seine.kill()
        assert SECRET not in seine.log.read_text()


@pytest.fixture
def seine(folders):
    seine = folders("data", log="debug")
    assert seine.start(), seine.log.read_text()
    return seine


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A COPY of 20 MB that does not compress, so that its segment is uploaded in three parts."""
    path, noise = tmp_path_factory.mktemp("large") / "large.csv", random.Random(1)
    path.write_text("".join(f"{i},\\x{noise.randbytes(4000).hex()}\n" for i in range(LARGE_ROWS)))
    return f"COPY large FROM '{path}' (FORMAT csv)"


def failure(seine, sql):
    with pytest.raises(psycopg2.Error) as raised:
        seine.sql(sql)
    assert SECRET not in str(raised.value)
    return raised.value.pgcode


def holds_only_live_segments(store, seine):
    location = (seine.data / "store").read_text().split()[0].removeprefix("s3://test/")
    files = sorted(f"{location}/{file}" for (file,) in seine.sql("SELECT unnest(files) FROM sys.segments"))
    return store.segments(location) == files and store.unfinished_uploads() == 0


def test_segments_live_in_the_store_and_are_read_by_ranges(store, relay, seine, prefix, large):
    seine.sql(f"CREATE TABLE large (i int, noise bytea) WITH (block_rows = 100); {large}")
    seine.sql("CREATE INDEX ON large (i)")
    digest = seine.sql("SELECT md5(noise) FROM large WHERE i = 4321")
    assert len(store.segments(prefix)) == 2
    assert not list(seine.data.glob("segments/*"))

    assert seine.start()
    before = relay.received
    assert seine.sql("SELECT md5(noise) FROM large WHERE i = 4321") == digest
    assert 0 < relay.received - before < 4 * MEGABYTE
    # The block cache answers while the store cannot.
    assert seine.sql("SELECT sum(i) FROM large") == [(sum(range(LARGE_ROWS)),)]
    relay.break_after(0)
    assert seine.sql("SELECT sum(i) FROM large") == [(sum(range(LARGE_ROWS)),)]


def test_scattered_pages_share_requests(relay, seine):
    rows = "SELECT i % 4096 AS k, random() AS a, random() AS b FROM generate_series(1, 131072) i"
    seine.sql(f"CREATE TABLE t WITH (index_on = 'k') AS {rows}")
    # One row on each of 32 pages of two columns.
    lookup = "SELECT a, b FROM t WHERE k = 5 ORDER BY a"
    wanted = seine.sql(f"SET seine.use_indexes = off; {lookup}")
    assert seine.start()
    before = relay.reads
    assert seine.sql(lookup) == wanted
    assert len(wanted) == 32
    assert 0 < relay.reads - before < 32


def test_no_object_outlives_its_rows(store, relay, seine, prefix):
    seine.sql(f"CREATE TABLE kept AS {SMALL}; CREATE TABLE dropped AS {SMALL}")
    seine.sql(f"BEGIN; CREATE TABLE undone AS {SMALL}; ROLLBACK")
    seine.sql(f"INSERT INTO kept {SMALL}; DELETE FROM kept WHERE tens = 0")
    seine.sql("VACUUM kept")
    # A removal that meets an outage is done after it.
    relay.break_after(0)
    seine.sql("DROP TABLE dropped")
    eventually(lambda: relay.refused)
    relay.mend()
    eventually(lambda: holds_only_live_segments(store, seine))
    assert len(store.segments(prefix)) == 1

    connection = psycopg2.connect(seine.url)
    connection.cursor().execute(f"CREATE TABLE crashed AS {SMALL}")
    assert len(store.segments(prefix)) == 2
    assert seine.start()
    assert holds_only_live_segments(store, seine)


def test_an_outage_in_mid_load_commits_nothing(store, relay, seine, large):
    seine.sql("CREATE TABLE large (i int, noise bytea)")
    # In the middle of an upload in parts, and in the one request that writes a small segment.
    for sent, load in [(12 * MEGABYTE, large), (100, f"CREATE TABLE small AS {SMALL}")]:
        relay.break_after(sent)
        assert failure(seine, load) == "58030"
        assert seine.sql("SELECT table_name, row_count FROM sys.tables") == [("large", 0)]
        relay.mend()
        eventually(lambda: holds_only_live_segments(store, seine))
    # The server needs no restart.
    seine.sql(large)
    assert seine.sql("SELECT count(*) FROM large") == [(LARGE_ROWS,)]
    assert seine.check().returncode == 0


def test_a_short_outage_is_retried(store, relay, folders, large):
    seine = folders("data", s3_timeout_seconds="120")
    assert seine.start()
    seine.sql("CREATE TABLE large (i int, noise bytea)")
    count = "SELECT count(*) FROM large WHERE length(noise) = 4000"
    with ThreadPoolExecutor() as pool:
        for sent, sql in [(12 * MEGABYTE, large), (0, count)]:
            relay.refused = 0
            relay.break_after(sent)
            answer = pool.submit(seine.sql, sql)
            eventually(lambda: relay.refused >= 3 or answer.done())  # noqa: B023
            assert relay.refused >= 3
            relay.mend()
            answer.result()
    assert answer.result() == [(LARGE_ROWS,)]


def test_a_crash_in_mid_upload_leaves_no_parts(store, relay, seine, large):
    seine.sql("CREATE TABLE large (i int, noise bytea)")
    relay.break_after(12 * MEGABYTE)
    with ThreadPoolExecutor() as pool:
        pool.submit(seine.sql, large)
        eventually(lambda: relay.is_down)
        seine.kill()
    assert store.unfinished_uploads() == 1
    relay.mend()
    assert seine.start()
    eventually(lambda: holds_only_live_segments(store, seine) and not list(seine.data.glob("uploads/*")))


def test_folders_never_remove_each_others_objects(folders, seine):
    other, copy = folders("other"), folders("copy")
    seine.sql(f"CREATE TABLE t AS {SMALL}")
    assert other.start()
    other.sql(f"CREATE TABLE t AS {SMALL}; DROP TABLE t")
    assert other.start()

    seine.kill()
    shutil.copytree(seine.data, copy.data)
    assert not copy.start()
    assert "is a copy" in copy.log.read_text()
    assert seine.start()
    assert seine.sql("SELECT count(*), sum(i) FROM t") == SMALL_SUM

    # The store's own conditional writes and tokens refuse the copy once the original is out of its sight.
    seine.kill()
    seine.data = seine.data.rename(seine.data.with_name("moved"))
    assert not copy.start()
    assert "since the copy was made" in copy.log.read_text()
    assert seine.start()

    seine.settings["segment_store"] = "s3://test/elsewhere"
    assert not seine.start()
    assert "keeps its segments in" in seine.log.read_text()


def test_an_upload_never_replaces_a_segment(store, seine, prefix, large):
    seine.sql(f"CREATE TABLE large (i int, noise bytea); CREATE TABLE t AS {SMALL}")
    folder, name = store.segments(prefix)[0].rsplit("/", 1)
    for number in range(1, 10):
        store.put(f"{folder}/{int(name.split('.')[0]) + number:012}.parquet", b"another server's")
    for load in [f"INSERT INTO t {SMALL}", large]:
        with pytest.raises(psycopg2.Error, match="already exists"):
            seine.sql(load)


def test_a_backup_needs_no_store_and_can_move_into_one(store, relay, folders, seine):
    backup = folders("backup")
    seine.sql(f"CREATE TABLE t AS {SMALL}")
    seine.sql(f"BACKUP TO '{backup.data}'")
    seine.sql("DROP TABLE t")
    eventually(lambda: holds_only_live_segments(store, seine))

    url = backup.settings.pop("segment_store")
    relay.break_after(0)
    assert backup.start()
    assert backup.sql("SELECT count(*), sum(i) FROM t") == SMALL_SUM
    relay.mend()
    backup.settings["segment_store"] = url
    assert backup.start()
    assert not list(backup.data.glob("segments/*"))
    assert holds_only_live_segments(store, backup)
    assert backup.sql("SELECT count(*), sum(i) FROM t") == SMALL_SUM


def test_check_reads_the_objects(store, seine, prefix):
    seine.sql(f"CREATE TABLE flipped AS {SMALL}; CREATE TABLE lost AS {SMALL}")
    assert seine.check().returncode == 0
    flipped, lost = store.segments(prefix)
    damaged = bytearray(store.get(flipped))
    damaged[100] ^= 1
    store.put(flipped, bytes(damaged))
    store.client.delete_object(Bucket="test", Key=lost)
    checked = seine.check()
    assert checked.returncode == 1
    assert '"flipped"' in checked.stdout
    assert '"lost"' in checked.stdout
    assert seine.start()
    assert failure(seine, "SELECT sum(i) FROM flipped") == "XX001"


def test_wrong_keys_are_refused_and_not_shown(folders):
    seine = folders("data", s3_secret_access_key="wrong-secret", s3_session_token="wrong-token", log="trace")
    assert not seine.start()
    log = seine.log.read_text()
    assert "could not reach the object store" in log
    assert "wrong-" not in log
    assert not (seine.data / "store").exists()


def test_copy_takes_urls(store, seine, prefix, large):
    base = f"s3://test/{prefix}/files"
    seine.sql(f"CREATE TABLE t AS {SMALL}; CREATE TABLE back (LIKE t)")
    for name, form in [("a.csv", "csv"), ("b é+.csv.gz", "csv"), ("c.parquet", "parquet")]:
        seine.sql(f"COPY t TO '{base}/{name}' (FORMAT {form})")
        seine.sql(f"TRUNCATE back; COPY back FROM '{base}/{name}' (FORMAT {form})")
        assert seine.sql("SELECT count(*), sum(i) FROM back") == SMALL_SUM
    assert gzip.decompress(store.get(f"{prefix}/files/b é+.csv.gz")).startswith(b"1,1\n2,2\n")
    store.put(f"{prefix}/files/marker.csv/", b"")
    seine.sql(f"TRUNCATE back; COPY back FROM '{base}/*.csv*' (FORMAT csv)")
    assert seine.sql("SELECT count(*) FROM back") == [(40000,)]

    seine.sql(f"CREATE TABLE large (i int, noise bytea); {large}; CREATE TABLE again (LIKE large)")
    seine.sql(f"COPY large TO '{base}/large' (FORMAT binary); COPY again FROM '{base}/large' (FORMAT binary)")
    assert seine.sql("SELECT count(*) FROM large JOIN again USING (i, noise)") == [(LARGE_ROWS,)]

    assert failure(seine, f"COPY back FROM '{base}/none.csv'") == "58P01"
    assert failure(seine, f"COPY back FROM '{base}/none*'") == "58P01"
    assert failure(seine, "COPY back TO 's3://test/'") == "42602"
    assert failure(seine, f"CREATE ROLE r; GRANT ALL ON t TO r; SET ROLE r; COPY t TO '{base}/x'") == "42501"
    assert failure(seine, f"COPY (SELECT noise, 1 / (i - 4900) FROM large) TO '{base}/half'") == "22012"
    assert f"{prefix}/files/half" not in store.keys(prefix)
    eventually(lambda: store.unfinished_uploads() == 0)


def test_a_source_takes_a_url(store, relay, seine, prefix):
    def states():
        return seine.sql("SELECT regexp_replace(path, '.*/', ''), state FROM sys.files ORDER BY 1, processed")

    for name, body in [("a.csv", b"1\n"), ("b.csv", b"1\n"), ("c.csv", b"x\n"), ("d.txt", b"4\n")]:
        store.put(f"{prefix}/in/{name}", body)
    seine.sql(f"""
        CREATE TABLE t (i int);
        CREATE SOURCE s FROM 's3://test/{prefix}/in/*.csv' WITH (settle = 0);
        CREATE FLOW f ON s WHEN unprocessed_count > 0 AS 'COPY t FROM SOURCE s'""")
    first = [("a.csv", "processed"), ("b.csv", "duplicate"), ("c.csv", "failed")]
    eventually(lambda: states() == first)

    relay.break_after(0)
    store.put(f"{prefix}/in/a.csv", b"2\n")
    eventually(lambda: seine.sql("SELECT error IS NOT NULL FROM sys.sources") == [(True,)])
    relay.mend()
    eventually(lambda: states() == [("a.csv", "processed"), *first])
    assert seine.start()
    seine.sql("COPY t FROM SOURCE s")
    assert seine.sql("SELECT i FROM t ORDER BY 1") == [(1,), (2,)]


def test_the_store_is_killed_in_mid_load(store, seine):
    seine.sql(f"CREATE TABLE t AS {SMALL}")
    connection = psycopg2.connect(seine.url)
    connection.cursor().execute(f"INSERT INTO t {SMALL}")
    store.kill()
    with pytest.raises(psycopg2.errors.IoError):
        connection.cursor().execute(f"INSERT INTO t {SMALL}")
    connection.commit()
    store.start()
    assert seine.sql("SELECT count(*), sum(i) FROM t") == SMALL_SUM
    eventually(lambda: holds_only_live_segments(store, seine))


def test_a_source_loads_only_the_new_rows_of_an_object(store, seine, prefix):
    def load(name, body):
        store.put(f"{prefix}/in/{name}", body)
        seine.sql("COPY t FROM SOURCE s (FORMAT csv, HEADER)")
        return [i for (i,) in seine.sql("SELECT i FROM t ORDER BY 1")]

    seine.sql(f"CREATE TABLE t (i int); CREATE SOURCE s FROM 's3://test/{prefix}/in/*' WITH (settle = 0)")
    assert load("a.csv", b"i\n1\n2") == [1, 2]
    assert load("a.csv", b"i\n1\n2\n3\n") == [1, 2, 3]
    assert load("b.csv.gz", gzip.compress(b"i\n1\n2\n3\n4\n")) == [1, 2, 3, 4]
    assert load("a.csv", b"i\n5\n3\n") == [1, 2, 3, 4]
    assert seine.sql("SELECT error LIKE '%rewritten%' FROM sys.files WHERE state = 'failed'") == [(True,)]


def test_copy_cannot_write_among_the_segments(store, seine, prefix):
    seine.sql(f"CREATE TABLE t AS {SMALL}")
    segment = next(key for key in store.keys(prefix) if "/segments/" in key)
    for key in [segment, segment.split("/segments/")[0] + "/export.csv"]:
        assert failure(seine, f"COPY t TO 's3://test/{key}'") == "42501"
    seine.sql(f"COPY t TO 's3://test/{prefix}/export.csv'")
    assert seine.sql("SELECT count(*), sum(i) FROM t") == SMALL_SUM
