//! Under a small `memory_limit`, queries spill and give the answers that they give with plenty.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::SystemTime;

use tempfile::TempDir;

use crate::harness::{Client, Seine, eventually};

/// `a` is scanned by two threads. `b` has NULL keys, keys that `a` lacks, and keys that repeat.
const TABLES: &str = "
    CREATE TABLE a AS SELECT i, nullif(i % 70000, 5) AS k, i::float8 / 4 AS f,
        'a long enough text ' || i % 50000 AS s FROM generate_series(1, 205000) i;
    CREATE TABLE b AS SELECT j, nullif((j * 7) % 90000 / 2 * 2, 14) AS k, 'a long enough text ' || j AS s,
        ARRAY[j, NULL] AS list FROM generate_series(1, 50000) j";

/// A server that must spill, and one that need not.
struct Pair {
    tight: Client,
    roomy: Client,
    scratch: TempDir,
    _servers: [Seine; 2],
}

impl Pair {
    fn start(setup: &str) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let folders = scratch.path().to_str().unwrap();
        let tight =
            Seine::start_with(&[("memory_limit", "4MB"), ("threads", "2"), ("scratch_dirs", folders)]);
        let servers = [tight, Seine::start_with(&[("memory_limit", "4GB"), ("threads", "2")])];
        let mut pair =
            Self { tight: servers[0].connect(), roomy: servers[1].connect(), scratch, _servers: servers };
        pair.agree(setup);
        pair
    }

    #[track_caller]
    fn agree(&mut self, sql: &str) -> Vec<String> {
        let (tight, roomy) = thread::scope(|scope| {
            let roomy = scope.spawn(|| self.roomy.run(sql));
            (self.tight.run(sql), roomy.join().unwrap())
        });
        assert!(tight == roomy, "{:?} differs from {:?}\nin: {sql}", tight.first(), roomy.first());
        tight
    }

    /// A folder's time changes when a file is made in it.
    #[track_caller]
    fn spills(&mut self, sql: &str) -> Vec<String> {
        let folder = self.scratch.path().join("seine-0");
        File::open(&folder).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        let rows = self.agree(sql);
        assert_ne!(
            fs::metadata(&folder).unwrap().modified().unwrap(),
            SystemTime::UNIX_EPOCH,
            "no spill in: {sql}"
        );
        rows
    }

    fn assert_clean(&self) {
        eventually("the scratch files go", || spill_files(self.scratch.path()).is_empty());
    }
}

pub(crate) fn spill_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { spill_files(&path) } else { vec![path] }).collect()
}

#[test]
fn every_kind_of_hash_join_spills() {
    let mut pair = Pair::start(TABLES);
    let sums = "count(*), count(i), count(j), sum(i::int8 * j), sum(length(b.s)), sum(list[1])";
    for from in [
        "a JOIN b ON a.s = b.s",
        "a LEFT JOIN b ON a.k = b.k AND i % 3 <> j % 3",
        "b LEFT JOIN a ON a.k = b.k",
        "a FULL JOIN b ON a.k = b.k",
        "a JOIN b ON a.k IS NOT DISTINCT FROM b.k",
    ] {
        pair.spills(&format!("SELECT {sums} FROM {from}"));
    }
    for test in ["EXISTS", "NOT EXISTS"] {
        pair.spills(&format!("SELECT count(*), sum(i) FROM a WHERE {test} (SELECT FROM b WHERE a.k = b.k)"));
        pair.spills(&format!("SELECT count(*), sum(j) FROM b WHERE {test} (SELECT FROM a WHERE a.k = b.k)"));
    }
    // So many rows are expected that the table is split among the threads.
    pair.spills(
        "WITH c AS NOT MATERIALIZED (SELECT i FROM a, (VALUES (1), (2), (3)) v)
         SELECT count(*), count(x.i), sum(y.i) FROM c x FULL JOIN c y ON x.i = y.i * 50",
    );
    pair.assert_clean();
}

#[test]
fn a_join_whose_held_rows_have_one_key_spills() {
    // `one` is the smaller side, and nearly all of its rows have the key that `many` has three times.
    let mut pair = Pair::start(
        "CREATE TABLE one AS SELECT j, CASE WHEN j % 100 = 0 THEN j ELSE 1 END AS k FROM generate_series(1, 60000) j;
         CREATE TABLE many AS SELECT i, CASE WHEN i < 4 THEN 1 ELSE i END AS k FROM generate_series(1, 70000) i",
    );
    // Row 1 of `many` matches only in the first chunk, row 2 only in the last, and row 3 never.
    let on = "one.k = many.k AND (i > 3 OR i = 1 AND j < 10 OR i = 2 AND j > 59990)";
    for from in ["one JOIN many", "one LEFT JOIN many", "many LEFT JOIN one", "one FULL JOIN many"] {
        pair.spills(&format!("SELECT count(*), count(i), count(j), sum(i), sum(j) FROM {from} ON {on}"));
    }
    for test in ["EXISTS", "NOT EXISTS"] {
        pair.spills(&format!("SELECT count(*), sum(i) FROM many WHERE {test} (SELECT FROM one WHERE {on})"));
        pair.spills(&format!("SELECT count(*), sum(j) FROM one WHERE {test} (SELECT FROM many WHERE {on})"));
    }
}

