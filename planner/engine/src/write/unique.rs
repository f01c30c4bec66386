//! PRIMARY KEY and UNIQUE.
//!
//! A new row's key must differ from the keys of the stored rows, which are found through the table's indexes, and
//! from those of the statement's other new rows, which are kept in a set. A table with a unique key admits one writer
//! at a time, so there are no concurrent rows to check.
//!
//! Storage knows nothing of expressions. For a key with no plain column, the stored keys are computed
//! once for the statement, from every row.

use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, SchemaRef};
use arrow::row::{RowConverter, SortField};
use foldhash::HashMap;
use parking_lot::Mutex;
use seine_binder::stored::{self, IndexRules};
use seine_plan::evaluate::Evaluator;
use seine_plan::{Expr, ExprKind, VarSet};
use seine_tables::catalog::{Index, IndexKey, KeySource, Relation, Snapshot};
use seine_tables::segment::RowId;
use seine_tables::subset::{Predicate, ScanRequest, Subset, SubsetColumn};
use seine_types::vector::{Batch, record_batch, schema};
use seine_types::{Error, Oid, Result, Type, Value, err, quote_identifier};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::detail::{ColumnVisibility, show_row};
use super::new_keys::NewKeySet;
use crate::context::StatementContext;

/// A fixed-size stand-in for a key. A single integer is its own stand-in. Any other key gets a seeded 128-bit hash,
/// so that a load of long keys needs little memory. Even among 2^32 keys the odds of a collision are 2^-64, and a
/// collision would cause a false duplicate, never a missed one.
pub(super) type KeyHash = u128;

type StoredKeys = HashMap<KeyHash, RowId>;

/// A column or an expression of a key.
struct KeyPart {
    source: KeySource,
    ty: Type,
    value: Evaluator,
}

pub(super) struct UniqueKey {
    pub(super) index: Oid,
    pub(super) name: String,
    table: Arc<Relation>,
    /// The positions of the table's columns that the key reads.
    pub(super) positions: Vec<usize>,
    /// The positions of the columns that are key parts themselves, and not inside an expression.
    plain: Vec<usize>,
    parts: Vec<KeyPart>,
    /// The WHERE of a partial index.
    covers: Option<Evaluator>,
    /// The columns at `positions`.
    schema: SchemaRef,
    all_stored: OnceLock<Result<Arc<StoredKeys>>>,
    nulls_distinct: bool,
    /// The snapshot whose rows new keys are tested against.
    pub(super) stored: Snapshot,
    new_keys: Mutex<NewKeySet>,
    seed: u64,
    visibility: ColumnVisibility,
    context: Arc<StatementContext>,
}

impl UniqueKey {
    /// A table's keys, against what is committed now and what this transaction has written.
    pub(super) fn all(
        table: &Relation,
        visibility: &ColumnVisibility,
        context: &Arc<StatementContext>,
    ) -> Result<Vec<Self>> {
        let mut unique = context.snapshot.indexes(table).filter(|(_, index)| index.unique).peekable();
        if unique.peek().is_none() {
            return Ok(Vec::new());
        }
        let latest = context.transaction.latest()?;
        unique
            .map(|(relation, index)| Self::new(relation, index, latest.clone(), visibility, context))
            .collect()
    }

