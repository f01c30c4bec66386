//! What EXPLAIN shows, and that following its advice helps. Help is judged by counts, never by times.

use serde_json::Value;

use crate::harness::{Client, Seine};

/// 400,000 rows in 98 blocks. Every block has all of `day`'s range, and 85% of the rows have `account` 0.
const EVENTS: &str = "CREATE TABLE events WITH (block_rows = 4096) AS
    SELECT g AS id, g * 919 % 100003 AS code, g * 31 % 365 AS day, CASE WHEN g % 20 < 17 THEN 0 ELSE g END AS account
    FROM generate_series(1, 400000) g";

fn with_events(memory_limit: &str) -> (Seine, Client) {
    let server = Seine::start_with(&[("threads", "2"), ("memory_limit", memory_limit)]);
    let mut client = server.connect();
    client.run(EVENTS);
    (server, client)
}

struct Explained(Value);

impl Explained {
    fn new(client: &mut Client, options: &str, query: &str) -> Self {
        let text =
            client.query(&format!("EXPLAIN ({options}FORMAT JSON) {query}")).unwrap().rows[0][0].clone();
        Self(serde_json::from_str::<Value>(&text.unwrap()).unwrap()[0].take())
    }

    fn analyze(client: &mut Client, query: &str) -> Self {
        Self::new(client, "ANALYZE, ", query)
    }

    /// Each before its inputs.
    fn operators(&self) -> Vec<&Value> {
        let (mut found, mut pending) = (Vec::new(), vec![&self.0["Plan"]]);
        while let Some(operator) = pending.pop() {
            pending.extend(operator["Plans"].as_array().into_iter().flatten().rev());
            found.push(operator);
        }
        found
    }

    fn find(&self, title: &str) -> Option<&Value> {
        self.operators().into_iter().find(|operator| title_of(operator).starts_with(title))
    }

    #[track_caller]
    fn operator(&self, title: &str) -> &Value {
        self.find(title).unwrap_or_else(|| panic!("no {title} in {:#}", self.0))
    }

    fn total(&self, figure: &str) -> u64 {
        self.operators().iter().filter_map(|operator| operator[figure].as_u64()).sum()
    }

    fn remedies(&self) -> Vec<&str> {
        self.0["Advice"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|advice| advice["Try"].as_str().unwrap())
            .collect()
    }

    /// Runs the one remedy, and explains the query again. Its answer must stay, and the advice must go.
    #[track_caller]
    fn follow(&self, client: &mut Client, query: &str) -> Self {
        let answer = client.run(query);
        let [remedy] = self.remedies()[..] else { panic!("not one piece of advice in {:#}", self.0) };
        // As psql would, since VACUUM cannot share a transaction.
        remedy.split_terminator(';').for_each(|statement| _ = client.run(statement));
        assert!(client.run(query) == answer, "{remedy} changed the answer");
        let after = Self::analyze(client, query);
        assert_eq!(after.remedies(), [""; 0]);
        after
    }
}

fn title_of(operator: &Value) -> String {
    let parts = ["Node Type", "Relation Name"].into_iter().filter_map(|part| operator[part].as_str());
    parts.collect::<Vec<_>>().join(" on ")
}

#[test]
fn plans_show_how_rows_move_and_what_the_planner_added() {
    let (_server, mut client) = with_events("1GB");
    client.run("CREATE TABLE days AS SELECT g AS day, g % 7 AS weekday FROM generate_series(0, 364) g");
    let mut outline = |query: &str| {
        let plan = Explained::new(&mut client, "", query);
        assert!(plan.operators().iter().all(|op| op["Nodes"] == "local" && op["Actual Rows"].is_null()));
        let line = |op: &&Value| {
            let added = if op["Added"] == true { " added" } else { "" };
            format!("{} x{}{added}, {}", title_of(op), op["Partitions"], op["Output Movement"])
                .replace('"', "")
        };
        plan.operators().iter().map(line).collect::<Vec<_>>()
    };
    assert_eq!(
        outline("SELECT sum(code) OVER (PARTITION BY day ORDER BY id) FROM events"),
        [
            "Gather x1 added, kept in place",
            "WindowAgg x2, gathered",
            "Sort x2 added, kept in place",
            "Redistribute x2 added, kept in place",
            "Scan on events x2, hashed on events.day",
        ]
    );
    assert_eq!(
        outline("SELECT id, weekday FROM events JOIN days USING (day) ORDER BY id"),
        [
            "Sort x1, kept in place",
            "Gather x1 added, kept in place",
            "Hash Join x2, gathered",
            "Broadcast x2 added, kept in place",
            "Scan on days x1, broadcast",
            "Scan on events x2, kept in place",
        ]
    );
}

