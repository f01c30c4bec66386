//! What a physical plan looks like, and what each of its operators did.
//!
//! ```text
//! physical plan --+
//!                 +--> report --+--> EXPLAIN, in text or JSON
//! profile --------+             +--> sys.query_operators, and so the console
//! ```
//!
//! Every statement is profiled, for the history, so EXPLAIN ANALYZE only runs the statement as usual and prints its
//! report. Plain EXPLAIN prints the plan alone, and runs nothing.

mod advice;
mod expression;
mod json;
mod operators;
mod print;
mod tree;

use std::collections::BTreeSet;
use std::time::Duration;

use seine_parser::syntax::NamedOption;
use seine_types::{Result, bail};

pub(crate) use advice::advise;
pub(crate) use tree::RunningPlan;

use crate::context::StatementContext;
use crate::history::report::{self, OperatorReport};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Options {
    pub(crate) analyze: bool,
    pub(crate) json: bool,
    /// Off, text leaves out what depends on the machine, as PostgreSQL leaves out its estimates.
    costs: bool,
    buffers: bool,
    timing: bool,
    summary: bool,
}

impl Options {
    pub(crate) fn parse(options: &[NamedOption]) -> Result<Self> {
        let mut analyze = false;
        let mut json = false;
        let mut costs = true;
        let mut buffers = None;
        let mut timing = None;
        let mut summary = None;
        for option in options {
            match option.name.text.as_str() {
                "analyze" => analyze = option.boolean()?,
                "costs" => costs = option.boolean()?,
                "buffers" => buffers = Some(option.boolean()?),
                "timing" => timing = Some(option.boolean()?),
                "summary" => summary = Some(option.boolean()?),
                // Seine's plans have nothing more to show for these.
                "verbose" | "settings" | "wal" => _ = option.boolean()?,
                "format" => match option.text()?.to_ascii_lowercase().as_str() {
                    "text" => json = false,
                    "json" => json = true,
                    "xml" | "yaml" => {
                        bail!(FEATURE_NOT_SUPPORTED, "EXPLAIN has only the formats text and json")
                    }
                    other => bail!(
                        INVALID_PARAMETER_VALUE,
                        "unrecognized value for EXPLAIN option \"format\": \"{other}\""
                    ),
                },
                other => bail!(SYNTAX_ERROR, "unrecognized EXPLAIN option \"{other}\""),
            }
        }
        if timing == Some(true) && !analyze {
            bail!(INVALID_PARAMETER_VALUE, "EXPLAIN option TIMING requires ANALYZE");
        }
        Ok(Self {
            analyze,
            json,
            costs,
            buffers: buffers.unwrap_or(costs),
            timing: timing.unwrap_or(analyze),
            summary: summary.unwrap_or(analyze),
        })
    }
}

/// The rows of EXPLAIN's result.
pub(crate) fn lines(
    root: &OperatorReport,
    (planning, execution): (Duration, Duration),
    options: &Options,
    context: &StatementContext,
) -> Vec<String> {
    let mut times = Vec::new();
    times.extend(options.summary.then_some(("Planning Time", planning)));
    times.extend((options.summary && options.analyze).then_some(("Execution Time", execution)));
    let mut advice = Vec::new();
    root.visit(&mut |operator, _| advice.extend(advise(operator, context)));
    let mut remedies = BTreeSet::new();
    advice.retain(|advice| remedies.insert(advice.remedy.clone()));
    match options.json {
        true => vec![json::document(root, &times, &advice, options)],
        false => print::lines(root, &times, &advice, options),
    }
}
