//! Lays a plan out in text, as PostgreSQL does.

use std::time::Duration;

use seine_executor::Notes;

use super::Options;
use super::advice::Advice;
use super::report::{Actual, LOCAL, OperatorReport};

pub(super) type Times = [(&'static str, Duration)];

pub(super) fn milliseconds(time: Duration) -> String {
    format!("{:.3}", time.as_secs_f64() * 1e3)
}

pub(super) fn kilobytes(bytes: u64) -> u64 {
    bytes.div_ceil(1024)
}

pub(super) fn lines(
    root: &OperatorReport,
    times: &Times,
    advice: &[Advice],
    options: &Options,
) -> Vec<String> {
    let mut lines = Vec::new();
    root.visit(&mut |operator, depth| {
        let arrow = if depth == 0 { String::new() } else { " ".repeat(depth * 6 - 4) + "->  " };
        lines.push(arrow + &heading(operator, options));
        let indent = " ".repeat(depth * 6 + 2);
        lines.extend(notes(operator, options).iter().map(|(label, text)| format!("{indent}{label}: {text}")));
    });
    lines.extend(times.iter().map(|(label, time)| format!("{label}: {} ms", milliseconds(*time))));
    for Advice { reason, remedy } in advice {
        lines.extend([format!("Advice: {reason}"), format!("  Try: {remedy}")]);
    }
    lines
}

fn heading(operator: &OperatorReport, options: &Options) -> String {
    let OperatorReport { title, partitions, machines, output, .. } = operator;
    let mut heading = format!("{title}{}", if operator.added { " [added]" } else { "" });
    if options.costs {
        heading += &format!("  (partitions={partitions} nodes={machines} output={output})");
        heading.extend(operator.estimated_rows.map(|rows| format!("  (estimated rows={rows:.0})")));
    } else if *partitions > 1 {
        heading += &format!("  (partitions={partitions})");
    }
    match operator.actual {
        Some(Actual { flow, loops, .. }) => {
            let time = options.timing.then(|| format!("time={} ms ", milliseconds(flow.elapsed)));
            let loops = loops.map(|loops| format!(" loops={loops}"));
            let time = time.unwrap_or_default();
            let loops = loops.unwrap_or_default();
            heading + &format!("  (actual {time}rows={}{loops})", flow.rows)
        }
        None if options.analyze && operator.machines == LOCAL => heading + "  (never executed)",
        None => heading,
    }
}

fn notes(operator: &OperatorReport, options: &Options) -> Notes {
    let mut notes = [&operator.notes[..], &operator.figures].concat();
    if let Some(scan) = &operator.scan {
        let counters = &scan.counters;
        notes.extend([
            (
                "Segments",
                format!("total={} selected={}", counters.segments_total, counters.segments_selected),
            ),
            ("Blocks", format!("total={} selected={}", counters.blocks_total, counters.blocks_selected)),
            ("Rows Matched", counters.rows_matched.to_string()),
        ]);
        if counters.segments_pruned > 0 {
            notes.push(("Segments in Other Partitions", counters.segments_pruned.to_string()));
        }
        if !counters.indexes.is_empty() {
            notes.push(("Indexes Used", operator.indexes().join(", ")));
        }
        if options.buffers {
            notes.push((
                "Block Cache",
                format!("hits={} misses={}", counters.cache_hits, counters.cache_misses),
            ));
        }
    }
    if let Some(Actual { flow, cpu, peak_bytes, spilled_bytes, .. }) =
        operator.actual.filter(|_| options.costs)
    {
        let mut usage = Vec::new();
        if options.timing {
            usage.push(format!("cpu={} ms wait={} ms", milliseconds(cpu), milliseconds(flow.wait)));
        }
        usage.push(format!("memory={} kB spilled={} kB", kilobytes(peak_bytes), kilobytes(spilled_bytes)));
        usage.extend(flow.skew.map(|skew| format!("skew={skew:.2}")));
        notes.push(("Usage", usage.join(" ")));
    }
    notes
}
