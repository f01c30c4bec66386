//! What a plan looks like once it is lowered, and what each operator did.
//!
//! ```text
//! lowering --trace--> Node tree (live meters) --report--> Operator tree --+--> EXPLAIN (print)
//!                                                                         +--> sys.query_operators
//! ```
//!
//! Every statement is traced, for the history, so EXPLAIN ANALYZE only runs the statement as usual
//! and prints its record. Figures are read, and advice is worked out, only when someone asks.

mod advice;
mod exchanges;
mod expression;
mod json;
mod node;
mod print;
mod report;
mod subplan;
mod trace;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use seine_parser::syntax::NamedOption;
use seine_plan::{Plan, Vars};
use seine_types::{Result, bail};

pub(crate) use advice::advise;
pub(crate) use node::{Node, ScanFigures};
pub(crate) use report::{Actual, Operator};
pub(crate) use subplan::Subplan;
pub(crate) use trace::{Purpose, Step, Trace};

use crate::context::StatementContext;
use crate::exec::lower_root;
use crate::optimize::optimize;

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
        let (mut analyze, mut json, mut costs) = (false, false, true);
        let (mut buffers, mut timing, mut summary) = (None, None, None);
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

/// Adds a plan to the statement's record without running it.
pub(crate) fn describe(
    plan: Plan,
    mut vars: Vars,
    context: &Arc<StatementContext>,
    gathers: bool,
) -> Result<()> {
    let plan = optimize(plan, &mut vars, context)?;
    lower_root(plan, vars, context, Some(Purpose::Show), gathers).map(drop)
}

/// The rows of EXPLAIN's result.
pub(crate) fn lines(
    root: &Operator,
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
