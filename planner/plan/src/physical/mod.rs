//! The physical plan: which algorithm runs each step, as plain data.
//!
//! The optimizer makes it, EXPLAIN prints it, workers are sent pieces of it, and the executor runs it. It holds
//! no rows and no state, so a correlated subplan is planned once and run any number of times.

mod join;
mod scan;
mod search;
mod walk;

use std::sync::Arc;

use seine_types::{Oid, Value};
use serde::{Deserialize, Serialize};

pub use join::{CandidateScan, Join, JoinType, Side, SpatialJoin};
pub use scan::{ColumnTest, JoinFilter, ScanCondition, ScanOrder, ScanRegion, ScanThreshold, TableScan};
pub use search::{AsOfJoin, PairSearch, Quantity, SearchArm, SearchBound, SearchKey, SearchRange, SumTerm};

use crate::{
    AggregateCall, CteId, Expr, GroupingSets, Route, SetCall, SetKind, SortKey, SubqueryKind, SystemRows,
    Var, VarId, VarSet, Vars, WindowCall,
};

/// A whole statement's plan.
#[derive(Clone, Debug)]
pub struct PhysicalQuery {
    pub root: Arc<PhysicalPlan>,
    /// The variables' labels, for EXPLAIN.
    pub vars: Vars,
    /// Every [`NodeId`] in the plan is less than this.
    pub node_count: usize,
}

/// Names an operator or a subplan, uniquely within one statement's plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PhysicalPlan {
    pub id: NodeId,
    pub operator: Operator,
    pub inputs: Vec<Arc<PhysicalPlan>>,
    /// Exactly the columns that it gives, in order.
    pub columns: Vec<Var>,
    /// The most threads that it may use. It is 1 where the order of rows shows in side effects.
    pub max_threads: usize,
    /// How many threads are expected to give its rows. The executor goes by the rows that it really meets.
    pub expected_threads: usize,
    /// Set if the order of its streaming input cannot show, so that a single stream may be dealt to all threads. A
    /// row costs it about this many times what a plain one does.
    pub dealt_work_per_row: Option<usize>,
    /// Set where the executor sizes something by it.
    pub estimated_rows: Option<f64>,
    /// The estimate that EXPLAIN shows.
    pub shown_rows: Option<f64>,
}

