//! WITH queries that are computed once and kept, and recursive ones.

use std::future::ready;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use foldhash::HashSet;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use seine_plan::{CteId, Plan, Var};
use seine_types::memory::{Budget, Reservation, Spool};
use seine_types::{Result, err};

use super::hold::{Held, fuller};
use super::keys::RowKeys;
use super::lowering::{Lowering, Wanted};
use super::operator::Batches;
use super::project::keep_rows;
use super::stage::{BATCH_ROWS, Stage, batch};
use crate::explain::Subplan;

/// What a row that has been seen takes beside its key: its slot, with room to grow, and its allocation.
const SEEN_OVERHEAD_BYTES: usize = 64;

/// A running recursion. A round runs only as far as its rows are asked for, so a LIMIT ends a recursion, or
/// a round, that has no end of its own.
struct Recursion {
    lowering: Lowering,
    id: CteId,
    schema: SchemaRef,
    step: Arc<Plan>,
    subplan: Subplan,
    /// The rest of the current round.
    batches: Batches,
    /// Its rows so far.
    round: Spool,
    /// Without ALL, rows that were given before are dropped.
    keys: Option<Arc<RowKeys>>,
    /// This cannot spill.
    seen: HashSet<Box<[u8]>>,
    seen_memory: Reservation,
    budget: Budget,
}

impl Recursion {
    async fn next_batch(mut self) -> Result<Option<(RecordBatch, Self)>> {
        loop {
            if let Some(rows) = self.batches.try_next().await? {
                let rows = self.unseen(batch(&self.schema, rows.columns().to_vec(), rows.num_rows())?)?;
                self.round.push(rows.clone())?;
                return Ok(Some((rows, self)));
            }
            if self.round.rows() == 0 {
                return Ok(None);
            }
            self.lowering.context().cancel.check()?;
            let last_round = Arc::new(std::mem::replace(&mut self.round, Spool::new(&self.budget)));
            let step =
                self.lowering.with_cte(self.id, held(last_round)).lower_run(&self.step, &self.subplan)?;
            self.batches = open_round(&self.lowering, step)?;
        }
    }

    fn unseen(&mut self, rows: RecordBatch) -> Result<RecordBatch> {
        let Some(keys) = &self.keys else { return Ok(rows) };
        let keys = keys.of(&rows)?;
        let new =
            BooleanBuffer::collect_bool(rows.num_rows(), |row| self.seen.insert(keys.row(row).data().into()));
        let bytes = new.set_indices().map(|row| keys.row(row).data().len() + SEEN_OVERHEAD_BYTES);
        self.seen_memory.grow(bytes.sum())?;
        keep_rows(&self.schema, rows.columns(), new)
    }
}

fn open_round(lowering: &Lowering, round: Stage) -> Result<Batches> {
    Ok(fuller(lowering.open(&round.gather(), 0)?, BATCH_ROWS / 2))
}

fn held(rows: Arc<Spool>) -> Held {
    ready(Ok(rows)).boxed().shared()
}

impl Lowering {
    fn with_cte(&self, id: CteId, rows: Held) -> Self {
        let mut lowering = self.clone();
        lowering.ctes.push((id, rows));
        lowering
    }

    pub(super) fn with(
        &self,
        id: CteId,
        definition: &Plan,
        body: &Plan,
        wanted: Wanted<'_>,
    ) -> Result<Stage> {
        self.explain(|step| step.title(format!("With CTE {}", id.0)));
        let rows = self.hold(self.unpaced().lower(definition)?);
        self.with_cte(id, rows).lower_wanted(body, wanted)
    }

    pub(super) fn cte_scan(&self, id: CteId, columns: &[Var]) -> Result<Stage> {
        self.explain(|step| step.title(format!("CTE Scan on CTE {}", id.0)));
        let found = self.ctes.iter().rev().find(|(cte, _)| *cte == id);
        let rows = found.ok_or_else(|| err!(INTERNAL_ERROR, "the plan lacks CTE {}", id.0))?.1.clone();
        Ok(Stage::of_held(columns.to_vec(), Stage::schema_of(columns), rows))
    }

    pub(super) fn recursive(
        &self,
        id: CteId,
        seed: &Plan,
        step: &Plan,
        all: bool,
        columns: &[Var],
    ) -> Result<Stage> {
        self.explain(|step| step.title(format!("Recursive Union of CTE {}", id.0)));
        let seed = self.lower(seed)?;
        let (schema, budget) = (Stage::schema_of(columns), self.budget(1));
        let subplan =
            self.with_cte(id, held(Arc::new(Spool::new(&budget)))).explain_nested("Each Round", step)?;
        let keys = (!all).then(|| RowKeys::of_columns(self, columns)).transpose()?.map(Arc::new);
        let (lowering, step) = (self.nested(), Arc::new(step.clone()));
        Ok(Stage::custom("Recursive", Vec::new(), columns.to_vec(), schema.clone(), 1, move |_, _| {
            let recursion = Recursion {
                lowering: lowering.clone(),
                id,
                schema: schema.clone(),
                step: step.clone(),
                subplan: subplan.clone(),
                batches: open_round(&lowering, seed.clone())?,
                round: Spool::new(&budget),
                keys: keys.clone(),
                seen: HashSet::default(),
                seen_memory: budget.reserve(),
                budget: budget.clone(),
            };
            Ok(stream::try_unfold(recursion, Recursion::next_batch).boxed())
        }))
    }
}
