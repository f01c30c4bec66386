//! The join graph: the inputs of a tree of inner joins, and the conditions that connect them.
//!
//! Equalities are kept as *equivalence classes*. Given `a = b` and `b = c`, the inputs of `a` and `c` can be joined
//! directly, and each class gives a join one key however often the query repeats it.

use std::collections::BTreeMap;

use foldhash::HashMap;
use seine_plan::{Comparison, Expr, ExprKind, JoinKind, Plan, VarId};
use seine_types::Result;

use crate::estimate::{Estimator, KeyDomain, key_selectivity};

pub(super) struct JoinGraph {
    /// A join takes the place of the earlier of its two nodes.
    pub(super) nodes: BTreeMap<usize, Node>,
    /// The node that each input is in by now.
    node_of: Vec<usize>,
    pub(super) conditions: Vec<Condition>,
    /// The inputs of each equality that went into a class.
    equalities: Vec<[usize; 2]>,
}

/// An input, or a join of several.
pub(super) struct Node {
    pub(super) plan: Plan,
    pub(super) rows: f64,
    /// By class.
    pub(super) keys: BTreeMap<usize, Key>,
}

pub(super) struct Key {
    /// The node's members of a class. Only an input can have several, which are not yet known to be equal.
    exprs: Vec<Expr>,
    pub(super) domain: KeyDomain,
}

/// A term that is in no class.
pub(super) struct Condition {
    expr: Expr,
    inputs: Vec<usize>,
    pub(super) selectivity: f64,
    /// A hash join can use it.
    pub(super) is_key: bool,
}

/// What connects two nodes.
#[derive(Clone, Copy)]
pub(super) struct Edge {
    /// Of the conditions alone.
    pub(super) selectivity: f64,
    pub(super) has_key: bool,
}

/// The members of the equivalence classes, in a union-find forest.
#[derive(Default)]
struct Classes {
    /// Each with its input.
    members: Vec<(Expr, usize)>,
    by_input: HashMap<usize, Vec<usize>>,
    parents: Vec<usize>,
}

impl Classes {
    fn class_of(&self, mut member: usize) -> usize {
        while self.parents[member] != member {
            member = self.parents[member];
        }
        member
    }

    fn add(&mut self, expr: &Expr, input: usize) -> usize {
        let own = self.by_input.entry(input).or_default();
        if let Some(&known) = own.iter().find(|&&member| self.members[member].0 == *expr) {
            return self.class_of(known);
        }
        let member = self.members.len();
        own.push(member);
        self.members.push((expr.clone(), input));
        self.parents.push(member);
        member
    }
}

impl JoinGraph {
    pub(super) fn new(inputs: Vec<Plan>, terms: Vec<Expr>, estimator: &mut Estimator) -> Result<Self> {
        let mut input_of = HashMap::<VarId, usize>::default();
        let mut nodes = BTreeMap::new();
        for (input, plan) in inputs.into_iter().enumerate() {
            input_of.extend(plan.columns().iter().map(|var| (var.id, input)));
            nodes.insert(input, Node { rows: estimator.rows(&plan)?, plan, keys: BTreeMap::new() });
        }
        let inputs_of = |expr: &Expr| {
            let mut inputs =
                Vec::from_iter(expr.free_vars().iter().filter_map(|id| input_of.get(id).copied()));
            inputs.sort_unstable();
            inputs.dedup();
            inputs
        };
        let mut classes = Classes::default();
        let mut conditions = Vec::new();
        let mut equalities = Vec::new();
        for expr in terms {
            let mut keys = None;
            if let ExprKind::Compare(comparison @ (Comparison::Equal | Comparison::NotDistinct), a, b) =
                &expr.kind
                && let (&[first], &[second]) = (&inputs_of(a)[..], &inputs_of(b)[..])
                && first != second
            {
                // A key that may fail is computed only where the query has it compared.
                if *comparison == Comparison::Equal && !expr.may_fail() && !expr.has_subquery() {
                    let roots = [classes.add(a, first), classes.add(b, second)];
                    classes.parents[roots[0].max(roots[1])] = roots[0].min(roots[1]);
                    equalities.push([first, second]);
                    continue;
                }
                let domain = estimator.key_domain(a, nodes[&first].rows)?;
                keys = Some([domain, estimator.key_domain(b, nodes[&second].rows)?]);
            }
            let selectivity = match keys {
                Some(keys) => key_selectivity([keys]),
                None => estimator.selectivity(&expr)?,
            };
            conditions.push(Condition {
                inputs: inputs_of(&expr),
                expr,
                selectivity,
                is_key: keys.is_some(),
            });
        }
        for (member, (expr, input)) in classes.members.iter().enumerate() {
            let Some(node) = nodes.get_mut(input) else { continue };
            let domain = estimator.key_domain(expr, node.rows)?;
            let key = node.keys.entry(classes.class_of(member)).or_insert(Key { exprs: Vec::new(), domain });
            key.exprs.push(expr.clone());
        }
        Ok(Self { node_of: Vec::from_iter(0..nodes.len()), nodes, conditions, equalities })
    }

