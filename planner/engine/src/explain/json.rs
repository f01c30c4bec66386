//! Lays a plan out in JSON, with PostgreSQL's names for what PostgreSQL has too.

use seine_executor::Notes;
use seine_types::json::write_string;

use super::Options;
use super::advice::Advice;
use super::print::{Times, milliseconds};
use super::report::{Actual, OperatorReport};

pub(super) fn document(root: &OperatorReport, times: &Times, advice: &[Advice], options: &Options) -> String {
    let mut members = vec![("Plan", operator(root, 2, options))];
    members.extend(times.iter().map(|(label, time)| (*label, milliseconds(*time))));
    if !advice.is_empty() {
        let items = advice.iter().map(|Advice { reason, remedy }| {
            object(&vec![("Reason", quoted(reason)), ("Try", quoted(remedy))], 3)
        });
        members.push(("Advice", enclose(['[', ']'], &items.collect::<Vec<_>>(), 2)));
    }
    format!("[\n  {}\n]", object(&members, 1))
}

fn operator(shown: &OperatorReport, depth: usize, options: &Options) -> String {
    let (kind, target) = shown.title.split_once(" on ").map_or((&*shown.title, None), |(a, b)| (a, Some(b)));
    let mut members = vec![
        ("Node Type", quoted(kind)),
        ("Added", shown.added.to_string()),
        ("Partitions", shown.partitions.to_string()),
        ("Nodes", quoted(&shown.machines)),
        ("Output Movement", quoted(&shown.output)),
    ];
    let relation = shown.tested.as_ref().map(|tested| &*tested.relation.name).or(target);
    members.extend(relation.map(|name| ("Relation Name", quoted(name))));
    members.extend(shown.notes.iter().map(|(label, text)| match *label {
        "Sort Key" | "Group Key" => (*label, list(text)),
        _ => (*label, quoted(text)),
    }));
    members.extend(
        shown.estimated_rows.filter(|_| options.costs).map(|rows| ("Plan Rows", format!("{rows:.0}"))),
    );
    match shown.actual {
        Some(actual) => members.extend(measured(actual, options)),
        None if options.analyze => members.push(("Actual Loops", "0".into())),
        None => {}
    }
    let figure = |text: &String| text.parse::<u64>().map_or_else(|_| quoted(text), |count| count.to_string());
    members.extend(shown.figures.iter().map(|(label, text)| (*label, figure(text))));
    if let Some(scan) = &shown.scan {
        let counts = [
            ("Segments Total", scan.counters.segments_total),
            ("Segments Selected", scan.counters.segments_selected),
            ("Segments in Other Partitions", scan.counters.segments_pruned),
            ("Blocks Total", scan.counters.blocks_total),
            ("Blocks Selected", scan.counters.blocks_selected),
            ("Rows Matched", scan.counters.rows_matched),
            ("Cache Hits", scan.counters.cache_hits),
            ("Cache Misses", scan.counters.cache_misses),
        ];
        members.extend(counts.map(|(label, count)| (label, count.to_string())));
        let indexes: Vec<_> = shown.indexes().into_iter().map(quoted).collect();
        members.push(("Indexes Used", format!("[{}]", indexes.join(", "))));
    }
    if !shown.inputs.is_empty() {
        let inputs: Vec<_> = shown.inputs.iter().map(|input| operator(input, depth + 2, options)).collect();
        members.push(("Plans", enclose(['[', ']'], &inputs, depth + 1)));
    }
    object(&members, depth)
}

fn measured(Actual { flow, cpu, peak_bytes, spilled_bytes, loops }: Actual, options: &Options) -> Notes {
    let times = [("Actual Total Time", flow.elapsed), ("CPU Time", cpu), ("Wait Time", flow.wait)];
    let counts = [
        ("Actual Rows", flow.rows),
        ("Actual Loops", loops.unwrap_or(1)),
        ("Peak Memory Bytes", peak_bytes),
        ("Spilled Bytes", spilled_bytes),
    ];
    let times = times.into_iter().filter(|_| options.timing).map(|(label, time)| (label, milliseconds(time)));
    let skew = flow.skew.map(|skew| ("Skew", format!("{skew:.2}")));
    times.chain(counts.map(|(label, count)| (label, count.to_string()))).chain(skew).collect()
}

fn quoted(text: &str) -> String {
    let mut quoted = String::new();
    write_string(text, &mut quoted);
    quoted
}

/// An array of the expressions in a text that has commas between them.
fn list(text: &str) -> String {
    let mut depth = 0;
    let mut quote = None;
    let items = text.split(|character| {
        match (character, quote) {
            (_, Some(open)) => quote = quote.filter(|_| character != open),
            ('\'' | '"', None) => quote = Some(character),
            ('(' | '[', None) => depth += 1,
            (')' | ']', None) => depth -= 1,
            _ => {}
        }
        character == ',' && depth == 0 && quote.is_none()
    });
    format!("[{}]", items.map(|item| quoted(item.trim())).collect::<Vec<_>>().join(", "))
}

fn object(members: &Notes, depth: usize) -> String {
    let members: Vec<_> =
        members.iter().map(|(label, value)| format!("{}: {value}", quoted(label))).collect();
    enclose(['{', '}'], &members, depth)
}

fn enclose([open, close]: [char; 2], items: &[String], depth: usize) -> String {
    let indent = "  ".repeat(depth);
    format!("{open}\n{indent}  {}\n{indent}{close}", items.join(&format!(",\n{indent}  ")))
}