#[test]
fn analyze_measures_each_operator_in_text_as_in_json() {
    let (_server, mut client) = with_events("1GB");
    client.run("CREATE INDEX ON events (day, code)");
    let narrow = "SELECT id FROM events WHERE day < 30 AND code = 919";
    let scan = Explained::analyze(&mut client, narrow);
    let scan = scan.operator("Index Scan on events");
    assert_eq!(scan["Indexes Used"][0], "code");
    assert_eq!(scan["Blocks Total"], 98);
    assert_eq!(scan["Actual Rows"], client.run(narrow).len());

    let grouped = "SELECT day, count(*) FROM events GROUP BY day";
    let plan = Explained::analyze(&mut client, grouped);
    let (scan, aggregate) = (plan.operator("Scan"), plan.operator("HashAggregate"));
    assert_eq!((&scan["Actual Rows"], &aggregate["Actual Rows"]), (&400_000.into(), &365.into()));
    for figure in ["Actual Total Time", "CPU Time", "Wait Time", "Skew"] {
        assert!(scan[figure].as_f64().unwrap() > 0.0, "no {figure} in {scan:#}");
    }
    assert!(plan.total("Peak Memory Bytes") > 0 && plan.total("Spilled Bytes") == 0);
    assert!(plan.total("Cache Hits") + plan.total("Cache Misses") >= 98);

    let text = client.run(&format!("EXPLAIN ANALYZE {grouped}")).join("\n");
    let shown = ["->  Partial HashAggregate  (partitions=2 nodes=local output=gathered)", "rows=400000)"];
    for part in shown.into_iter().chain(["Usage: cpu=", " skew=", "Block Cache: hits=", "Execution Time: "]) {
        assert!(text.contains(part), "no {part:?} in\n{text}");
    }
}

#[test]
fn estimates_see_common_values_and_columns_that_go_together() {
    let (_server, mut client) = with_events("512MB");
    client.run("CREATE TABLE days AS SELECT g AS day, g / 73 AS season FROM generate_series(0, 3649) g");
    for (query, operator) in [
        ("SELECT id FROM events WHERE account = 0", "Scan on events"),
        ("SELECT id FROM events WHERE day < 73 AND day % 2 = 0 AND day + 1 < 80", "Scan on events"),
        ("SELECT id FROM events JOIN days USING (day) WHERE season = 2", "Hash Join"),
        ("WITH c AS MATERIALIZED (SELECT code FROM events GROUP BY 1) TABLE c UNION ALL TABLE c", "CTE Scan"),
    ] {
        let plan = Explained::analyze(&mut client, query);
        let rows = |key: &str| plan.operator(operator)[key].as_f64().unwrap();
        assert!((0.7..1.4).contains(&(rows("Plan Rows") / rows("Actual Rows"))), "{query}: {:#}", plan.0);
        assert!(plan.operators().iter().all(|operator| operator["Plan Rows"].is_u64()), "{:#}", plan.0);
    }
    assert!(client.one("EXPLAIN SELECT * FROM days").ends_with("(estimated rows=3650)"));
    assert_eq!(client.one("EXPLAIN (COSTS OFF) SELECT * FROM days"), "Scan on days");
}

#[test]
fn analyze_makes_a_change_once() {
    let server = Seine::start();
    let mut client = server.connect();
    client.run("CREATE TABLE t (id serial, n int)");
    let insert = "INSERT INTO t (n) SELECT generate_series(1, 3)";
    Explained::new(&mut client, "", insert).operator("Insert on t");
    assert_eq!(Explained::analyze(&mut client, insert).operator("Insert on t")["Actual Rows"], 3);
    assert_eq!(client.run("SELECT id FROM t ORDER BY id"), ["1", "2", "3"]);
}

#[test]
fn the_advised_index_spares_most_blocks() {
    let (_server, mut client) = with_events("1GB");
    assert_eq!(
        Explained::analyze(&mut client, "SELECT sum(id) FROM events WHERE day > 99").remedies(),
        [""; 0]
    );
    assert_eq!(Explained::analyze(&mut client, "SELECT day FROM events WHERE id = 5").remedies(), [""; 0]);

    let query = "SELECT sum(id) FROM events WHERE code = 50000";
    let text = client.run(&format!("EXPLAIN ANALYZE {query}"));
    assert_eq!(text.last().unwrap(), "  Try: CREATE INDEX ON events (code);");
    let before = Explained::analyze(&mut client, query);
    let after = before.follow(&mut client, query);
    assert_eq!((before.total("Blocks Selected"), after.total("Blocks Selected")), (98, 4));
}

#[test]
fn the_advised_order_removes_the_sort() {
    let (_server, mut client) = with_events("1GB");
    let query = "SELECT day, id FROM events ORDER BY day, id LIMIT 10 OFFSET 20000";
    let before = Explained::analyze(&mut client, query);
    let after = before.follow(&mut client, query);
    assert!(before.find("Sort").is_some() && after.find("Sort").is_none());
    assert!(after.operator("Scan")["Actual Rows"].as_u64().unwrap() < 100_000);
    assert_eq!(client.one("SELECT sort_by FROM sys.tables"), "day, id");
}

#[test]
fn the_advised_memory_limit_ends_the_spill() {
    let query = "SELECT * FROM events ORDER BY code + day";
    let before = Explained::analyze(&mut with_events("8MB").1, query);
    assert!(before.operator("Sort")["Spilled Bytes"].as_u64().unwrap() > 0);
    assert_eq!(before.operator("Sort")["Sort Key"][0], "(events.code + events.day)");
    let limit = before.remedies()[0].strip_prefix("memory_limit = \"").unwrap().split('"').next().unwrap();
    let after = Explained::analyze(&mut with_events(limit).1, query);
    assert_eq!((after.total("Spilled Bytes"), after.remedies()), (0, Vec::new()));
}

#[test]
fn a_frequent_key_is_summed_up_before_rows_are_partitioned() {
    let (_server, mut client) = with_events("1GB");
    let query = "SELECT max(n), count(*) FROM (SELECT count(*) AS n FROM events GROUP BY account) t";
    let plan = Explained::analyze(&mut client, query);
    assert!(plan.operator("Redistribute")["Actual Rows"].as_u64().unwrap() < 70_000);
    assert_eq!(plan.remedies(), [""; 0]);
}
