//! Reads a table or a cluster through storage's subset reader.
//!
//! Storage applies the part of the filter that it can; only the rest is computed here, and only the
//! columns that the rest or the consumer needs are read.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int64Type;
use foldhash::quality::FixedState;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use seine_functions::is_own_key;
use seine_plan::{Expr, Sample, Scan, ScanColumn, Var, VarId, VarSet};
use seine_tables::segment::Segments;
use seine_tables::subset::{self, Counters, Members, Predicate, Request, Subset};
use seine_types::{Result, Type, Value, bail, err};

use super::hold::few_values;
use super::join::JoinKeys;
use super::lowering::{Lowering, Wanted};
use super::members::named_tables;
use super::operator::Batches;
use super::order::Demand;
use super::predicate::{Translator, tests_column};
use super::project::keep_rows;
use super::stage::{Stage, schema, slices_of};
use crate::explain::{ScanFigures, Step};
use crate::memory::{Exchanges, ScannedColumns};
use crate::spatial::{Narrowing, regions};

type Started = Shared<BoxFuture<'static, Result<Arc<Subset>>>>;

/// A join's keys for one stored column.
struct JoinFilter {
    column: usize,
    keys: JoinKeys,
    /// More keys than this would cost more to test than they save.
    most: usize,
}

/// A scan's filter, by who applies each term.
#[derive(Default)]
struct Split {
    predicates: Vec<Predicate>,
    by_index: Vec<Expr>,
    by_storage: Vec<Expr>,
    rest: Vec<Expr>,
    /// The columns of each region that the rows keep to, and whether they have a spatial index.
    by_region: Vec<(bool, Vec<Expr>)>,
}

impl Lowering {
    pub(super) fn scan(&self, scan: &Scan, filter: Option<&Expr>, wanted: Wanted<'_>) -> Result<Stage> {
        let context = self.context();
        context.transaction.note_read(scan.relation);
        let members = context.snapshot.members(scan.relation)?;
        let use_indexes = context.settings.use_indexes;
        let is_indexed = |column: usize| use_indexes && members.is_indexed(column);
        let translator = Translator { lowering: self, scan };
        let mut split = split(&translator, filter, &is_indexed);
        if use_indexes && context.settings.rewrites {
            let (exact, rest) = (&split.predicates, &split.rest);
            let sources = members.all();
            for (near, terms) in regions(scan, sources, exact, rest, context, &|expr| translator.value(expr))?
            {
                split.by_region.push((sources.iter().any(|source| near.has_index(&source.columns)), terms));
                split.predicates.push(Predicate::Near(near));
            }
        }
        let narrowing = self.narrowing.clone().filter(|narrowing| narrowing.is_for(scan));
        let mut join_keys = Vec::new();
        for keys in &self.join_keys {
            let var = scan
                .columns
                .iter()
                .map(|(var, _)| var)
                .find(|var| var.id == keys.column && is_own_key(&var.ty));
            let Some(column) = var.and_then(|var| translator.keyed(&var.expr())) else { continue };
            let most = self.useful_keys(scan.relation, column, is_indexed(column))?;
            join_keys.extend((most > 0).then(|| JoinFilter { column, keys: keys.clone(), most }));
        }
        let joined: Vec<_> =
            join_keys.iter().map(|join| (join.keys.column, is_indexed(join.column))).collect();

        let mut filtered = VarSet::new();
        split.rest.iter().for_each(|term| term.add_free_vars(&mut filtered));
        let is_read = |id| wanted.columns.is_none_or(|wanted| wanted.contains(id)) || filtered.contains(id);
        let (columns, mut read): (Vec<_>, Vec<_>) = scan
            .columns
            .iter()
            .filter(|(var, _)| is_read(&var.id))
            .map(|(var, at)| (var.clone(), stored(*at)))
            .unzip();
        self.note_widths(scan, &members, &columns, &read);
        let mut layouts: Vec<_> = columns.iter().map(|column| column.ty.layout()).collect();
        if scan.sample.is_some() {
            read.push(subset::Wanted::RowId);
            layouts.push(Type::Int8.layout());
        }
        let schema = schema(layouts);
        let predicate = Predicate::And(split.predicates.clone());
        let (sources, skipped) = match use_indexes && context.settings.rewrites {
            true => members.select(&predicate, named_tables(scan, &split.rest).as_deref())?,
            false => (members.all().to_vec(), Counters::default()),
        };
        let request = Request {
            sources,
            wanted: read,
            schema: schema.clone(),
            predicate,
            use_indexes,
            cancel: context.cancel.clone(),
        };
        let segments = context.engine.store.segments();
        let threads = if wanted.first_rows.is_some() && filter.is_none() { 1 } else { self.threads as u64 };
        let morsel_rows = context.settings.morsel_rows as u64;
        let batch_rows = context.settings.batch_rows;
        let (started, work) = match !join_keys.is_empty() || narrowing.is_some() {
            true => (
                after_join_keys(segments.clone(), request, join_keys, narrowing, skipped),
                self.relation_rows(scan.relation)?,
            ),
            false => {
                let subset = Subset::new(segments, request)?;
                subset.count_skipped(&skipped);
                let work = if threads > 1 { subset.work(threads * morsel_rows)? } else { 0 };
                (std::future::ready(Ok(subset)).boxed().shared(), work)
            }
        };
        self.explain(|step| self.describe_scan(step, scan, &split, &joined, started.clone()));
        self.weigh(|enough| match joined.is_empty().then(|| started.clone().now_or_never()).flatten() {
            _ if wanted.first_rows.is_some() || joined.iter().any(|&(_, indexed)| indexed) => Ok(0),
            Some(subset) => subset?.work(enough),
            None => Ok(work),
        })?;

        let partitions = (work / morsel_rows).clamp(1, threads) as usize;
        let subset = started.clone();
        let mut stage = Stage::custom("Scan", Vec::new(), columns, schema, partitions, move |_, _| {
            Ok(stream::once(started.clone())
                .map_ok(move |subset| in_batches(subset.reader(), batch_rows))
                .try_flatten()
                .boxed())
        });
        if let Some(demand) = Demand::of(&self.demands, scan) {
            let subset =
                subset.now_or_never().ok_or_else(|| err!(INTERNAL_ERROR, "a sorted scan has join keys"))?;
            self.explain(|step| step.note("Stored Order", step.show_order(&demand.shown(scan))));
            stage = demand.meet(scan, subset?, stage)?;
        }
        if let Some(sample) = &scan.sample {
            stage = self.sample(stage, sample)?;
        }
        if split.rest.is_empty() { Ok(stage) } else { self.filter(stage, &Expr::all(split.rest), wanted) }
    }

