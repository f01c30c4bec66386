//! Writes correlated subqueries of every form, in every place, over rows that would raise errors.
//!
//! The inner rows with a key of 90 or more divide by zero. No outer row asks for them, but those with `g = 0`, which
//! never reach a subquery.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

/// `divisor` goes in the rows that are not asked for.
pub(super) fn setup(divisor: i32) -> String {
    format!(
        "CREATE TABLE t0 (id int, k int, x int, g int, n numeric);
        CREATE TABLE u (id int, k int, x int, d int, s text);
        CREATE TABLE v (id int, x int);
        INSERT INTO t0 SELECT n, CASE WHEN n % 7 = 0 THEN 90 + n % 2 ELSE nullif(n % 13, 4) END, nullif(n % 6, 5), n % 7,
            round(n % 2, n % 3) FROM generate_series(1, 48) n;
        INSERT INTO u SELECT n, nullif(n % 10, 2), nullif(n % 7, 3), 1 + n % 3, nullif(chr(97 + n % 4), 'd')
            FROM generate_series(1, 45) n;
        INSERT INTO u SELECT n, 90 + n % 3, n % 7, {divisor}, 'z' FROM generate_series(46, 54) n;
        INSERT INTO v SELECT nullif(n % 8, 1), nullif(n % 5, 0) FROM generate_series(1, 12) n"
    )
}

