//! Sequences, both named and those behind serial and identity columns.

use std::ops::RangeInclusive;

use seine_binder::resolve_type;
use seine_parser::syntax::{Name, ObjectKind, QualifiedName, SequenceOptions};
use seine_tables::catalog::{ColumnDefault, Object, Relation, RelationKind, Sequence, SequencePosition};
use seine_tables::segment::ColumnId;
use seine_tables::transaction::LockMode;
use seine_types::{Oid, Result, Type, bail, err};

use super::editor::{ReservedName, require_kind};
use super::{CatalogEditor, column};

fn range_of(ty: &Type) -> Option<RangeInclusive<i64>> {
    match ty {
        Type::Int2 => Some(i16::MIN.into()..=i16::MAX.into()),
        Type::Int4 => Some(i32::MIN.into()..=i32::MAX.into()),
        Type::Int8 => Some(i64::MIN..=i64::MAX),
        _ => None,
    }
}

fn require_within(sequence: &Sequence, value: i64, word: &str) -> Result<()> {
    if value < sequence.min {
        bail!(
            INVALID_PARAMETER_VALUE,
            "{word} value ({value}) cannot be less than MINVALUE ({})",
            sequence.min
        );
    }
    if value > sequence.max {
        bail!(
            INVALID_PARAMETER_VALUE,
            "{word} value ({value}) cannot be greater than MAXVALUE ({})",
            sequence.max
        );
    }
    Ok(())
}

impl CatalogEditor {
    /// A sequence's settings after `options`. `column` is the type of the column that it serves.
    fn configure(
        &self,
        old: Option<&Sequence>,
        options: &SequenceOptions,
        column: Option<&Type>,
    ) -> Result<Sequence> {
        let SequenceOptions { ty, increment, min, max, start, restart, cache, cycle, owned_by: _, name: _ } =
            options;
        let written = ty.as_ref().map(|ty| resolve_type(ty, &self.context)).transpose()?;
        let ty = column.or(written.as_ref()).or(old.map(|old| &old.ty)).cloned().unwrap_or(Type::Int8);
        let range = range_of(&ty).ok_or_else(|| {
            let subject = if column.is_some() { "identity column" } else { "sequence" };
            err!(INVALID_PARAMETER_VALUE, "{subject} type must be smallint, integer, or bigint")
        })?;
        let increment = increment.or(old.map(|old| old.increment)).unwrap_or(1);
        if increment == 0 {
            bail!(INVALID_PARAMETER_VALUE, "INCREMENT must not be zero");
        }
        // A limit that was the old type's minimum or maximum becomes the new type's.
        let old_range = old.and_then(|old| range_of(&old.ty));
        let kept_min = old
            .zip(old_range.as_ref())
            .map(|(old, r)| if old.min == *r.start() { *range.start() } else { old.min });
        let kept_max = old
            .zip(old_range.as_ref())
            .map(|(old, r)| if old.max == *r.end() { *range.end() } else { old.max });
        let min = min.unwrap_or(kept_min).unwrap_or(if increment > 0 { 1 } else { *range.start() });
        let max = max.unwrap_or(kept_max).unwrap_or(if increment > 0 { *range.end() } else { -1 });
        for (word, limit) in [("MAXVALUE", max), ("MINVALUE", min)] {
            if !range.contains(&limit) {
                let ty = seine_types::name(&ty, &self.context);
                bail!(
                    INVALID_PARAMETER_VALUE,
                    "{word} ({limit}) is out of range for sequence data type {ty}"
                );
            }
        }
        if min >= max {
            bail!(INVALID_PARAMETER_VALUE, "MINVALUE ({min}) must be less than MAXVALUE ({max})");
        }
        let cache = cache.or(old.map(|old| old.cache)).unwrap_or(1);
        if cache <= 0 {
            bail!(INVALID_PARAMETER_VALUE, "CACHE ({cache}) must be greater than zero");
        }
        let start = start.or(old.map(|old| old.start)).unwrap_or(if increment > 0 { min } else { max });
        let (counter, initial) = match old {
            Some(old) if restart.is_none() => (old.counter, old.initial),
            _ => (
                self.new_oid()?,
                SequencePosition { value: restart.flatten().unwrap_or(start), called: false },
            ),
        };
        let cycle = cycle.or(old.map(|old| old.cycle)).unwrap_or(false);
        let owned_by = old.and_then(|old| old.owned_by);
        let sequence = Sequence { ty, start, increment, min, max, cache, cycle, owned_by, counter, initial };
        require_within(&sequence, start, "START")?;
        if let Some(Some(value)) = restart {
            require_within(&sequence, *value, "RESTART")?;
        }
        Ok(sequence)
    }

    pub(super) fn create_sequence(
        &mut self,
        name: &QualifiedName,
        temporary: bool,
        if_not_exists: bool,
        options: &SequenceOptions,
    ) -> Result<()> {
        let schema = self.creation_schema(name, temporary)?;
        let Some(reserved_name) = self.reserved_name(schema, &name.name.text, if_not_exists)? else {
            return Ok(());
        };
        let relation =
            self.new_relation(reserved_name, RelationKind::Sequence(self.configure(None, options, None)?))?;
        let oid = relation.oid;
        self.put(relation)?;
        options.owned_by.iter().try_for_each(|column| self.set_owning_column(oid, column.as_ref()))
    }