#[test]
fn a_merge_join_and_a_streamed_aggregate_are_within_the_limit() {
    let mut pair = Pair::start(
        "CREATE TABLE a WITH (sort_by = 'k') AS SELECT i, i / 150000 AS k, 'a long enough text ' || i AS s
             FROM generate_series(1, 160000) i;
         CREATE TABLE b WITH (sort_by = 'k') AS SELECT j, j - 1 AS k FROM generate_series(1, 20000) j",
    );
    let plan_has = |client: &mut Client, sql: &str, step: &str| {
        let plan = client.run(&format!("EXPLAIN {sql}")).join("\n");
        assert!(plan.contains(step), "{plan}");
    };
    // Key 0 has nearly all the rows, so the join must spill them.
    let join =
        "SELECT count(*), count(i), sum(i), sum(j), max(s) FROM b LEFT JOIN a ON a.k = b.k AND i % 7 <> j";
    plan_has(&mut pair.tight, join, "Merge Left Join");
    pair.agree(join);
    pair.assert_clean();

    let groups = "SELECT k, count(*), max(s) FROM a GROUP BY k ORDER BY k";
    let greedy = "SELECT k, length(string_agg(s, s)) FROM a GROUP BY k";
    [groups, greedy].iter().for_each(|sql| plan_has(&mut pair.tight, sql, "GroupAggregate"));
    pair.agree(groups);
    assert_eq!(pair.tight.fail(greedy).state, "53200");
}

#[test]
fn loads_finish_within_a_small_limit() {
    let rows = "SELECT i * 7919 % 40009 AS i, repeat('x', 400) || i AS s FROM generate_series(1, 40000) i";
    let mut pair = Pair::start(&format!("CREATE TABLE t WITH (sort_by = 'i', index_on = 'i') AS {rows}"));
    pair.agree("SELECT count(*), sum(i), max(s) FROM t WHERE i > 500");
    pair.agree("SELECT i FROM t ORDER BY i OFFSET 20000 LIMIT 3");
}

#[test]
fn sorts_aggregates_and_set_operations_spill() {
    let mut pair = Pair::start(TABLES);
    assert_eq!(pair.spills("SELECT i FROM a ORDER BY s DESC, k NULLS FIRST, i").len(), 205_000);
    pair.spills("SELECT list, s FROM b ORDER BY -j LIMIT 40000");
    pair.agree("SELECT i, s FROM a ORDER BY -f LIMIT 3");
    for groups in [
        "SELECT k, count(*) n, sum(i) x, min(s) t FROM a GROUP BY k",
        "SELECT count(DISTINCT k) n, sum(i) FILTER (WHERE i % 2 = 0) x, s t FROM a GROUP BY s",
        "SELECT i % 5000, count(*) n, 1 x, string_agg(s, '' ORDER BY i) t FROM a GROUP BY 1",
        "SELECT 1 n, f x, 'x' t FROM a GROUP BY f",
        "SELECT 1 n, k x, s t FROM (SELECT k, s FROM a EXCEPT ALL SELECT k, s FROM b) e",
        "SELECT 1 n, k x, '' t FROM (SELECT k::float8 FROM a INTERSECT SELECT k FROM b) e",
    ] {
        pair.spills(&format!("SELECT count(*), sum(n), sum(x), max(md5(t)) FROM ({groups}) g"));
    }
    pair.spills("SELECT count(DISTINCT s) FROM a");
    pair.spills("SELECT sum(r * i), sum(n) FROM (SELECT i, rank() OVER w r, dense_rank() OVER w n FROM a WINDOW w AS (ORDER BY k)) t");
    pair.spills("SELECT sum(x) FROM (SELECT sum(i) OVER (PARTITION BY k ORDER BY i) x FROM a) t");
    pair.assert_clean();
}

