//! Filters, and columns computed from other columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::FilterBuilder;
use arrow::datatypes::{DataType, SchemaRef};
use seine_functions::{is_own_key, key_layout};
use seine_plan::{Expr, Plan, SideEffects, Var, VarSet};
use seine_types::Result;

use super::evaluate::Projection;
use super::lowering::{Lowering, Wanted};
use super::parts::{Computation, Parts};
use super::stage::{Stage, batch, schema};

impl Lowering {
    pub(super) fn project(&self, input: &Plan, columns: &[(Var, Expr)], wanted: Wanted<'_>) -> Result<Stage> {
        let mut used = VarSet::new();
        columns.iter().for_each(|(_, expr)| expr.add_free_vars(&mut used));
        let effects = SideEffects::of_exprs(columns.iter().map(|(_, expr)| expr), self.context());
        let wanted = Wanted { columns: Some(&used), first_rows: wanted.first_rows };
        let stage = self.pace(self.beneath(&effects).lower_wanted(input, wanted)?, &effects);
        Ok(self.end_pacing(self.compute_columns(stage, columns)?, &effects, input))
    }

    fn compute_columns(&self, input: Stage, columns: &[(Var, Expr)]) -> Result<Stage> {
        let vars: Vec<_> = columns.iter().map(|(var, _)| var.clone()).collect();
        let exprs: Vec<_> = columns.iter().map(|(_, expr)| expr).collect();
        if let Some(positions) = exprs.iter().map(|expr| plain_position(&input, expr)).collect() {
            return Ok(input.pick(positions, vars));
        }
        let projection = Projection::compile(self, &exprs, &input.columns)?;
        let parts = Parts::new(&exprs, &input, self.context());
        let schema = Stage::schema_of(&vars);
        Ok(Computation { name: "Project", projection, parts, finish: Ok, schema }.over(input, vars))
    }

    pub(super) fn filter(&self, input: Stage, predicate: &Expr, wanted: Wanted<'_>) -> Result<Stage> {
        self.explain(|step| step.note("Filter", step.show(predicate)));
        let input = self.pace(input, &SideEffects::of_exprs([predicate], self.context()));
        let test = self.compile(predicate, &input.columns)?;
        let columns = wanted.keep(&input.columns);
        let positions = columns.iter().map(|column| input.position(column.id)).collect::<Result<Vec<_>>>()?;
        let schema = Stage::schema_of(&columns);
        let output = schema.clone();
        let keep = move |input: RecordBatch| {
            keep_rows(&output, positions.iter().map(|&i| input.column(i)), test.matches(&input)?)
        };
        Ok(input.map("Filter", columns, schema, Arc::new(keep)))
    }

    /// Makes sure that the stage has each expression's values, and tells their positions.
    pub(crate) fn add_values(&self, input: Stage, exprs: &[&Expr]) -> Result<(Stage, Vec<usize>)> {
        self.add_columns(input, exprs, false)
    }

    /// Like [`Lowering::add_values`], for keys: what DataFusion may sort, hash and compare.
    pub(crate) fn add_keys(&self, input: Stage, exprs: &[&Expr]) -> Result<(Stage, Vec<usize>)> {
        self.add_columns(input, exprs, true)
    }

    fn add_columns(&self, input: Stage, exprs: &[&Expr], as_keys: bool) -> Result<(Stage, Vec<usize>)> {
        let mut layouts: Vec<DataType> = input.layouts();
        let (mut added, mut positions) = (Vec::new(), Vec::new());
        for expr in exprs {
            match plain_position(&input, expr).filter(|_| !as_keys || is_own_key(&expr.ty)) {
                Some(position) => positions.push(position),
                None => {
                    positions.push(layouts.len());
                    layouts.push(if as_keys { key_layout(&expr.ty) } else { expr.ty.layout() });
                    added.push(self.compile(expr, &input.columns)?);
                }
            }
        }
        if added.is_empty() {
            return Ok((input, positions));
        }
        let schema = schema(layouts);
        let output = schema.clone();
        let compute = move |input: RecordBatch| {
            let mut columns = input.columns().to_vec();
            for evaluator in &added {
                columns.push(if as_keys { evaluator.keys(&input)? } else { evaluator.evaluate(&input)? });
            }
            batch(&output, columns, input.num_rows())
        };
        let columns = input.columns.clone();
        Ok((input.map("Compute", columns, schema, Arc::new(compute)), positions))
    }
}

/// Where the stage already has this expression's bits.
pub(super) fn plain_position(stage: &Stage, expr: &Expr) -> Option<usize> {
    let id = expr.unlabelled().as_var()?;
    stage.columns.iter().position(|column| column.id == id)
}

/// A batch of the rows of these columns whose bit is set.
pub(super) fn keep_rows<'a>(
    schema: &SchemaRef,
    columns: impl IntoIterator<Item = &'a ArrayRef>,
    kept: BooleanBuffer,
) -> Result<RecordBatch> {
    let mut filter = FilterBuilder::new(&BooleanArray::new(kept, None));
    if schema.fields().len() > 1 {
        filter = filter.optimize();
    }
    let filter = filter.build();
    let columns = columns.into_iter().map(|column| filter.filter(column)).collect::<Result<_, _>>()?;
    batch(schema, columns, filter.count())
}