    pub(super) fn new(
        relation: &Relation,
        index: &Index,
        stored: Snapshot,
        visibility: &ColumnVisibility,
        context: &Arc<StatementContext>,
    ) -> Result<Self> {
        let table = context.snapshot.require(index.table)?.clone();
        let (columns, IndexRules { keys, predicate }) = stored::index_rules(&table, index, context)?;
        let mut used: VarSet = keys.iter().chain(&predicate).flat_map(Expr::free_vars).collect();
        if used.is_empty() {
            // A constant key, which allows one row, still needs a column to count the rows by.
            used.insert(
                columns
                    .first()
                    .ok_or_else(|| {
                        err!(FEATURE_NOT_SUPPORTED, "a table with no columns cannot have a unique index")
                    })?
                    .id,
            );
        }
        let (positions, columns): (Vec<_>, Vec<_>) =
            columns.into_iter().enumerate().filter(|(_, var)| used.contains(&var.id)).unzip();
        let part = |(key, declared): (Expr, &IndexKey)| {
            // An expression may fail for a row that the index leaves out.
            let ty = key.ty.clone();
            let value = match &predicate {
                Some(test) => Expr {
                    ty: ty.clone(),
                    kind: ExprKind::Case {
                        arms: vec![(test.clone(), key)],
                        otherwise: Box::new(Expr::null(ty.clone())),
                    },
                },
                None => key,
            };
            Ok(KeyPart {
                source: declared.source.clone(),
                ty,
                value: Evaluator::new(&value, &columns, &context.query_context)?,
            })
        };

        Ok(Self {
            index: relation.oid,
            name: relation.name.clone(),
            plain: index.columns().filter_map(|id| table.position_of_id(id)).collect(),
            parts: keys.into_iter().zip(&index.keys).map(part).collect::<Result<_>>()?,
            covers: predicate
                .as_ref()
                .map(|test| Evaluator::new(test, &columns, &context.query_context))
                .transpose()?,
            schema: schema(columns.iter().map(|column| column.ty.layout())),
            all_stored: OnceLock::new(),
            positions,
            table,
            nulls_distinct: index.nulls_distinct,
            stored,
            new_keys: Mutex::new(NewKeySet::new(context.memory.budget(1))),
            seed: rand::random(),
            visibility: visibility.clone(),
            context: context.clone(),
        })
    }

    fn batch(&self, columns: &[ArrayRef]) -> Result<RecordBatch> {
        record_batch(&self.schema, columns.to_vec(), columns[0].len())
    }

    /// The key's columns among whole rows.
    pub(super) fn columns_of(&self, rows: &RecordBatch) -> Vec<ArrayRef> {
        self.positions.iter().map(|&position| rows.column(position).clone()).collect()
    }

    /// `None` for a key with a NULL, which equals no other, and for a row that a partial index leaves out.
    pub(super) fn fingerprints(&self, columns: &[ArrayRef]) -> Result<Vec<Option<KeyHash>>> {
        let batch = self.batch(columns)?;
        let keys = self
            .parts
            .iter()
            .map(|part| part.value.keys(&Batch::from(&batch)))
            .collect::<Result<Vec<_>>>()?;
        if let ([only], true) = (&keys[..], self.nulls_distinct)
            && only.data_type().is_signed_integer()
        {
            let integers = cast(only, &DataType::Int64)?;
            return Ok(integers
                .as_primitive::<Int64Type>()
                .iter()
                .map(|key| key.map(|key| key as u128))
                .collect());
        }
        let fields = keys.iter().map(|keys| SortField::new(keys.data_type().clone())).collect();
        let rows = RowConverter::new(fields)?.convert_columns(&keys)?;
        let counted = match &self.covers {
            _ if self.nulls_distinct => {
                keys.iter().fold(None, |nulls, keys| NullBuffer::union(nulls.as_ref(), keys.nulls()))
            }
            Some(test) => Some(test.matches(&Batch::from(&batch))?.into()),
            None => None,
        };
        let counts = |row| counted.as_ref().is_none_or(|counted| counted.is_valid(row));
        let fingerprint = |row| counts(row).then(|| xxh3_128_with_seed(rows.row(row).as_ref(), self.seed));
        Ok((0..rows.num_rows()).map(fingerprint).collect())
    }

    /// The stored rows that have any of these keys, and perhaps some others.
    pub(super) fn find_stored(&self, columns: &[ArrayRef]) -> Result<Arc<StoredKeys>> {
        if self.stored.contents(self.table.oid).rows() == 0 {
            return Ok(Arc::default());
        }
        let mut terms = Vec::new();
        for (&column, values) in self.positions.iter().zip(columns) {
            let ty = &self.table.columns[column].ty;
            if self.plain.contains(&column) && ty.key_type().is_some() {
                let among = Predicate::In { column, keys: Value::all(&ty.keys(values)?)? };
                let with_nulls = !self.nulls_distinct && values.null_count() > 0;
                terms.push(if with_nulls {
                    Predicate::Or(vec![among, Predicate::IsNull { column }])
                } else {
                    among
                });
            }
        }
        if terms.is_empty() {
            return self.all_stored.get_or_init(|| self.read_stored(Predicate::TRUE)).clone();
        }
        self.read_stored(Predicate::And(terms))
    }