    pub(super) fn nodes_of(&self, condition: &Condition) -> impl Iterator<Item = usize> + Clone {
        condition.inputs.iter().map(|&input| self.node_of[input])
    }

    /// The pairs of nodes that a term of the query connects, each in ascending order.
    pub(super) fn edges(&self) -> BTreeMap<[usize; 2], Edge> {
        let mut edges = BTreeMap::new();
        for inputs in &self.equalities {
            let [a, b] = inputs.map(|input| self.node_of[input]);
            if a != b {
                edges.insert([a.min(b), a.max(b)], Edge { selectivity: 1.0, has_key: true });
            }
        }
        for condition in &self.conditions {
            let mut nodes = self.nodes_of(condition);
            if let Some((first, last)) = nodes.clone().min().zip(nodes.clone().max())
                && first != last
                && nodes.all(|node| node == first || node == last)
            {
                let edge = edges.entry([first, last]).or_insert(Edge { selectivity: 1.0, has_key: false });
                edge.selectivity *= condition.selectivity;
                edge.has_key |= condition.is_key;
            }
        }
        edges
    }

    /// The rows of two nodes' join, if only their classes were compared.
    pub(super) fn rows_by_keys(&self, pair: [usize; 2]) -> f64 {
        let mut nodes = pair.map(|node| &self.nodes[&node]);
        nodes.sort_by_key(|node| node.keys.len());
        let [fewer, more] = nodes;
        let shared =
            fewer.keys.iter().filter_map(|(class, key)| Some([key.domain, more.keys.get(class)?.domain]));
        fewer.rows * more.rows * key_selectivity(shared)
    }

    /// Joins two nodes on all that connects them, and tells where the join is. The one that was written first
    /// stays on the left.
    pub(super) fn join(&mut self, pair: [usize; 2], rows: f64) -> usize {
        let first = pair[0].min(pair[1]);
        let second = pair[0].max(pair[1]);
        let (Some(mut left), Some(right)) = (self.nodes.remove(&first), self.nodes.remove(&second)) else {
            unreachable!("both are nodes of the graph");
        };
        self.node_of.iter_mut().filter(|node| **node == second).for_each(|node| *node = first);
        let mut on = Vec::new();
        for (class, right_key) in right.keys {
            let key = match left.keys.remove(&class) {
                Some(left_key) => equate(left_key, right_key, &mut on),
                None => right_key,
            };
            left.keys.insert(class, key);
        }
        let is_ready =
            |condition: &mut Condition| condition.inputs.iter().all(|&input| self.node_of[input] == first);
        on.extend(self.conditions.extract_if(.., is_ready).map(|condition| condition.expr));
        let plan = left.plan.join(JoinKind::Inner, right.plan, Expr::all(on));
        self.nodes.insert(first, Node { plan, rows, keys: left.keys });
        first
    }
}

/// Adds the terms that make all the members of two keys equal, and gives one to stand for them.
fn equate(left: Key, right: Key, on: &mut Vec<Expr>) -> Key {
    let equal = |left: &Expr, right: &Expr| Expr::compare(Comparison::Equal, left.clone(), right.clone());
    on.extend(left.exprs.iter().map(|expr| equal(expr, &right.exprs[0])));
    on.extend(right.exprs[1..].iter().map(|expr| equal(&left.exprs[0], expr)));
    let domain = left.domain.intersect(right.domain);
    // The keys of a later join then filter the scan of the larger table.
    let mut exprs = if left.domain.table_rows >= right.domain.table_rows { left.exprs } else { right.exprs };
    exprs.truncate(1);
    Key { exprs, domain }
}