/// In a template, `{name}` stands for one of the templates of that name.
const TEMPLATES: &[(&str, &[&str])] = &[
    (
        "statement",
        &[
            "SELECT id FROM t0 t WHERE g > 0 AND {test}",
            "SELECT id FROM t0 t WHERE g = 0 OR {test}",
            "SELECT id FROM t0 t WHERE g = 0 OR {test} OR {test}",
            "SELECT id FROM t0 t WHERE NOT (g > 0 AND {test})",
            "SELECT id FROM t0 t WHERE g > 0 AND {test} AND {test}",
            "SELECT id, {test}, {value} FROM t0 t WHERE g > 0",
            "SELECT id, {value} FROM t0 t WHERE g < 0",
            "SELECT id, CASE WHEN g < 9 THEN 0 ELSE {value} END FROM t0 t",
            "SELECT id, CASE WHEN g = 0 THEN -1 WHEN {test} THEN {value} ELSE {value} END FROM t0 t",
            "SELECT id, CASE WHEN id IN (SELECT id FROM t0 WHERE g = 0) THEN -1 ELSE {value} END FROM t0 t",
            "SELECT id, CASE g + 1 WHEN 1 THEN -1 WHEN 2 THEN {value} END FROM t0 t",
            "SELECT id, coalesce(CASE WHEN g = 0 THEN 0 END, {value}, {value}) FROM t0 t",
            "SELECT * FROM (SELECT id, g, {value} FROM t0 t) q WHERE g > 0",
            "SELECT array_agg(q.v) FROM (SELECT {value} v FROM (SELECT * FROM t0 WHERE g > 0 ORDER BY id DESC) t) q",
            "SELECT g, sum({value}) FILTER (WHERE g > 0) FROM t0 t GROUP BY g",
            "SELECT k, x, count(*) FROM t0 t WHERE g > 0 GROUP BY k, x, n HAVING {test}",
            "SELECT id FROM t0 t WHERE g > 0 ORDER BY {value}, id LIMIT 7",
            "SELECT id, sum({value}) OVER (ORDER BY id) FROM t0 t WHERE g > 0",
            "SELECT t.id, w.id FROM (SELECT * FROM t0 WHERE g > 0) t {join} v w ON w.x = t.x AND w.id <= {value}",
            "SELECT t.id, q.* FROM (SELECT * FROM t0 WHERE g > 0) t {join} LATERAL ({rows}) q (m) ON {on}",
            "SELECT t.id, q.* FROM (SELECT * FROM t0 WHERE g > 0) t {join} LATERAL ({row}) q (m) ON {on}",
            "SELECT id, ARRAY(SELECT m FROM ({rows}) q (m) ORDER BY m DESC) FROM t0 t WHERE g > 0",
            "SELECT id, (SELECT string_agg(m || t.n::text, ',') FROM (SELECT m FROM ({rows}) q (m) ORDER BY m) q) FROM t0 t WHERE g > 0",
            "UPDATE t0 t SET x = {value} WHERE g > 0 AND {test}",
            "DELETE FROM t0 t WHERE g = 0 OR {test}",
            "MERGE INTO t0 t USING (SELECT DISTINCT id FROM v) w ON w.id = t.id WHEN MATCHED AND g > 0 THEN UPDATE SET x = {value}",
        ],
    ),
    ("join", &["JOIN", "LEFT JOIN"]),
    ("on", &["true", "true", "m <> t.x", "m = t.x"]),
    (
        "test",
        &[
            "{not}EXISTS ({rows})",
            "{not}EXISTS ({row})",
            "t.x {not}IN ({rows})",
            "t.x {compare} ANY ({rows})",
            "t.x {compare} ALL ({rows})",
            "(t.x, t.k) {not}IN (SELECT m, nullif(m + 1, 3) FROM ({rows}) q (m))",
            "(t.x, t.k) {not}IN (SELECT x, id FROM v)",
            "t.k {compare} ALL (SELECT x FROM v WHERE id > 5)",
            "t.x {compare} {value}",
            "{value} BETWEEN 1 AND t.x",
        ],
    ),
    ("not", &["", "NOT "]),
    ("compare", &["=", "<>", "<", "<=", ">", ">="]),
    ("value", &["({row})::int"]),
    (
        "row",
        &[
            "SELECT {aggregate}({item}) FROM {source}",
            "SELECT {aggregate}({item}) FROM {source}",
            "SELECT count(*) FILTER (WHERE {item} > 2) + t.x FROM {source}",
            "SELECT {aggregate}({item}) FROM {source} HAVING count(*) > 3",
            "SELECT {aggregate}(m) FROM ({rows}) q (m)",
            "SELECT {item} FROM {source} ORDER BY 1 DESC LIMIT 1",
            "SELECT m FROM ({rows}) q (m) ORDER BY m LIMIT 1 OFFSET 1",
            "SELECT {item} FROM u WHERE u.id = t.k",
            "SELECT {item} FROM u WHERE u.k = t.k AND u.id < 11",
            "SELECT max(m) FROM (VALUES (t.x), (t.k), (({row})::int)) q (m)",
        ],
    ),
    ("aggregate", &["count", "sum", "min", "max"]),
    (
        "rows",
        &[
            "SELECT {item} FROM {source}",
            "SELECT {item} FROM {source}",
            "SELECT {item} FROM {source}",
            "SELECT DISTINCT {item} FROM {source}",
            "SELECT {aggregate}({item})::int FROM {source} GROUP BY u.s",
            "SELECT sum({item})::int FROM {source} GROUP BY GROUPING SETS (u.s, u.x)",
            "SELECT DISTINCT ON (u.s) {item} FROM {source} ORDER BY u.s, 1",
            "SELECT (sum({item}) OVER (PARTITION BY u.s ORDER BY u.id))::int FROM {source}",
            "SELECT {item} FROM {source} ORDER BY 1 {limit}",
            "({rows}) {set} ({rows})",
            "SELECT s.m FROM (SELECT k, sum(6 / d)::int m FROM u GROUP BY k) s WHERE s.k = t.k",
            "SELECT s.m FROM (SELECT k, 6 / d m FROM u) s WHERE s.k = t.k AND s.m > 2",
            "SELECT e FROM u, generate_series(1, 3 / u.d) e WHERE {link}",
            "SELECT coalesce(a.m, b.m) FROM ({rows}) a (m) FULL JOIN ({rows}) b (m) ON a.m = b.m",
            "SELECT v.x FROM v LEFT JOIN ({rows}) b (m) ON v.id = b.m WHERE b.m IS NULL",
        ],
    ),
    ("limit", &["LIMIT 2", "OFFSET 2", "LIMIT 2 OFFSET 1", "FETCH FIRST 2 ROWS WITH TIES"]),
    ("set", &["UNION", "UNION ALL", "INTERSECT", "EXCEPT ALL"]),
    (
        "item",
        &[
            "u.x",
            "u.x",
            "u.id",
            "6 / u.d",
            "u.x + t.x",
            "(SELECT max(v.x + 6 / u.d) FROM v WHERE v.id = u.x AND v.x <> t.x)",
        ],
    ),
    (
        "source",
        &[
            "u WHERE {link}",
            "u WHERE {link}",
            "u WHERE {link} AND {filter}",
            "u JOIN v ON v.id = 6 / u.d WHERE {link}",
            "u LEFT JOIN v ON v.id = u.x AND v.x > t.x WHERE {link}",
        ],
    ),
    (
        "link",
        &[
            "u.k = t.k",
            "u.k = t.k",
            "u.k = t.k",
            "u.k IS NOT DISTINCT FROM t.k",
            "u.k = t.k + 1",
            "u.k < t.k",
            "t.k >= u.k",
            "u.k = t.k AND u.x {compare} t.x",
            "u.k + 1 = t.k",
        ],
    ),
    (
        "filter",
        &[
            "u.s <> 'a'",
            "6 / u.d > 2",
            "6 / u.d = t.x",
            "u.x / u.d < t.x",
            "t.x <> 0 AND u.x = 6 / t.x",
            "u.x > t.n",
            "{not}EXISTS (SELECT FROM v WHERE v.id = 6 / u.d)",
            "u.x {not}IN (SELECT v.x FROM v WHERE v.id < t.x)",
        ],
    ),
];

/// Deeper down, only the first few templates of a name are used, which do not nest.
const MAX_DEPTH: usize = 5;
const PLAIN_TEMPLATES: usize = 3;

pub(super) fn statements(seed: u64) -> Vec<String> {
    vec![expand("{statement}", 0, &mut StdRng::seed_from_u64(seed))]
}

fn expand(template: &str, depth: usize, random: &mut impl Rng) -> String {
    let Some((before, rest)) = template.split_once('{') else { return template.to_owned() };
    let (name, after) = rest.split_once('}').unwrap();
    let (_, choices) = TEMPLATES.iter().find(|(known, _)| *known == name).unwrap();
    let nests = matches!(name, "row" | "rows");
    let choices = if nests && depth >= MAX_DEPTH { &choices[..PLAIN_TEMPLATES] } else { choices };
    let chosen = choices.choose(random).unwrap();
    format!("{before}{}{}", expand(chosen, depth + 1, random), expand(after, depth, random))
}
