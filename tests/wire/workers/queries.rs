//! What runs on workers, and what a task must be told to give the server's answer.

use super::{JOIN, SALES, count_files, wait_for_task};
use crate::concurrency::wait_for;
use crate::harness::{Client, Distributed, eventually};

const TASKS: &str = "SELECT count(*) FROM sys.tasks";

/// Both workers take part, the plan has `step`, and the rows are the server's own.
#[track_caller]
fn same_on_workers(client: &mut Client, step: &str, sql: &str) {
    client.run("SET seine.distributed = off");
    let (wanted, before) = (client.run(sql), client.one(TASKS));
    client.run("SET seine.distributed = on");
    assert_eq!(client.run(sql), wanted, "{sql}");
    assert_ne!(client.one(TASKS), before, "no task ran for: {sql}");
    let plan = client.run(&format!("EXPLAIN {sql}")).join("\n");
    assert!(plan.contains(step), "no {step} in:\n{plan}");
}

#[test]
fn each_way_to_cut_a_plan_gives_the_servers_answer() {
    let nodes = Distributed::start();
    let workers = [nodes.worker("a", 1), nodes.worker("b", 2)];
    let mut client = nodes.server.connect();
    client.run(SALES);
    client.run("INSERT INTO sales VALUES (0, NULL, NULL, 'small'); DELETE FROM sales WHERE id % 1000 = 7");
    for (step, sql) in [
        ("Index Scan", "SELECT count(*), min(note) FROM sales WHERE shop = 5"),
        ("Gather from Workers", "SELECT shop, avg(id), max(note) FROM sales GROUP BY ROLLUP (1) ORDER BY 1"),
        ("Shuffle", "SELECT sum(n * n) FROM (SELECT count(*) AS n FROM sales GROUP BY buyer) g"),
        ("Gather from Workers", "SELECT count(DISTINCT buyer) FROM sales"),
        ("Shuffle", JOIN),
        (
            "Shuffle",
            "SELECT count(a.id), count(b.id), count(*) FROM sales a FULL JOIN sales b ON a.buyer = b.id",
        ),
        (
            "Broadcast",
            "SELECT count(*) FROM sales JOIN (SELECT id FROM sales ORDER BY note LIMIT 50) t ON t.id = buyer",
        ),
        (
            "Shuffle",
            "SELECT sum(r * id) FROM (SELECT id, rank() OVER (PARTITION BY shop ORDER BY buyer) r FROM sales) w",
        ),
        ("Gather from Workers", "SELECT id FROM sales ORDER BY note DESC LIMIT 3 OFFSET 2"),
    ] {
        same_on_workers(&mut client, step, sql);
    }
    let plan = client.run(&format!("EXPLAIN ANALYZE {JOIN}")).join("\n");
    assert!(plan.contains("Workers: a=") && plan.contains(" b="), "{plan}");
    let sql = "SELECT DISTINCT t.state FROM sys.tasks t JOIN sys.queries q USING (query_id) WHERE q.query LIKE 'EXPLAIN%'";
    assert_eq!(client.one(sql), "done");
    eventually("the shuffle's files go", || {
        workers.iter().all(|worker| count_files(&worker.scratch_folder()) == 0)
    });
}

#[test]
fn neighbours_are_exact_across_the_stripes_of_probes() {
    let nodes = Distributed::start();
    let _workers = [nodes.worker("a", 2), nodes.worker("b", 1)];
    let mut client = nodes.server.connect();
    // Whole coordinates make many ties, both between neighbours and at the stripes' borders.
    client.run(
        "CREATE TABLE fish AS SELECT i AS id, (i * 37 % 50)::float8 AS x, nullif(i * 11 % 301, 5)::float8 AS y
         FROM generate_series(1, 1500) i;
         CREATE TABLE water AS SELECT i AS id, (i * 53 % 61)::float8 AS x, (i * 17 % 293)::float8 AS y
         FROM generate_series(1, 6000) i",
    );
    let distance = "(f.x - w.x)^2 + (f.y - w.y)^2";
    let forms = [
        format!(
            "SELECT f.id AS f, w.id AS w, {distance} AS d FROM fish f, water w GROUP BY f.id HAVING d = min(d)"
        ),
        format!("SELECT f.id AS f, w.id AS w FROM fish f LEFT JOIN water w ON {distance} < 5"),
        format!(
            "SELECT f.id AS f, w.id AS w FROM fish f, LATERAL (SELECT id FROM water w ORDER BY {distance}, id LIMIT 2) w"
        ),
    ];
    for index in ["SELECT", "CREATE INDEX ON water USING gist (x, y)"] {
        client.run(index);
        for form in &forms {
            same_on_workers(
                &mut client,
                "Tasks: 3",
                &format!("SELECT count(*), sum(f::int8 * w) FROM ({form}) pairs"),
            );
        }
    }
}

#[test]
fn tasks_get_the_snapshot_and_settings_and_give_back_errors() {
    let nodes = Distributed::start();
    let _worker = nodes.worker("a", 2);
    let (mut client, mut other) = (nodes.forced(), nodes.server.connect());
    client.run(SALES);
    client.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL TimeZone = 'Asia/Tokyo'");
    client.run("INSERT INTO sales VALUES (0, 0, 0, 'mine')");
    other.run("DELETE FROM sales WHERE id > 10");
    other.run("VACUUM");
    assert_eq!(client.one("SELECT count(note), max(note) FROM sales WHERE note <> ''"), "40001 | mine");
    assert_eq!(client.one("SELECT to_timestamp(id)::text FROM sales WHERE id = 1"), "1970-01-01 09:00:01+09");
    client.run("COMMIT; PREPARE above (int) AS SELECT sum(id) FROM sales WHERE id > $1");
    assert_eq!(client.one("EXECUTE above (8)"), "19");

    let failure = client.fail("SELECT sum(1 / (id - 5)) FROM sales");
    assert_eq!((failure.state.as_str(), failure.context.as_deref()), ("22012", Some("worker a")));
    assert_eq!(client.one("SELECT count(*) FROM sys.tasks WHERE state = 'failed'"), "1");

    client.run("CREATE ROLE guest; SET ROLE guest");
    assert_eq!(client.one(TASKS), "0");
}

