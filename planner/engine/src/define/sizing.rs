//! Loads that size themselves: `CREATE CLUSTER ... AS` reads its query once, and deals the rows out
//! to members as they come.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use seine_binder::BoundStatement;
use seine_optimizer::{Estimator, optimize};
use seine_parser::syntax::{Name, NamedOption};
use seine_plan::Plan;
use seine_tables::catalog::{Relation, RelationKind};
use seine_types::settings::Settings;
use seine_types::{Oid, Result, Type, bail, err};

use super::Editor;
use super::cluster::members;
use super::dealer::{Dealer, Shares};
use super::options::{column_list, count_option};
use super::table::converted;
use crate::context::StatementContext;
use crate::{distribute, execute};

/// The most members that one load makes.
pub(super) const MAX_MEMBERS: u64 = 10_000;
/// The most that it makes beforehand on the strength of an estimate.
const MAX_GUESSED_MEMBERS: u64 = 100;
/// A split is reported as skewed when a member has over this many times its share of the rows.
const SKEW: f64 = 1.5;

#[derive(Clone, Copy, Debug)]
pub(super) enum Size {
    RowsPerMember(u64),
    Members(u64),
    TargetSeconds(u64),
}

#[derive(Debug, Default)]
pub(super) struct Sizing {
    pub(super) size: Option<Size>,
    pub(super) split_by: Vec<Name>,
    pub(super) max_streams: Option<u64>,
}

impl Sizing {
    /// Takes the sizing options, and gives back the others.
    pub(super) fn read(options: &[NamedOption]) -> Result<(Self, Vec<NamedOption>)> {
        let (mut sizing, mut others) = (Self::default(), Vec::new());
        for option in options {
            let count = || count_option(option, i64::MAX as u64);
            let earlier = match option.name.text.as_str() {
                "rows_per_member" => sizing.size.replace(Size::RowsPerMember(count()?)),
                "members" => sizing.size.replace(Size::Members(count_option(option, MAX_MEMBERS)?)),
                "target_seconds" => sizing.size.replace(Size::TargetSeconds(count()?)),
                other => {
                    match other {
                        "split_by" => sizing.split_by = column_list(option)?,
                        "max_streams" => sizing.max_streams = Some(count()?),
                        _ => others.push(option.clone()),
                    }
                    None
                }
            };
            if earlier.is_some() {
                bail!(
                    INVALID_PARAMETER_VALUE,
                    "give only one of rows_per_member, members and target_seconds"
                );
            }
        }
        Ok((sizing, others))
    }

    /// How many of `cores` the load keeps busy, and how it shares out its `known` or `expected` rows.
    fn streams_and_shares(
        &self,
        cores: u64,
        (known, expected): (Option<u64>, u64),
        earlier: Option<(u64, u64)>,
    ) -> (u64, Shares) {
        let mut streams = self.max_streams.map_or(cores, |max| max.min(cores));
        if let (Some(Size::TargetSeconds(seconds)), Some((rows, rate))) = (self.size, earlier) {
            streams = known.unwrap_or(rows).div_ceil(rate.saturating_mul(seconds).max(1)).clamp(1, streams);
        }
        let shares = match (self.size.unwrap_or(Size::Members(1)), known) {
            (Size::RowsPerMember(rows_per_member), None) => Shares::Filled {
                rows_per_member,
                members: (expected / rows_per_member).clamp(1, MAX_GUESSED_MEMBERS),
            },
            (Size::RowsPerMember(size), Some(rows)) => {
                Shares::Even { rows, members: rows.div_ceil(size).max(1) }
            }
            (Size::Members(members), Some(rows)) if rows >= members => Shares::Even { rows, members },
            (Size::Members(members), _) => Shares::Dealt { members },
            (Size::TargetSeconds(_), _) => Shares::Dealt { members: streams },
        };
        (streams, shares)
    }

    /// What later writes to the cluster go by. They could not keep a key in one member.
    pub(super) fn rows_per_member(&self) -> Option<u64> {
        match self.size {
            Some(Size::RowsPerMember(rows)) if self.split_by.is_empty() => Some(rows),
            _ => None,
        }
    }
}

/// The number of rows that a plan gives, if the catalog knows it.
fn known_rows(plan: &Plan, context: &StatementContext) -> Option<u64> {
    match plan {
        Plan::Scan(scan) if scan.sample.is_none() => context.snapshot.rows(scan.relation).ok(),
        Plan::Values { rows, .. } => Some(rows.len() as u64),
        Plan::Project { input, .. } | Plan::Sort { input, .. } => known_rows(input, context),
        Plan::Union { inputs, .. } => inputs.iter().map(|input| known_rows(input, context)).sum(),
        _ => None,
    }
}

