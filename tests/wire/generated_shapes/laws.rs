//! Laws that overlays and predicates must keep, on shapes that lie on each other up to rounding.
//!
//! PostGIS is no oracle here, since its answers on such shapes depend on how it rounds.

use rand::SeedableRng;
use rand::rngs::StdRng;

use super::QUICK_PAIRS;
use super::draw::{Canvas, Pen};
use crate::generated_expressions::setting;
use crate::harness::Seine;

/// Pairs made from the drawn shapes `p` and `q`.
const OPERANDS: [(&str, &str); 6] = [
    ("p", "q"),
    ("ST_Collect(p, ST_Translate(q, 0.1, 0))", "q"),
    ("p", "ST_Intersection(p, q)"),
    ("ST_Boundary(p)", "ST_Boundary(ST_Intersection(p, q))"),
    ("ST_Boundary(p)", "ST_Segmentize(ST_Boundary(p), 0.7)"),
    ("ST_Boundary(ST_Difference(p, q))", "q"),
];

const LAWS: [&str; 11] = [
    "abs(ST_Area(shared) + ST_Area(rest) - ST_Area(ST_UnaryUnion(a))) < 1e-9",
    "abs(ST_Area(shared) + ST_Area(either) - ST_Area(whole)) < 1e-9",
    "ST_Dimension(a) = 2 OR abs(ST_Length(shared) + ST_Length(rest) - ST_Length(ST_UnaryUnion(a))) < 1e-9",
    "ST_Dimension(whole) = 2 OR abs(ST_Length(shared) + ST_Length(either) - ST_Length(whole)) < 1e-9",
    "ST_Dimension(b) = 2 OR ST_Length(shared) < ST_Length(b) + 1e-9",
    "NOT (ST_IsValid(a) AND ST_IsValid(b))
       OR ST_IsValid(shared) AND ST_IsValid(rest) AND ST_IsValid(either) AND ST_IsValid(whole)",
    "ST_IsEmpty(shared) = ST_Disjoint(a, b)",
    "NOT EXISTS (SELECT FROM ST_DumpPoints(shared) WHERE ST_Distance(geom, a) + ST_Distance(geom, b) > 1e-9)",
    "NOT EXISTS (SELECT FROM ST_DumpPoints(rest) WHERE ST_Distance(geom, a) > 1e-9)",
    "ST_Covers(ST_Collect(a, b), a)",
    "ST_Covers(ST_Buffer(a, 0.01, 2), a)",
];

#[test]
fn overlays_keep_their_laws() {
    let seed = setting("SEED", 1);
    let mut random = StdRng::seed_from_u64(seed);
    let seine = Seine::start();
    let mut client = seine.connect();
    client.run("CREATE TABLE drawn (p geometry, q geometry)");
    for canvas in [Canvas::Grid, Canvas::Tenths, Canvas::Floats] {
        let pairs = (0..setting("PAIRS", QUICK_PAIRS) / 8).map(|_| {
            let mut pen = Pen::new(canvas, &mut random);
            format!("('{}', '{}')", pen.shape(), pen.shape())
        });
        client.run(&format!("INSERT INTO drawn VALUES {}", pairs.collect::<Vec<_>>().join(", ")));
    }
    client.run("DELETE FROM drawn WHERE NOT (ST_IsValid(p) AND ST_IsValid(q))");
    let operands = OPERANDS.map(|(a, b)| format!("SELECT {a}, {b} FROM drawn")).join(" UNION ALL ");
    client.run(&format!(
        "CREATE TABLE overlays AS
         SELECT a, b, ST_Intersection(a, b) AS shared, ST_Difference(a, b) AS rest,
           ST_SymDifference(a, b) AS either, ST_Union(a, b) AS whole
         FROM ({operands}) operands (a, b)
         WHERE NOT (ST_IsEmpty(a) OR ST_IsEmpty(b))"
    ));
    assert_eq!(client.one("SELECT count(*) > 20 FROM overlays WHERE ST_Length(shared) > 0"), "t");
    let mut broken = Vec::new();
    for law in LAWS {
        let query = format!(
            "SELECT ST_AsText(a, 20), ST_AsText(b, 20) FROM overlays WHERE NOT ({law})
             ORDER BY ST_NPoints(a) + ST_NPoints(b) LIMIT 1"
        );
        broken.extend(client.run(&query).into_iter().map(|pair| format!("{law}\nof {pair}")));
    }
    assert!(broken.is_empty(), "with SEED={seed}:\n\n{}", broken.join("\n\n"));
}

/// Trying every pair of these edges would take minutes.
#[test]
fn long_lines_are_cut_at_every_meeting() {
    let seine = Seine::start();
    let lengths = seine.connect().one(
        "SELECT ST_NumGeometries(ST_Intersection(zigzag, axis)), ST_Length(ST_Difference(axis, dashes))
         FROM (SELECT ST_MakeLine(ST_Point(n, n % 2 - 0.3) ORDER BY n) AS zigzag,
                 ST_Collect(ST_MakeLine(ST_Point(n, 0), ST_Point(n + 0.25, 0)) ORDER BY md5(n::text)) AS dashes
               FROM generate_series(0, 10000) n) lines,
           ST_MakeLine(ST_Point(0, 0), ST_Point(10001, 0)) axis",
    );
    assert_eq!(lengths, "10000 | 7500.75");
}