    /// Tells the statement's exchanges of the columns whose values may be large.
    fn note_widths(&self, scan: &Scan, members: &Arc<Members>, columns: &[Var], read: &[subset::Wanted]) {
        let varying = columns.iter().zip(read).filter_map(|(var, wanted)| match wanted {
            subset::Wanted::Column(position) if !var.ty.layout().is_primitive() => Some(*position),
            _ => None,
        });
        let positions: Vec<_> = varying.collect();
        if !positions.is_empty() {
            let segments = self.context().engine.store.segments().clone();
            let columns = ScannedColumns { members: members.clone(), positions, segments };
            Exchanges::note_scan(self.task(), scan.relation, columns);
        }
    }

    /// Keeps a row by a hash of its id, the stage's last column, so that a seed always picks the same rows.
    fn sample(&self, input: Stage, Sample { percent, seed }: &Sample) -> Result<Stage> {
        let Some(percent) = self.constant(percent)?.as_float() else {
            bail!(INVALID_TABLESAMPLE_ARGUMENT, "TABLESAMPLE parameter cannot be null");
        };
        if !(0.0..=100.0).contains(&percent) {
            bail!(INVALID_TABLESAMPLE_ARGUMENT, "sample percentage must be between 0 and 100");
        }
        let hasher =
            FixedState::with_seed(match seed.as_ref().map(|seed| self.constant(seed)).transpose()? {
                None => rand::random(),
                Some(Value::Float(seed)) => seed.to_bits(),
                Some(_) => {
                    bail!(INVALID_TABLESAMPLE_REPEAT, "TABLESAMPLE REPEATABLE parameter cannot be null")
                }
            });
        let threshold = (percent / 100.0 * 2f64.powi(32)) as u64;
        let (columns, schema) = (input.columns.clone(), Stage::schema_of(&input.columns));
        let output = schema.clone();
        let pick = move |rows: RecordBatch| {
            let (values, ids) = rows.columns().split_at(output.fields().len());
            let ids = ids[0].as_primitive::<Int64Type>().values();
            keep_rows(
                &output,
                values,
                BooleanBuffer::collect_bool(ids.len(), |i| hasher.hash_one(ids[i]) >> 32 < threshold),
            )
        };
        Ok(input.map("Sample", columns, schema, Arc::new(pick)))
    }

