//! The sizing options of `CREATE CLUSTER ... AS`, and the catalog's part of its load. `write::cluster` writes the rows.

use std::sync::Arc;

use parking_lot::Mutex;
use seine_binder::BoundStatement;
use seine_parser::syntax::{Name, NamedOption};
use seine_tables::catalog::{Relation, RelationKind};
use seine_types::{Oid, Result, Type, bail, err};

use super::CatalogEditor;
use super::cluster::members;
use super::options::{column_list, count_option};
use super::table::converted;
use crate::context::StatementContext;
use crate::write::cluster::{
    ClusterLoad, ClusterSize, LoadSummary, MAX_MEMBERS, PreviousLoad, SizingOptions, SplitPolicy, known_rows,
};

/// A split is reported as skewed when a member has over this many times its share of the rows.
const SKEW: f64 = 1.5;

/// Takes the sizing options, and gives back the others.
pub(super) fn read_sizing(options: &[NamedOption]) -> Result<(SizingOptions, Vec<NamedOption>)> {
    let mut sizing = SizingOptions::default();
    let mut others = Vec::new();
    for option in options {
        let count = || count_option(option, i64::MAX as u64);
        let earlier = match option.name.text.as_str() {
            "rows_per_member" => sizing.size.replace(ClusterSize::RowsPerMember(count()?)),
            "members" => sizing.size.replace(ClusterSize::Members(count_option(option, MAX_MEMBERS)?)),
            "target_seconds" => sizing.size.replace(ClusterSize::TargetSeconds(count()?)),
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
            bail!(INVALID_PARAMETER_VALUE, "give only one of rows_per_member, members and target_seconds");
        }
    }
    Ok((sizing, others))
}

impl CatalogEditor {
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

    /// Fills a cluster that has no members.
    pub(super) fn load_cluster(
        &mut self,
        oid: Oid,
        bound: BoundStatement,
        source: &StatementContext,
        sizing: &SizingOptions,
        previous: Option<PreviousLoad>,
    ) -> Result<u64> {
        let cluster = self.snapshot().require(oid)?.clone();
        let key = self.split_key(&cluster, &sizing.split_by)?;
        let known = known_rows(&bound.plan, source);
        let source = Arc::new(source.clone());
        let (plan, vars) = converted(bound, cluster.shape().map(|(_, ty)| ty), &source)?;
        let editor = Mutex::new(CatalogEditor::new(self.context.clone()));
        let load = ClusterLoad {
            sizing,
            key: &key,
            known_rows: known,
            previous,
            add_member: &|| editor.lock().add_member(oid),
            target: &self.context,
        };
        let LoadSummary { member_rows: rows, policy, streams, started } = load.run(plan, vars, &source)?;
        self.refresh()?;

        let total = rows.iter().sum::<u64>();
        let largest = rows.iter().copied().max().unwrap_or(0);
        let share = match policy {
            SplitPolicy::FillInTurn { rows_per_member, .. } => rows_per_member,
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
