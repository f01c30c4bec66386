//! Subqueries in expressions, and the general *apply* that runs any correlated plan.
//!
//! A plan runs once for each distinct set of outer values, or for each row if it is volatile. It
//! runs only when a row needs it, so a subquery in a CASE arm that no row takes raises no error.

use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use foldhash::HashMap;
use parking_lot::Mutex;
use seine_functions::Operand;
use seine_plan::{Comparison, Expr, ExprKind, Plan, SideEffects, Subquery, SubqueryKind, VarId};
use seine_types::memory::{Budget, Reservation, Tally, batch_bytes};
use seine_types::{Result, Type, Value, bail};
use tokio::task::block_in_place;

use super::key_set::KeySet;
use super::{Chunk, Compiler, Node, boolean};
use crate::exec::lowering::Lowering;
use crate::exec::operator::block_on;
use crate::explain::Subplan;

/// Remembered answers are all forgotten once they take this much memory, or more is refused.
const MAX_REMEMBERED_BYTES: usize = 64 << 20;
/// What an answer takes beside its columns, roughly.
const ANSWER_OVERHEAD_BYTES: usize = 256;

/// What a member of a [`KeySet`] takes beside its bytes, roughly.
const MEMBER_OVERHEAD_BYTES: usize = 32;

type Answer = Arc<OnceLock<Result<(RecordBatch, Reservation)>>>;

struct Remembered {
    answers: HashMap<Vec<Value>, RecordBatch>,
    tally: Tally,
    memory: Reservation,
}

/// The answers of uncorrelated subqueries. One inside a correlated plan is lowered many times, and
/// still runs only once.
#[derive(Default)]
pub(crate) struct SharedAnswers(Mutex<Vec<(Arc<Plan>, Answer)>>);

pub(crate) struct Apply {
    plan: Arc<Plan>,
    lowering: Lowering,
    subplan: Subplan,
    /// The outer references that the input's rows fill, and their columns there.
    slots: Vec<(VarId, usize)>,
    volatile: bool,
    only: Answer,
    remembered: Mutex<Remembered>,
    budget: Budget,
}

impl Apply {
    pub(crate) fn new(
        lowering: &Lowering,
        plan: Plan,
        subplan: Subplan,
        position: impl Fn(VarId) -> Option<usize>,
    ) -> Self {
        let (outer, plan) = (plan.free_vars(), Arc::new(plan));
        let slots = outer.iter().filter_map(|&id| Some((id, position(id)?))).collect();
        let mut only = Answer::default();
        if outer.is_empty() && !lowering.outer.is_empty() && !plan.reads_cte() {
            let mut shared = lowering.statement.answers.0.lock();
            match shared.iter().find(|(other, _)| *other == plan) {
                Some((_, answer)) => only = answer.clone(),
                None => shared.push((plan.clone(), only.clone())),
            }
        }
        let volatile = plan.is_volatile() || !SideEffects::of_plan(&plan, lowering.context()).is_empty();
        let budget = lowering.budget(1);
        let remembered =
            Remembered { answers: HashMap::default(), tally: Tally::default(), memory: budget.reserve() };
        Self {
            plan,
            lowering: lowering.nested(),
            subplan,
            slots,
            volatile,
            only,
            remembered: Mutex::new(remembered),
            budget,
        }
    }

    /// The rows of a plan that has no slots.
    fn only(&self) -> Result<RecordBatch> {
        let run = || self.run(&[]).and_then(|rows| Ok((rows.clone(), self.reserved(batch_bytes(&rows))?)));
        let answer = self.only.get().unwrap_or_else(|| block_in_place(|| self.only.get_or_init(run)));
        answer.as_ref().map(|(rows, _)| rows.clone()).map_err(Clone::clone)
    }

    fn reserved(&self, bytes: usize) -> Result<Reservation> {
        let mut memory = self.budget.reserve();
        memory.grow(bytes).map(|()| memory)
    }

    /// The plan's rows for one input row. This blocks, so call it within `block_in_place`.
    pub(crate) fn rows_for(&self, columns: &[ArrayRef], row: usize) -> Result<RecordBatch> {
        if self.slots.is_empty() {
            return self.only();
        }
        let values = self.slots.iter().map(|&(_, position)| Value::at(&columns[position], row));
        let values = values.collect::<Result<Vec<_>>>()?;
        if self.volatile {
            return self.run(&values);
        }
        if let Some(rows) = self.remembered.lock().answers.get(&values) {
            return Ok(rows.clone());
        }
        let rows = self.run(&values)?;
        let Remembered { answers, tally, memory } = &mut *self.remembered.lock();
        let (rows, bytes) = tally.add(&rows)?;
        let text_bytes =
            values.iter().filter_map(|value| value.as_text().map(str::as_bytes).or(value.as_bytes()));
        let bytes = ANSWER_OVERHEAD_BYTES + bytes + text_bytes.map(<[u8]>::len).sum::<usize>();
        if memory.bytes() + bytes > MAX_REMEMBERED_BYTES || !memory.try_grow_at_once(bytes) {
            (*answers, *tally) = Default::default();
            memory.overdraw_to(bytes);
        }
        answers.insert(values, rows.clone());
        Ok(rows)
    }