    fn describe_scan(
        &self,
        step: &mut Step,
        scan: &Scan,
        split: &Split,
        joined: &[(VarId, bool)],
        started: Started,
    ) {
        let looks_up =
            joined.iter().any(|&(_, indexed)| indexed) || split.by_region.iter().any(|&(indexed, _)| indexed);
        let method = if looks_up || !split.by_index.is_empty() { "Index Scan" } else { "Scan" };
        step.title(format!("{method} on {}", scan.label));
        for (label, terms) in [("Index Cond", &split.by_index), ("Block Cond", &split.by_storage)] {
            if !terms.is_empty() {
                step.note(label, step.show_terms(terms));
            }
        }
        for (indexed, terms) in &split.by_region {
            step.note(if *indexed { "Spatial Index On" } else { "Spatial Bounds On" }, step.show_all(terms));
        }
        let joined = scan.columns.iter().filter(|(var, _)| joined.iter().any(|&(id, _)| id == var.id));
        let joined: Vec<_> = joined.map(|(var, _)| var.expr()).collect();
        if !joined.is_empty() {
            step.note("Join Keys Filter", step.show_all(&joined));
        }
        let Some(relation) = self.context().snapshot.relation(scan.relation).cloned() else { return };
        let joins_by = |id| joined.iter().any(|key| key.as_var() == Some(id));
        let tested = scan.columns.iter().filter_map(|(var, column)| match column {
            ScanColumn::Stored(at)
                if joins_by(var.id) || split.predicates.iter().any(|p| narrows_by(p, *at)) =>
            {
                Some(*at)
            }
            _ => None,
        });
        step.scans(relation, tested.collect(), move || Some(ScanFigures::of(started.peek()?.as_ref().ok()?)));
    }
}

pub(super) fn in_batches(
    blocks: impl Iterator<Item = Result<RecordBatch>> + Send + 'static,
    batch_rows: usize,
) -> Batches {
    stream::iter(blocks)
        .map_ok(move |block| stream::iter(slices_of(block, batch_rows).map(Ok)))
        .try_flatten()
        .boxed()
}

/// Whether an index on a column could find the few rows that pass a predicate.
fn narrows_by(predicate: &Predicate, position: usize) -> bool {
    !matches!(predicate, Predicate::NotIn { .. } | Predicate::IsNotNull { .. })
        && tests_column(predicate, &|column| column == position)
}

pub(crate) fn stored(column: ScanColumn) -> subset::Wanted {
    match column {
        ScanColumn::Stored(position) => subset::Wanted::Column(position),
        ScanColumn::RowId => subset::Wanted::RowId,
        ScanColumn::TableOid => subset::Wanted::Table,
    }
}

fn split(translator: &Translator<'_>, filter: Option<&Expr>, is_indexed: &dyn Fn(usize) -> bool) -> Split {
    let mut split = Split::default();
    let translates = translator.lowering.context().settings.rewrites;
    for term in filter.cloned().into_iter().flat_map(Expr::into_conjuncts) {
        match translates.then(|| translator.exact(&term, true)).flatten() {
            Some(predicate) => {
                let terms = if tests_column(&predicate, is_indexed) {
                    &mut split.by_index
                } else {
                    &mut split.by_storage
                };
                terms.push(term);
                split.predicates.push(predicate);
            }
            None => {
                if let Some(predicate) = translates.then(|| translator.wider(&term)).flatten() {
                    if tests_column(&predicate, is_indexed) {
                        split.by_index.push(term.clone());
                    }
                    split.predicates.push(predicate);
                }
                split.rest.push(term);
            }
        }
    }
    split
}

/// Waits for the joins' small sides, and narrows the request to their keys, or a spatial join's reach.
fn after_join_keys(
    segments: Arc<Segments>,
    mut request: Request,
    joins: Vec<JoinFilter>,
    narrowing: Option<Narrowing>,
    skipped: Counters,
) -> Started {
    let start = async move {
        let mut parts = vec![request.predicate];
        parts.extend(narrowing.and_then(|narrowing| narrowing.near()).map(Predicate::Near));
        for JoinFilter { column, keys, most } in joins {
            let keys = few_values(&*keys.rows.await?, keys.position, most)?;
            parts.extend(keys.map(|keys| Predicate::In { column, keys }));
        }
        request.predicate = Predicate::And(parts);
        Subset::new(&segments, request).inspect(|subset| subset.count_skipped(&skipped))
    };
    start.boxed().shared()
}