/// Each has one input, unless it says otherwise.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Operator {
    /// No input.
    TableScan(Box<TableScan>),
    /// No input. Gives the view's columns at these positions.
    SystemScan {
        view: SystemRows,
        positions: Vec<usize>,
    },
    /// No input.
    Values {
        rows: Vec<Vec<Expr>>,
        is_row_by_row: bool,
    },
    /// No input. One row of aggregates that the catalog knew, without a scan.
    CatalogSummary {
        relation: Oid,
        label: String,
        row: Vec<Value>,
    },
    Filter {
        predicate: Expr,
    },
    /// One expression for each column.
    Project {
        exprs: Vec<Expr>,
    },
    /// Runs set-returning functions in lockstep for each row, and adds their columns to those that it keeps.
    ProjectSet {
        calls: Vec<SetCall>,
        has_ordinality: bool,
    },
    /// Controls when rows are computed, for the sake of calls with side effects.
    Pace(Pacing),
    /// Inputs: the build side, then the probe side.
    HashJoin(Join),
    /// Inputs as for a hash join. It has no keys, so every pair is tested unless it has a search.
    NestedLoopJoin(Join),
    /// Inputs as for a hash join, both in the order of the keys and cut into the same ranges.
    MergeJoin(Join),
    /// Inputs as for a hash join.
    AsOfJoin(Box<AsOfJoin>),
    /// A dependent join: runs the subplan for each row of the input, which is the probe side.
    LateralJoin {
        join_type: JoinType,
        subplan: Subplan,
        filter: Option<Expr>,
    },
    /// Inputs: the probes, then the candidates.
    SpatialJoin(Box<SpatialJoin>),
    /// Stands in a correlated subplan for a filter with the term `key = value`. Inputs: the filter as it is, and
    /// its unfiltered input. After `min_runs` runs of the first, the second is read into a hash table by `key`.
    HashLookup {
        key: Expr,
        value: Expr,
        predicate: Expr,
        min_runs: u64,
    },
    /// Gives the keys, the grouping set's number if there are sets, and the calls' results.
    Aggregate(Aggregation),
    /// Gives the input's columns and the calls' results.
    Window(WindowAggregation),
    /// With a limit it is a top-N, which may give more rows than that but need not.
    Sort {
        keys: Vec<SortKey>,
        limit: Option<usize>,
    },
    /// Drops rows that cannot be among the first of their group. It may leave some, and keeps their order.
    GroupTopN(GroupTopN),
    /// Joins the input's threads, each of which gives one range of a sorted result, in order.
    GatherRanges,
    Limit {
        offset: Option<Expr>,
        count: Option<Expr>,
        ties: Vec<Expr>,
    },
    /// Keeps the first row of each run of equal keys.
    Unique {
        keys: Vec<Expr>,
    },
    /// Any number of inputs. If it is lazy, each is started only when the one before has ended.
    Append {
        is_lazy: bool,
    },
    /// INTERSECT or EXCEPT of two inputs.
    HashSetOperation {
        kind: SetKind,
        all: bool,
    },
    /// Inputs: the CTE's definition, which runs when it is first scanned, and the body.
    With(CteId),
    /// No input.
    CteScan(CteId),
    /// Gives the first input's rows, and then those of `step` until it gives none. With a preparation, a second input
    /// is the step as a chain of filters, projections and hash joins whose build sides do not change.
    RecursiveUnion {
        id: CteId,
        step: Subplan,
        all: bool,
        preparation: Option<Preparation>,
    },
    /// The input is a fragment that runs on workers.
    Exchange(RemoteExchange),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pacing {
    /// One thread gives all the rows.
    Serial,
    /// One thread gives batches of one row.
    RowByRow,
    /// Single rows are joined into batches again.
    Rebatch,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aggregation {
    pub keys: Vec<Expr>,
    pub sets: Option<GroupingSets>,
    pub calls: Vec<AggregateCall>,
    /// The rows of each group lie together in one thread's stream, so nothing need be hashed.
    pub is_input_grouped: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WindowAggregation {
    pub partition: Vec<Expr>,
    pub order: Vec<SortKey>,
    pub calls: Vec<WindowCall>,
    /// Each partition lies together and in order in one thread's stream, so nothing need be sorted.
    pub is_input_sorted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupTopN {
    pub partition: Vec<Expr>,
    /// A row may be dropped if `count` others of its group come before it by this key.
    pub key: SortKey,
    pub count: usize,
    /// Those must have different keys, as for `dense_rank`.
    pub counts_ties_once: bool,
}

/// A plan that an expression or an operator runs as often as it needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subplan {
    pub id: NodeId,
    pub plan: Arc<PhysicalPlan>,
    /// The parameter slots: variables that it takes from outside.
    pub outer: VarSet,
    pub reuse: Reuse,
}

/// When the step of a recursive CTE is compiled once, for all later rounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preparation {
    pub after_rounds: u64,
    /// Its hash tables hold for the whole statement, however often the CTE is run.
    pub has_constant_tables: bool,
}

/// For how long a subplan's rows hold, given the same outer values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reuse {
    Statement,
    /// It reads a CTE, whose rows may be others in the next run of the enclosing plan.
    EnclosingRun,
    /// It has side effects, so a correlated one runs for each row.
    Never,
}

/// A subquery in an expression, once it is planned.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SubplanCall {
    pub kind: SubqueryKind,
    pub subplan: Subplan,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RemoteExchange {
    pub tasks: usize,
    pub route: Route,
    /// Outer references of the fragment: where a task's part of the range from 0 to 1 starts and ends.
    pub stripe: Option<[VarId; 2]>,
}

impl RemoteExchange {
    /// The values of the stripe's bounds for one of `count` tasks.
    pub fn stripe_values(&self, index: usize, count: usize) -> impl Iterator<Item = (VarId, Value)> {
        let bounds = [index, index + 1].map(|end| Value::Float(end as f64 / count as f64));
        self.stripe.into_iter().flatten().zip(bounds)
    }
}
