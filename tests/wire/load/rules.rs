//! The two rules of `FORMAT auto`, as properties of generated files.
//!
//! Each file is a known table, saved in some way and with some of what reports put around one. It must load
//! as that table with every other line quoted, or be refused with a hint that names an option. With the
//! options that describe it, it must load.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::load;
use crate::harness::{Client, Seine};

const NAMES: [&str; 8] = ["Ann", "Bob Ray", "Lee, Cy", "Zoë", "Łódź", "5\" nail", "say \"hi\"", "Москва"];
const HEADINGS: [&str; 6] = ["item", "Region", "Unit Price", "qty", "Day", "code"];

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Name,
    Count,
    Amount,
    Day,
    Code,
    Wide,
}

impl Column {
    fn value(self, random: &mut StdRng) -> String {
        match self {
            Self::Name => (*NAMES.choose(random).unwrap()).to_owned(),
            Self::Count => random.random_range(10..90_000).to_string(),
            Self::Amount => format!("{}.{:02}", random.random_range(1..900), random.random_range(1..100)),
            Self::Day => format!("2024-{:02}-{}", random.random_range(1..13), random.random_range(10..29)),
            Self::Code => format!("0{}", random.random_range(1000..9999)),
            Self::Wide => {
                format!("{}.{}7", random.random_range(1..1_i64 << 60), random.random_range(1000..9999))
            }
        }
    }
}

struct Report {
    text: String,
    /// As the table must show them.
    rows: Vec<String>,
    width: usize,
    /// The lines that are neither the header nor data.
    extras: Vec<String>,
    /// The flags that say how the file was saved.
    flags: Vec<String>,
}

fn report(random: &mut StdRng) -> Report {
    use Column::{Amount, Code, Count, Day, Name, Wide};
    let mut columns = vec![Name, Count];
    columns.extend(
        (0..random.random_range(0..4))
            .map(|_| *[Name, Count, Amount, Day, Code, Wide].choose(random).unwrap()),
    );
    let width = columns.len();
    let delimiter = *[",", ";", "\t", "|"].choose(random).unwrap();
    let escape = *["\"", "\"", "\\"].choose(random).unwrap();
    let line = |cells: &[String]| {
        let quote = |cell: &String| match cell.contains(delimiter) || cell.contains('"') {
            true => format!("\"{}\"", cell.replace('"', &format!("{escape}\""))),
            false => cell.clone(),
        };
        cells.iter().map(quote).collect::<Vec<_>>().join(delimiter)
    };
    let padded_width = if random.random_bool(0.5) { width } else { 0 };
    let extra = |cells: &[&str]| {
        let mut cells: Vec<_> = cells.iter().map(|cell| (*cell).to_owned()).collect();
        cells.resize(cells.len().max(padded_width), String::new());
        line(&cells)
    };

    let mut rows: Vec<Vec<_>> = Vec::new();
    for _ in 0..*[3, 4, 6, 30].choose(random).unwrap() {
        let mut row: Vec<_> = columns.iter().map(|column| column.value(random)).collect();
        if width > 2 && !rows.is_empty() && random.random_bool(0.1) {
            row[width - 1].clear();
        }
        rows.push(row);
    }
    let header: Option<Vec<_>> = match random.random_range(0..6) {
        0 => None,
        1 => Some(
            (0..width)
                .map(|at| if at == 0 { "Country".into() } else { (1990 + 10 * at).to_string() })
                .collect(),
        ),
        _ => Some(HEADINGS[..width].iter().map(|heading| (*heading).to_owned()).collect()),
    };
    let preambles: [&[&[&str]]; 5] = [
        &[&["Sales report"]],
        &[&["Sales report", "March 2024"]],
        &[&["Account", "12345"], &["From", "01.03.2024"]],
        &[&["# Exported: today"], &["# Source: ledger"]],
        &[&["Sample 12", "by Ann", "on Monday", "in Oslo", "at noon", "twice"]],
    ];
    let mut lines = Vec::new();
    if header.is_some() && random.random_bool(0.6) {
        lines.extend(preambles.choose(random).unwrap().iter().map(|cells| extra(cells)));
    }
    let mut extras = lines.clone();
    if !lines.is_empty() && random.random_bool(0.5) {
        lines.push(extra(&[]));
    }
    let skip = lines.len();
    lines.extend(header.iter().chain(&rows).map(|cells| line(cells)));

    let above = extras.len();
    if random.random_bool(0.3) {
        let sum: i64 = rows.iter().map(|row| row[1].parse::<i64>().unwrap()).sum();
        let label = *["Total", "Gesamtergebnis", "Все регионы", "Jumlah", ""].choose(random).unwrap();
        extras.push(extra(&[label, &sum.to_string()]));
        lines.extend(extras.last().cloned());
    }
    if random.random_bool(0.2) {
        extras.push(extra(&["Figures are provisional"]));
        lines.extend([extra(&[])].into_iter().chain(extras.last().cloned()));
    }

    let shown = |row: &Vec<String>| {
        row.iter().map(|cell| if cell.is_empty() { "NULL" } else { cell }).collect::<Vec<_>>().join(" | ")
    };
    let line_end = *["\n", "\r\n"].choose(random).unwrap();
    Report {
        text: lines.join(line_end) + line_end,
        rows: rows.iter().map(shown).collect(),
        width,
        flags: vec![
            format!("--delimiter={delimiter}"),
            format!("--skip={skip}"),
            format!("--header={}", header.is_some()),
            format!("--footer={}", extras.len() - above),
        ],
        extras,
    }
}

/// Whether the file loaded. If it did, it did so rightly.
fn loads(server: &Seine, client: &mut Client, report: &Report, flags: &[String]) -> bool {
    let arguments: Vec<_> = ["--table", "t"].into_iter().chain(flags.iter().map(String::as_str)).collect();
    let (loaded, printed) = load(server, report.text.as_bytes(), &arguments);
    let context = format!("{flags:?}\n{}\n{printed}", report.text);
    if !loaded {
        let hint = printed.lines().find(|line| line.starts_with("hint:")).unwrap_or_default();
        assert!(flags.is_empty() && hint.contains(" --"), "{context}");
        return false;
    }
    assert_eq!(client.run("TABLE t"), report.rows, "{context}");
    assert_eq!(printed.matches("left out line").count(), report.extras.len(), "{context}");
    for extra in &report.extras {
        assert!(printed.contains(extra.trim()), "{extra:?} is not quoted: {context}");
    }
    true
}

#[test]
fn a_file_loads_rightly_or_is_refused_with_the_option_that_settles_it() {
    let setting = |name, default| std::env::var(name).map_or(default, |text: String| text.parse().unwrap());
    let files = setting("FILES", 40);
    let mut random = StdRng::seed_from_u64(setting("SEED", 1));
    let server = Seine::start();
    let mut client = server.connect();
    let mut unaided = 0;
    for _ in 0..files {
        let report = report(&mut random);
        if loads(&server, &mut client, &report, &[]) {
            unaided += 1;
            // The table that was made for a file takes it again.
            client.run("TRUNCATE t");
            assert!(loads(&server, &mut client, &report, &[]), "{}", report.text);
        } else {
            assert!(loads(&server, &mut client, &report, &report.flags));
        }
        // So may a table whose names the file does not have.
        let columns: Vec<_> = (0..report.width).map(|at| format!("c{at} text")).collect();
        client.run(&format!("DROP TABLE t; CREATE TABLE t ({})", columns.join(", ")));
        loads(&server, &mut client, &report, &[]);
        client.run("DROP TABLE t");
    }
    assert!(unaided * 3 > files, "only {unaided} of {files} files loaded without options");
}