#[test]
fn auto_keeps_a_query_on_the_server_unless_the_workers_have_more_slots() {
    let nodes = Distributed::start();
    let mut client = nodes.server.connect();
    client.run("CREATE TABLE big AS SELECT g FROM generate_series(1, 1100000) g; SET seine.threads = 1");
    let mut uses_workers = |settings: &str| {
        let plan = client.run(&format!("{settings}; EXPLAIN SELECT sum(g) FROM big"));
        plan.concat().contains("Workers")
    };
    let _first = nodes.worker("a", 1);
    eventually("the server hears of the worker", || uses_workers("SET seine.distributed_rows = 1000"));
    assert!(!uses_workers("RESET seine.distributed_rows"));

    let _second = nodes.worker("b", 1);
    eventually("two slots beat one thread", || uses_workers("RESET seine.distributed_rows"));
}

#[test]
fn auto_gives_the_workers_only_what_reads_many_rows() {
    let nodes = Distributed::start();
    let mut client = nodes.server.connect();
    client.run(SALES);
    client.run("SET seine.distributed_rows = 10000");
    let alone = client.one(JOIN);
    assert_eq!(nodes.forced().fail(JOIN).state, "53000");

    let worker = nodes.worker("a", 1);
    eventually("the server hears of the worker", || {
        client.run(&format!("EXPLAIN {JOIN}")).concat().contains("Workers")
    });
    client.run("SELECT * FROM sales WHERE id = 77; SELECT count(*) FROM sales; SELECT * FROM sales LIMIT 3");
    assert_eq!(client.one(TASKS), "0");
    assert_eq!(client.one(JOIN), alone);
    assert_ne!(client.one(TASKS), "0");

    assert!(worker.stop().success());
    assert_eq!(client.one(JOIN), alone);
    nodes.scheduler.kill();
    assert_eq!(client.one(JOIN), alone);
}

#[test]
fn work_waits_for_a_slot_and_a_cancel_frees_it() {
    let nodes = Distributed::start();
    let _worker = nodes.worker("a", 1);
    let (mut hog, mut watcher) = (nodes.forced(), nodes.server.connect());
    watcher.run(SALES);
    let cancel = hog.canceller();
    let endless = "SELECT count(*) FROM sales a, sales b, sales c WHERE a.note || b.note < c.note";
    let hog = std::thread::spawn(move || hog.fail(endless));
    wait_for(&mut watcher, "SELECT slots, busy_slots FROM sys.nodes", "1 | 1");
    let waiter = super::begin(&nodes, "SELECT sum(id) FROM sales");
    wait_for_task(&mut watcher, "state = 'waiting' AND node IS NULL");
    cancel();
    assert_eq!(hog.join().unwrap().state, "57014");
    assert_eq!(waiter.join().unwrap().unwrap(), ["800020000"]);
    assert_eq!(watcher.run("SELECT state FROM sys.tasks ORDER BY job"), ["cancelled", "done"]);
}

#[test]
fn a_loads_streams_write_segments_that_only_the_server_commits() {
    let nodes = Distributed::start();
    let _workers = [nodes.worker("a", 1), nodes.worker("b", 1)];
    let mut client = nodes.forced();
    client.run(SALES);
    let contents = |table: &str| format!("SELECT count(*), sum(id::int8 * buyer), max(note) FROM {table}");
    let wanted = client.one(&contents("sales"));
    for (options, filter, sizes) in [
        ("rows_per_member = 15000, index_on = 'shop'", "", "3 | 13333 | 13334"),
        ("members = 3", "WHERE id > 0", "3 | 13333 | 13334"),
        ("rows_per_member = 15000", "WHERE id > 0", "3 | 10000 | 15000"),
        ("members = 4, split_by = 'buyer'", "", "4 |"),
    ] {
        let sql =
            format!("CREATE OR REPLACE CLUSTER copied WITH ({options}) AS SELECT * FROM sales {filter}");
        client.run(&sql);
        // The last stage of a load gives one row for each stream: the record of its segments.
        let streams = "SELECT sum(row_count) FROM sys.tasks
            WHERE (job, stage) = (SELECT job, stage FROM sys.tasks ORDER BY 1 DESC, 2 DESC LIMIT 1)";
        assert_eq!(client.one(streams), "2", "{sql}");
        let members = client.one("SELECT count(*), min(row_count), max(row_count) FROM sys.cluster_members");
        assert!(members.starts_with(sizes), "{sql}: {members}");
        assert_eq!(client.one(&contents("copied")), wanted, "{sql}");
    }
    assert_eq!(
        client.one("SELECT count(DISTINCT buyer) = count(DISTINCT (buyer, tableoid)) FROM copied"),
        "t"
    );

    client.run("BEGIN; CREATE CLUSTER undone WITH (members = 2) AS TABLE sales; ROLLBACK");
    let failing = "CREATE CLUSTER undone WITH (members = 2) AS SELECT note, 1 / (id - 39000) FROM sales";
    assert_eq!(client.fail(failing).state, "22012");
    assert_eq!(client.one("SELECT to_regclass('undone')"), "NULL");
    super::losses::wait_for_only_listed_files(&nodes);
}
