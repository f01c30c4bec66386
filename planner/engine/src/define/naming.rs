//! Generated names for indexes, constraints, sequences and cluster members.

use seine_tables::catalog::{Namespace, Relation};
use seine_types::{Oid, Result};

use super::CatalogEditor;

/// The longest identifier.
pub(super) const MAX_NAME_BYTES: usize = 63;

/// Builds `table_detail_suffix`. If that is too long, the longer of the first two parts is truncated.
fn join(table: &str, detail: &str, suffix: &str) -> String {
    let room = MAX_NAME_BYTES - suffix.len() - 1 - usize::from(!detail.is_empty());
    let detail_bytes = detail.len().min(room.saturating_sub(table.len()).max(room / 2));
    let table = &table[..table.floor_char_boundary(room - detail_bytes)];
    match &detail[..detail.floor_char_boundary(detail_bytes)] {
        "" => format!("{table}_{suffix}"),
        detail => format!("{table}_{detail}_{suffix}"),
    }
}

/// The name that `join` gives, then the same with 1, 2 and so on after it.
fn candidate(table: &str, columns: &[&str], suffix: &str, attempt: u32) -> String {
    let suffix = if attempt == 0 { suffix.to_owned() } else { format!("{suffix}{attempt}") };
    join(table, &columns.join("_"), &suffix)
}

impl CatalogEditor {
    /// Reserves a name for a relation that belongs to `table`. It is free among its constraints too.
    pub(super) fn derived_name(
        &mut self,
        table: &Relation,
        columns: &[&str],
        suffix: &str,
    ) -> Result<String> {
        let mut attempt = 0;
        loop {
            let name = candidate(&table.name, columns, suffix, attempt);
            if table.constraints.iter().all(|constraint| constraint.name != name)
                && self.reserve(Namespace::Relations(table.schema), &name)?.is_none()
            {
                return Ok(name);
            }
            attempt += 1;
        }
    }

    /// Reserves a name for a cluster's next member: the cluster's, with the first free number from `first`.
    pub(super) fn member_name(&mut self, cluster: &Relation, first: usize) -> Result<String> {
        let mut number = first;
        loop {
            let name = join(&cluster.name, "", &number.to_string());
            if self.reserve(Namespace::Relations(cluster.schema), &name)?.is_none() {
                return Ok(name);
            }
            number += 1;
        }
    }

    /// A name that no constraint in the table's schema has.
    pub(super) fn constraint_name(&self, table: &Relation, columns: &[&str], suffix: &str) -> String {
        let snapshot = self.snapshot();
        let has = |oid: Oid, name: &str| {
            snapshot
                .relation(oid)
                .is_some_and(|table| table.constraints.iter().any(|other| other.name == name))
        };
        let names = (0..).map(|attempt| candidate(&table.name, columns, suffix, attempt));
        let mut free =
            names.filter(|name| !snapshot.list(Namespace::Relations(table.schema)).any(|oid| has(oid, name)));
        free.next().unwrap_or_default()
    }
}
