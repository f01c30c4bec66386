//! Seeded pairs of shapes, on which each expression of `expressions.txt` must give PostGIS's answer.
//!
//! `PAIRS` sets how many are drawn on each canvas, and `SEED` which.

mod draw;
mod laws;

use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::generated_expressions::setting;
use crate::harness::{Postgres, Seine};
use draw::{Canvas, Pen};

const QUICK_PAIRS: u64 = 250;
const CANVASES: [(char, Canvas); 5] = [
    ('g', Canvas::Grid),
    ('t', Canvas::Tenths),
    ('f', Canvas::Floats),
    ('s', Canvas::Space),
    ('w', Canvas::Globe),
];

/// Whether two texts are the same, but for numbers that differ by at most this much or this share.
fn agree(wanted: &str, got: &str, tolerance: f64) -> bool {
    let words = |text: &str| -> Vec<String> {
        text.replace(')', " )").replace(',', " ,").split_inclusive([' ', '(', ',']).map(Into::into).collect()
    };
    let same = |(wanted, got): (&String, &String)| match [wanted, got].map(|word| word.trim().parse::<f64>())
    {
        [Ok(wanted), Ok(got)] => (wanted - got).abs() <= tolerance * wanted.abs().max(1.0),
        _ => wanted == got,
    };
    let (wanted, got) = (words(wanted), words(got));
    wanted.len() == got.len() && wanted.iter().zip(&got).all(same)
}

#[test]
fn agree_with_postgis() {
    let (seed, count) = (setting("SEED", 1), setting("PAIRS", QUICK_PAIRS));
    let (postgres, seine) = (Postgres::start(), Seine::start());
    let mut clients = [postgres.connect(&postgres.create_database()), seine.connect()];
    let (mut random, mut differences) = (StdRng::seed_from_u64(seed), Vec::new());
    clients[0].run("CREATE EXTENSION postgis");
    for (letter, canvas) in CANVASES {
        let pairs = (0..count).map(|id| {
            let mut pen = Pen::new(canvas, &mut random);
            format!("({id}, '{}', '{}')", pen.shape(), pen.shape())
        });
        let pairs: Vec<_> = pairs.collect();
        let ty = if canvas == Canvas::Globe { "geography" } else { "geometry" };
        for client in &mut clients {
            client.run(&format!("CREATE TABLE {letter} (id int, a {ty}, b {ty})"));
            client.run(&format!("INSERT INTO {letter} VALUES {}", pairs.join(", ")));
        }
        let validity = "ST_IsValid(a::geometry) AND ST_IsValid(b::geometry)";
        let valid = clients[0].run(&format!("SELECT id FROM {letter} WHERE {validity}"));
        assert!(valid.len() > pairs.len() / 4, "only {} pairs on {canvas:?} are valid", valid.len());

        let lines = include_str!("expressions.txt").lines().filter(|line| !line.starts_with('#'));
        for line in lines.filter(|line| !line.is_empty()) {
            let [flags, tolerance, value] = line.splitn(3, '|').map(str::trim).collect::<Vec<_>>()[..] else {
                panic!("expected three fields in {line}");
            };
            if !flags.contains(letter) {
                continue;
            }
            let filter =
                if flags.contains('*') { "true".into() } else { format!("id IN ({})", valid.join(",")) };
            let query = format!("SELECT id, {value} FROM {letter} WHERE {filter} ORDER BY id");
            let [wanted, got] = clients.each_mut().map(|client| client.run(&query));
            assert_eq!(wanted.len(), got.len(), "{value}");
            let (mut rows, tolerance) = (wanted.iter().zip(&got), tolerance.parse().unwrap());
            if let Some((wanted, got)) = rows.find(|(wanted, got)| !agree(wanted, got, tolerance)) {
                let pair = &pairs[wanted.split(' ').next().unwrap().parse::<usize>().unwrap()];
                differences.push(format!("{value}\nof   {pair}\nwant {wanted}\ngot  {got}"));
            }
        }
    }
    assert!(differences.is_empty(), "with SEED={seed}:\n\n{}", differences.join("\n\n"));
}

#[test]
fn texts_differ_only_as_allowed() {
    assert!(agree("LINESTRING(1 2,3 4)", "LINESTRING(1.01 2,3.01 3.99)", 0.1));
    assert!(!agree("LINESTRING(1 2,3 4)", "LINESTRING(1 2,3 5)", 0.1));
    assert!(!agree("POINT(1 2)", "POINT(1 2 3)", 0.1));
    assert!(!agree("7 | t", "7 | f", 0.1));
}