#[test]
fn distinct_calls_and_the_percentiles_of_one_group_spill() {
    let mut pair = Pair::start(TABLES);
    let calls = [
        "count(DISTINCT s), sum(DISTINCT i) FILTER (WHERE k > 9), avg(DISTINCT f), count(DISTINCT (k, s)), max(i)",
        "sum(DISTINCT i / 7.0), count(DISTINCT make_interval(secs => i)), stddev(DISTINCT k)",
        "mode() WITHIN GROUP (ORDER BY s DESC), mode() WITHIN GROUP (ORDER BY f)",
        "percentile_cont(ARRAY[0, 0.333, 1]) WITHIN GROUP (ORDER BY sin(i) DESC),
         percentile_disc(0.5) WITHIN GROUP (ORDER BY k), percentile_disc(0.1) WITHIN GROUP (ORDER BY i % 3)",
        "percentile_disc(0.9) WITHIN GROUP (ORDER BY s), percentile_disc(0.2) WITHIN GROUP (ORDER BY i * 0.01),
         percentile_cont(0.4) WITHIN GROUP (ORDER BY make_interval(secs => i))",
    ];
    for calls in calls {
        pair.spills(&format!("SELECT {calls} FROM a"));
        pair.spills(&format!("SELECT i < 9, {calls} FROM a GROUP BY 1 ORDER BY 1"));
    }
    pair.assert_clean();
}

#[test]
fn a_small_state_is_granted_while_its_input_holds_more_than_the_limit() {
    let mut pair = Pair::start(
        "CREATE TABLE a AS SELECT i, 'a long enough text ' || i AS s FROM generate_series(1, 8000) i",
    );
    // The groups come from one batch, which cannot be divided.
    pair.agree("SELECT count(*), max(left(w, 30)) FROM (SELECT i, min(repeat(s, 40)) w FROM a GROUP BY i) g");
}

#[test]
fn ranks_that_hold_no_rows_equal_those_of_whole_partitions() {
    let server = Seine::start();
    let ranks = |also: &str| {
        server.connect().one(&format!(
            "SELECT sum(n), sum(r::numeric * i), sum(d::numeric * i), count(x) > 0
             FROM (SELECT i, row_number() OVER w n, rank() OVER w r, dense_rank() OVER w d, {also} x
                   FROM generate_series(1, 50000) i WINDOW w AS (PARTITION BY i / 16385 ORDER BY i % 7)) t"
        ))
    };
    assert_eq!(ranks("1"), ranks("lag(i) OVER w"));
}

#[test]
fn one_window_partition_spills() {
    let mut pair = Pair::start(TABLES);
    for call in [
        "sum(i) OVER ()",
        "sum(f) OVER (ORDER BY i)",
        "max(length(s) * k) OVER (ORDER BY s, i ROWS BETWEEN 90000 PRECEDING AND 10 FOLLOWING)",
        "count(*) OVER (ORDER BY k RANGE BETWEEN 30000 PRECEDING AND UNBOUNDED FOLLOWING EXCLUDE TIES)",
        "length(lag(s, k) OVER (PARTITION BY i % 2 ORDER BY i))",
        "ntile(1000) OVER (ORDER BY s, i)",
        "(cume_dist() OVER (ORDER BY k) * 1000)::int",
    ] {
        pair.spills(&format!("SELECT sum(v::numeric * i), max(s) FROM (SELECT i, s, {call} v FROM a) t"));
    }
    pair.assert_clean();
}

#[test]
fn temp_file_limit_counts_all_the_files_of_a_statement() {
    let mut pair = Pair::start(TABLES);
    let sort = "SELECT max(s), max(n) FROM (SELECT s, row_number() OVER (ORDER BY s) n FROM a) t";
    pair.tight.run("SET temp_file_limit = '2MB'");
    assert_eq!(pair.tight.fail(sort).state, "53400");
    pair.assert_clean();
    pair.tight.run("SET temp_file_limit = '100MB'");
    pair.spills(sort);
}

#[test]
fn kept_rows_spill() {
    let mut pair = Pair::start(TABLES);
    pair.spills("WITH c AS (SELECT * FROM a OFFSET 0) SELECT max(s), (SELECT sum(i) FROM c) FROM c");
    pair.spills(
        "WITH RECURSIVE r AS (SELECT j, s, 1 n FROM b UNION ALL SELECT j, s, n + 1 FROM r WHERE n < 3)
         SELECT count(*), sum(j * n), max(s) FROM r",
    );
    pair.spills(
        "SELECT count(*), count(x), sum(i), max(s) FROM (VALUES (9), (-1)) v (x)
         LEFT JOIN a ON greatest(i, x) > i",
    );
    pair.agree("SELECT sum(length((SELECT s FROM b WHERE b.j = x LIMIT 1))) FROM generate_series(1, 40) x");

    pair.agree("BEGIN; DECLARE c SCROLL CURSOR WITH HOLD FOR SELECT j, s, list FROM b, (VALUES (1), (2)) v");
    pair.spills("FETCH 2 FROM c; COMMIT");
    for direction in ["3", "ABSOLUTE 70000", "BACKWARD 20000", "LAST", "FIRST", "RELATIVE 16384", "PRIOR"] {
        assert!(!pair.agree(&format!("FETCH {direction} FROM c")).is_empty());
    }
    pair.agree("CLOSE c");
    pair.assert_clean();
}