    fn run(&self, values: &[Value]) -> Result<RecordBatch> {
        self.lowering.context().cancel.check()?;
        let mut lowering = self.lowering.clone();
        lowering.outer.extend(self.slots.iter().map(|&(id, _)| id).zip(values.iter().cloned()));
        let stage = lowering.lower_run(&self.plan, &self.subplan)?;
        block_on(self.lowering.runtime(), self.lowering.collect(stage))
    }
}

fn limited(plan: &Plan, rows: i64) -> Plan {
    let count = Some(Expr::constant(rows, Type::Int8));
    Plan::Limit { input: Box::new(plan.clone()), offset: None, count, ties: Vec::new() }
}

fn scalar(rows: &RecordBatch) -> Result<Value> {
    match rows.num_rows() {
        0 => Ok(Value::Null),
        1 => Value::at(rows.column(0), 0),
        _ => bail!(CARDINALITY_VIOLATION, "more than one row returned by a subquery used as an expression"),
    }
}

impl Compiler<'_> {
    fn apply(&self, plan: Plan, subplan: Subplan) -> Apply {
        Apply::new(self.lowering, plan, subplan, |id| self.position(id))
    }

    pub(super) fn subquery(&mut self, Subquery { kind, plan }: &Subquery, ty: &Type) -> Result<Node> {
        let subplan = self.lowering.explain_nested("SubPlan", plan)?;
        let (plan, answer): (_, fn(&RecordBatch) -> Result<Value>) = match kind {
            SubqueryKind::Scalar => (limited(plan, 2), scalar),
            SubqueryKind::Exists => (limited(plan, 1), |rows| Ok((rows.num_rows() > 0).into())),
            SubqueryKind::Array => (plan.clone(), |rows| Ok(Value::all(rows.column(0))?.into())),
            SubqueryKind::Any(test) => return self.any_row(plan, subplan, test),
        };
        let (apply, layout) = (self.apply(plan, subplan), ty.layout());
        let is_narrow = layout.is_primitive() || *ty == Type::Bool;
        self.has_wide_answers |= !is_narrow && !apply.slots.is_empty();
        Ok(Box::new(move |chunk| {
            if apply.slots.is_empty() {
                return Ok(Operand::constant(answer(&apply.only()?)?.to_array(&layout)?));
            }
            let answer = |row| answer(&apply.rows_for(chunk.columns, row)?);
            let answers = block_in_place(|| (0..chunk.rows).map(answer).collect::<Result<Vec<_>>>())?;
            Ok(Operand::column(Value::array(&layout, &answers)?))
        }))
    }

    fn any_row(&mut self, plan: &Plan, subplan: Subplan, test: &Expr) -> Result<Node> {
        let (apply, inner) = (self.apply(plan.clone(), subplan), plan.columns());
        if let ExprKind::Compare(Comparison::Equal, value, member) = &test.kind
            && apply.slots.is_empty()
            && !member.is_volatile()
            && member.free_vars().is_subset(&plan.column_ids())
            && value.free_vars().is_disjoint(&plan.column_ids())
        {
            let (value, member) = (self.key(value)?, self.lowering.compile(member, &inner)?);
            let members = OnceLock::new();
            return Ok(Box::new(move |chunk| {
                let rows = apply.only()?;
                let make = || -> Result<_> {
                    let memory =
                        apply.reserved(batch_bytes(&rows) + rows.num_rows() * MEMBER_OVERHEAD_BYTES)?;
                    Ok((KeySet::new(&member.keys(&rows)?)?, memory))
                };
                let members = members.get().unwrap_or_else(|| block_in_place(|| members.get_or_init(make)));
                let (value, (members, _)) = (value(chunk)?, members.as_ref().map_err(Clone::clone)?);
                Ok(boolean(members.contains(&value.array)?, value.constant))
            }));
        }
        let test = self.with_locals(&inner, |compiler| compiler.branch(test))?;
        Ok(Box::new(move |chunk| {
            let any = |row: usize| {
                chunk.context.cancel.check()?;
                let inner = apply.rows_for(chunk.columns, row)?;
                let rows = inner.num_rows();
                if rows == 0 {
                    return Ok(Some(false));
                }
                let mut columns = test.columns_at(chunk, &vec![row as u32; rows])?;
                columns.extend_from_slice(inner.columns());
                let results = (test.node)(Chunk { columns: &columns, rows, context: chunk.context })?.array;
                let found = results.as_boolean().true_count() > 0;
                Ok((found || results.null_count() == 0).then_some(found))
            };
            Ok(boolean(block_in_place(|| (0..chunk.rows).map(any).collect::<Result<BooleanArray>>())?, false))
        }))
    }
}