    fn read_stored(&self, predicate: Predicate) -> Result<Arc<StoredKeys>> {
        let mut found = StoredKeys::default();
        for batch in subset(&self.table, &self.positions, predicate, &self.stored, &self.context)?.reader() {
            let batch = batch?;
            let (keys, ids) = batch.columns().split_at(self.positions.len());
            let rows = self.fingerprints(keys)?.into_iter().zip(ids[0].as_primitive::<Int64Type>().values());
            found.extend(rows.filter_map(|(key, &id)| Some((key?, RowId(id)))));
        }
        Ok(Arc::new(found))
    }

    pub(super) fn is_claimed(&self, key: KeyHash) -> Result<bool> {
        self.new_keys.lock().contains(key)
    }

    /// Whether the key was still free among the statement's rows.
    pub(super) fn claim(&self, key: KeyHash) -> Result<bool> {
        self.new_keys.lock().insert(key)
    }

    /// Claims keys in order, up to the first row whose key is taken, which it gives.
    pub(super) fn claim_all(&self, columns: &[ArrayRef]) -> Result<Option<usize>> {
        let keys = self.fingerprints(columns)?;
        let stored = self.find_stored(columns)?;
        let mut new_keys = self.new_keys.lock();
        for (row, key) in keys.into_iter().enumerate().filter_map(|(row, key)| Some((row, key?))) {
            if stored.contains_key(&key) || !new_keys.insert(key)? {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    pub(super) fn violation(&self, columns: &[ArrayRef], row: usize) -> Error {
        let error =
            err!(UNIQUE_VIOLATION, "duplicate key value violates unique constraint \"{}\"", self.name);
        match self.show(columns, row) {
            Ok(Some(key)) => error.detail(format!("Key {key} already exists.")),
            Ok(None) => error,
            Err(other) => other,
        }
    }

    /// `(a, b)=(1, 2)`, if the user may read the whole key. An expression takes SELECT on the table.
    pub(super) fn show(&self, columns: &[ArrayRef], row: usize) -> Result<Option<String>> {
        let may_read_parts = self.plain.len() == self.parts.len()
            && self.plain.iter().all(|&position| self.visibility.may_read_column(position, &self.context));
        if !may_read_parts && !self.visibility.may_read_table(&self.context) {
            return Ok(None);
        }
        let name = |part: &KeyPart| match &part.source {
            KeySource::Column(id) => {
                Ok(quote_identifier(self.table.column(*id).map_or("", |column| &column.name)).into_owned())
            }
            KeySource::Expression(sql) => stored::print_expression(sql, &self.context),
        };
        let names = self.parts.iter().map(name).collect::<Result<Vec<_>>>()?;
        let only = self.batch(columns)?.slice(row, 1);
        let values = self
            .parts
            .iter()
            .map(|part| part.value.evaluate(&Batch::from(&only)))
            .collect::<Result<Vec<_>>>()?;
        let values = show_row(self.parts.iter().map(|part| &part.ty).zip(&values), 0, &self.context)?;
        Ok(Some(format!("({})=({values})", names.join(", "))))
    }
}

/// Reads some of a table's columns and then the row id. The snapshot must outlive the reading.
pub(super) fn subset(
    table: &Relation,
    positions: &[usize],
    predicate: Predicate,
    snapshot: &Snapshot,
    context: &StatementContext,
) -> Result<Arc<Subset>> {
    let layouts = positions.iter().map(|&position| table.columns[position].ty.layout());
    let request = ScanRequest {
        sources: snapshot.sources(table.oid)?,
        wanted: positions.iter().copied().map(SubsetColumn::Column).chain([SubsetColumn::RowId]).collect(),
        schema: schema(layouts.chain([DataType::Int64])),
        predicate,
        use_indexes: context.settings.use_indexes,
        cancel: context.cancel.clone(),
    };
    Subset::new(context.transaction.store().segments(), request)
}