    pub(super) fn alter_sequence(
        &mut self,
        name: &QualifiedName,
        if_exists: bool,
        options: &SequenceOptions,
    ) -> Result<()> {
        let Some(relation) = self.lock_relation(name, if_exists)? else { return Ok(()) };
        require_kind(&Object::Relation(relation.clone()), ObjectKind::Sequence)?;
        self.change_sequence(relation.oid, options, None)?;
        options.owned_by.iter().try_for_each(|column| self.set_owning_column(relation.oid, column.as_ref()))
    }

    pub(super) fn change_sequence(
        &mut self,
        oid: Oid,
        options: &SequenceOptions,
        column: Option<&Type>,
    ) -> Result<()> {
        self.lock([oid], LockMode::Exclusive)?;
        let mut relation = self.copy(oid)?;
        let sequence = self.configure(relation.as_sequence(), options, column)?;
        if options.restart.is_none() {
            // The durable position was logged ahead using the old increment, which may no longer be far enough.
            let position = self.context.transaction.restate_sequence(&relation)?;
            require_within(&sequence, position.value, "RESTART")?;
        }
        relation.kind = RelationKind::Sequence(sequence);
        self.put(relation)
    }

    fn set_owning_column(&mut self, oid: Oid, owner: Option<&(QualifiedName, Name)>) -> Result<()> {
        let mut relation = self.copy(oid)?;
        let holder = relation.holder().and_then(|table| self.snapshot().relation(table));
        let mut fills = holder.iter().flat_map(|table| &table.columns).map(|column| &column.fill);
        if fills.any(|fill| matches!(fill, ColumnDefault::Identity { sequence, .. } if *sequence == oid)) {
            bail!(FEATURE_NOT_SUPPORTED, "cannot change ownership of identity sequence");
        }
        let owned_by = owner.map(|(table, name)| {
            let table = self.context.find_relation(table)?.ok_or_else(|| self.no_relation(table))?;
            if table.access.owner != relation.access.owner || table.schema != relation.schema {
                bail!(
                    OBJECT_NOT_IN_PREREQUISITE_STATE,
                    "a sequence must have the owner and the schema of its table"
                );
            }
            Ok((table.oid, table.columns[column::position(&table, name)?].id))
        });
        if let RelationKind::Sequence(sequence) = &mut relation.kind {
            sequence.owned_by = owned_by.transpose()?;
        }
        self.put(relation)
    }

    /// Makes the sequence of a serial or identity column.
    pub(super) fn owned_sequence(
        &mut self,
        table: Oid,
        id: ColumnId,
        options: &SequenceOptions,
    ) -> Result<Oid> {
        let ty = self.snapshot().require(table)?.column(id).map(|column| column.ty.clone());
        let sequence = self.configure(None, options, ty.as_ref())?;
        self.put_owned(table, id, options.name.as_ref(), sequence)
    }

    /// Makes a sequence with another's settings, at its start.
    pub(super) fn copy_sequence(&mut self, model: Oid, table: Oid, id: ColumnId) -> Result<Oid> {
        let sequence = self.configure(self.snapshot().require(model)?.as_sequence(), &restart(), None)?;
        self.put_owned(table, id, None, sequence)
    }

    fn put_owned(
        &mut self,
        table: Oid,
        id: ColumnId,
        name: Option<&QualifiedName>,
        sequence: Sequence,
    ) -> Result<Oid> {
        let table = self.snapshot().require(table)?.clone();
        let name = match name {
            Some(name) => name.name.text.clone(),
            None => {
                self.derived_name(&table, &[table.column(id).map_or("", |column| &column.name)], "seq")?
            }
        };
        let kind = RelationKind::Sequence(Sequence { owned_by: Some((table.oid, id)), ..sequence });
        let mut relation = self.new_relation(ReservedName { schema: self.schema_of(&table)?, name }, kind)?;
        relation.access.give_to(table.access.owner);
        let oid = relation.oid;
        self.put(relation).map(|()| oid)
    }

    /// A table's indexes and owned sequences, which follow its schema and its owner.
    pub(super) fn owned_relations(&self, table: Oid) -> impl Iterator<Item = &Relation> {
        self.snapshot().relations().filter(move |relation| relation.holder() == Some(table)).map(|r| &**r)
    }

    pub(super) fn restart_sequences_of(&mut self, table: Oid) -> Result<()> {
        let sequences = self.owned_relations(table).filter(|relation| relation.as_sequence().is_some());
        for oid in sequences.map(|sequence| sequence.oid).collect::<Vec<_>>() {
            self.require_owner(&Object::Relation(self.snapshot().require(oid)?.clone()))?;
            self.change_sequence(oid, &restart(), None)?;
        }
        Ok(())
    }
}

fn restart() -> SequenceOptions {
    SequenceOptions { restart: Some(None), ..SequenceOptions::default() }
}