#[test]
fn writes_spill_their_keys_and_returned_rows() {
    let mut pair = Pair::start("CREATE TABLE t (s text PRIMARY KEY, n int)");
    let rows = "SELECT 'a long enough key ' || i % 90000, i FROM generate_series(1, 90001) i";
    assert_eq!(pair.tight.fail(&format!("INSERT INTO t {rows}")).state, "23505");
    let inserted = pair.spills(&format!("INSERT INTO t {rows} ON CONFLICT DO NOTHING RETURNING *"));
    assert_eq!(inserted.len(), 90_000);
    pair.spills("WITH u AS (UPDATE t SET s = s || 'x' RETURNING *) SELECT count(*), max(s) FROM u");
    let upserted = pair.spills(
        "INSERT INTO t SELECT 'a long enough key ' || i || 'x', i FROM generate_series(60001, 120000) i
         ON CONFLICT (s) DO UPDATE SET n = -excluded.n RETURNING n, s",
    );
    assert!(upserted[0].starts_with("-60001 ") && upserted[59_999].starts_with("120000 "));
    pair.assert_clean();
}

#[test]
fn what_cannot_spill_fails_alone() {
    let server = Seine::start_with(&[("memory_limit", "8MB")]);
    let (mut client, mut other) = (server.connect(), server.connect());
    let series = "generate_series(1, 2000000000) i";
    for sql in [
        format!("SELECT array_agg(i) FROM {series}"),
        format!("SELECT string_agg(i::text, ',') FROM {series} GROUP BY i < 0"),
        format!("SELECT ARRAY(SELECT i FROM {series})"),
        "WITH RECURSIVE r (n) AS (SELECT generate_series(1, 9999) UNION SELECT n + 9999 FROM r) SELECT max(n) FROM r".into(),
        "SELECT repeat('x', 100000000 + i) FROM generate_series(1, 1000) i".into(),
    ] {
        thread::scope(|scope| {
            let failing = scope.spawn(|| client.fail(&sql));
            while !failing.is_finished() {
                let sql = "SELECT count(*) FROM (SELECT i % 100 FROM generate_series(1, 1000) i GROUP BY 1 ORDER BY 1) t";
                assert_eq!(other.one(sql), "100");
            }
            assert_eq!(failing.join().unwrap().state, "53200", "{sql}");
        });
    }
    assert_eq!(client.one("SELECT cardinality(array_agg(i)) FROM generate_series(1, 50000) i"), "50000");
}

#[test]
fn wide_values_are_made_a_few_rows_at_a_time() {
    let server = Seine::start_with(&[("memory_limit", "16MB")]);
    let rows = "generate_series(1, 3000) i";
    let mut client = server.connect();
    assert_eq!(
        client.one(&format!("SELECT sum(octet_length(repeat('x', 20000 + i % 2))) FROM {rows}")),
        "60001500"
    );
    assert_eq!(client.run(&format!("SELECT repeat('x', 20000 + i % 2) FROM {rows}")).len(), 3000);
}

#[test]
fn a_restart_clears_what_a_crash_left_and_a_lost_folder_fails_only_spills() {
    let scratch = tempfile::tempdir().unwrap();
    let settings = [("memory_limit", "4MB"), ("scratch_dirs", scratch.path().to_str().unwrap())];
    let hold = "DECLARE c CURSOR WITH HOLD FOR SELECT repeat('x', 100) || i FROM generate_series(1, 60000) i";
    let (mut server, neighbour) = (Seine::start_with(&settings), Seine::start_with(&settings));
    let mut clients = [server.connect(), neighbour.connect()];
    clients.iter_mut().for_each(|client| _ = client.run(hold));
    assert_eq!(spill_files(scratch.path()).len(), 2);
    server.restart();
    assert_eq!(spill_files(scratch.path()).len(), 1);
    assert_eq!(clients[1].run("FETCH ALL FROM c").len(), 60_000);

    fs::remove_dir_all(scratch.path().join("seine-0")).unwrap();
    let mut client = server.connect();
    assert!(client.fail(hold).message.contains("seine-0"));
    assert_eq!(client.one("SELECT 1"), "1");
}