impl Editor {
    fn split_key(&self, cluster: &Relation, names: &[Name]) -> Result<Vec<(usize, Type)>> {
        let column = |name| {
            let position = super::column::position(cluster, name)?;
            let ty = &cluster.columns[position].ty;
            if !seine_functions::has_keys(ty) {
                bail!(
                    UNDEFINED_FUNCTION,
                    "could not identify an equality operator for type {}",
                    seine_types::name(ty, &self.context)
                );
            }
            Ok((position, ty.clone()))
        };
        names.iter().map(column).collect()
    }

    /// Fills a cluster that has no members. `earlier` is the size and the rate of its last load.
    pub(super) fn load_cluster(
        &mut self,
        oid: Oid,
        bound: BoundStatement,
        source: &StatementContext,
        sizing: &Sizing,
        earlier: Option<(u64, u64)>,
    ) -> Result<u64> {
        let cluster = self.snapshot().require(oid)?.clone();
        let key = self.split_key(&cluster, &sizing.split_by)?;
        let known = known_rows(&bound.plan, source);
        let source = Arc::new(source.clone());
        let (plan, vars) = converted(bound, cluster.shape().map(|(_, ty)| ty), &source)?;
        // A key stays in the member where it first comes, so one member at a time might get them all.
        let expected = match known {
            None if !key.is_empty() => Estimator::new(&source.query_context).rows(&optimize(
                plan.clone(),
                &mut vars.clone(),
                &source.query_context,
            )?)? as u64,
            _ => 0,
        };
        let (editor, tables) = (Mutex::new(Editor::new(self.context.clone())), Mutex::new(Vec::new()));
        let context = self.context.clone();
        let add_member = || {
            let table = editor.lock().add_member(oid)?;
            tables.lock().push(table);
            context.transaction.appender(table, &context.cancel)
        };
        let cores = source.settings.threads as u64;
        let (mut streams, shares) = sizing.streams_and_shares(cores, (known, expected), earlier);
        let mut dealer = Dealer::new(shares, streams < cores, &add_member);
        let started = Instant::now();

        let mut on_workers = None;
        if let Some(offer) = distribute::offer(&plan, &source)? {
            let (tasks, shares) =
                sizing.streams_and_shares(distribute::streams(offer), (known, expected), earlier);
            dealer.open(0)?;
            let sink = distribute::Sink { member: tables.lock()[0], shares, key: &key, streams: tasks };
            on_workers = distribute::load(plan.clone(), vars.clone(), &source, offer, sink)?;
            if on_workers.is_some() {
                (streams, dealer.shares) = (tasks, shares);
            }
        }
        dealer.open_members()?;
        let dealer = Mutex::new(dealer);
        match on_workers {
            Some((written, loan)) => {
                super::streams::adopt(written, loan, &dealer, &tables, !key.is_empty(), &context)?
            }
            None => {
                let mut settings = Settings::clone(&source.settings);
                settings.threads = streams as usize;
                let source = Arc::new(source.with(|state| state.settings = Arc::new(settings)));
                execute::feed(plan, vars, &source, &|batch| Dealer::deal(&dealer, &batch, &key, &source))?;
            }
        }
        let rows = dealer.into_inner().finish()?;
        self.refresh()?;

        let (total, largest) = (rows.iter().sum::<u64>(), rows.iter().copied().max().unwrap_or(0));
        let share = match shares {
            Shares::Filled { rows_per_member, .. } => rows_per_member,
            _ => total.div_ceil(rows.len() as u64),
        };
        if !key.is_empty() && largest as f64 > share as f64 * SKEW {
            self.context.notice(
                err!(SUCCESSFUL_COMPLETION, "the members of cluster \"{}\" are skewed", cluster.name)
                    .detail(format!("The largest of {} has {largest} of {total} rows.", rows.len()))
                    .hint("Split by a key whose values are more evenly spread, or give the option members."),
            );
        }
        let snapshot = self.snapshot();
        if members(snapshot.require(oid)?).iter().map(|&member| snapshot.contents(member).rows()).sum::<u64>()
            != total
        {
            bail!(INTERNAL_ERROR, "a load of {total} rows stored another number");
        }
        let rate = (total as f64 / (started.elapsed().as_secs_f64() * streams as f64)) as u64;
        self.edit(oid, |cluster| {
            if let RelationKind::Cluster(cluster) = &mut cluster.kind {
                cluster.rows_per_stream_second = Some(rate).filter(|&rate| rate > 0);
            }
        })?;
        Ok(total)
    }
}
