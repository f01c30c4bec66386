//! Searches a join graph for its cheapest tree.
//!
//! A few nodes are ordered exactly, by dynamic programming over their subsets (DPsub), bushy trees included. A
//! larger graph is first shrunk by greedy operator ordering (Fegaras, 1998), which joins the connected pair that
//! gives the fewest rows. Neither makes a cross product unless the graph has no tree without one.

use std::collections::BTreeMap;

use seine_plan::Plan;
use seine_types::{Cancel, Result};

use super::graph::JoinGraph;
use crate::estimate::{KeyDomain, key_selectivity};

/// The exact search takes 3 to this power steps.
const MAX_EXACT_NODES: usize = 10;

/// What a row costs in each role, where giving one costs 1.
const BUILD_COST: f64 = 3.0;
const PROBE_COST: f64 = 0.5;
const PAIR_COST: f64 = 0.5;

/// Keeps the products of many tables finite.
const MAX_ROWS: f64 = 1e100;

pub(super) fn cheapest_tree(mut graph: JoinGraph, cancel: &Cancel) -> Result<Plan> {
    while graph.nodes.len() > MAX_EXACT_NODES {
        cancel.check()?;
        join_best_pair(&mut graph);
    }
    let mut search = ExactSearch::new(&graph);
    let all = search.best.len() - 1;
    search.fill(false);
    if search.best[all].is_none() {
        search.fill(true);
    }
    search.join(all, &mut graph);
    Ok(graph.nodes.pop_first().map_or_else(Plan::unit, |(_, node)| node.plan))
}

fn join_best_pair(graph: &mut JoinGraph) {
    let candidates = graph.edges().into_iter().map(|(pair, edge)| {
        // A join without a key may test every pair, so it comes after those with one.
        (!edge.has_key, graph.rows_by_keys(pair) * edge.selectivity, pair)
    });
    let best = candidates.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    let (_, rows, pair) = best.unwrap_or_else(|| {
        let mut nodes = Vec::from_iter(graph.nodes.keys().copied());
        nodes.sort_by(|a, b| graph.nodes[a].rows.total_cmp(&graph.nodes[b].rows));
        (true, graph.rows_by_keys([nodes[0], nodes[1]]), [nodes[0], nodes[1]])
    });
    graph.join(pair, rows.clamp(1.0, MAX_ROWS));
}

/// A set of nodes, with a bit for each.
type NodeSet = usize;

/// The cheapest known join of a set of nodes.
struct Subtree {
    rows: f64,
    cost: f64,
    /// The nodes of one of its two inputs; none if it is a single node.
    split: NodeSet,
    /// By class.
    keys: Vec<Option<KeyDomain>>,
}

struct ExactSearch {
    /// The graph's node for each bit.
    nodes: Vec<usize>,
    /// The nodes and the selectivity of each condition.
    conditions: Vec<(NodeSet, f64)>,
    /// By set: the nodes with which it has a key in common.
    neighbours: Vec<NodeSet>,
    /// By set.
    best: Vec<Option<Subtree>>,
}

impl ExactSearch {
    fn new(graph: &JoinGraph) -> Self {
        let nodes = Vec::from_iter(graph.nodes.keys().copied());
        let bit = |node: usize| 1 << nodes.partition_point(|&other| other < node);
        let mut classes = BTreeMap::<usize, NodeSet>::new();
        for (&number, node) in &graph.nodes {
            node.keys.keys().for_each(|&class| *classes.entry(class).or_default() |= bit(number));
        }
        classes.retain(|_, set| set.count_ones() > 1);
        let mut cliques = Vec::from_iter(classes.values().copied());
        let mut conditions = Vec::new();
        for condition in &graph.conditions {
            let set = graph.nodes_of(condition).fold(0, |set, node| set | bit(node));
            conditions.push((set, condition.selectivity));
            cliques.extend(condition.is_key.then_some(set));
        }
        let sets = 0..1_usize << nodes.len();
        let neighbours_of = |set| cliques.iter().filter(|&clique| clique & set != 0).fold(0, |a, b| a | b);
        let neighbours = sets.clone().map(neighbours_of).collect();
        let mut best = Vec::from_iter(sets.map(|_| None));
        for (&number, node) in &graph.nodes {
            let keys = classes.keys().map(|class| node.keys.get(class).map(|key| key.domain)).collect();
            best[bit(number)] = Some(Subtree { rows: node.rows, cost: 0.0, split: 0, keys });
        }
        Self { nodes, conditions, neighbours, best }
    }

    /// The selectivities of the conditions that need both sets, and no other node.
    fn conditions_between(&self, left: NodeSet, right: NodeSet) -> impl Iterator<Item = f64> {
        let connects = move |set: NodeSet| set & left != 0 && set & right != 0 && set & !(left | right) == 0;
        self.conditions.iter().filter(move |(set, _)| connects(*set)).map(|(_, selectivity)| *selectivity)
    }

    fn fill(&mut self, allows_cross_products: bool) {
        for set in (1..self.best.len()).filter(|set| !set.is_power_of_two()) {
            let mut best: Option<Subtree> = None;
            // Each split is met once, as the part that lacks the first node.
            let rest = set & (set - 1);
            let parts = std::iter::successors(Some(rest), |part| Some((part - 1) & rest).filter(|&p| p != 0));
            for part in parts {
                let other = set ^ part;
                let (Some(left), Some(right)) = (&self.best[other], &self.best[part]) else { continue };
                let has_key = self.neighbours[other] & part != 0;
                if !has_key && !allows_cross_products && self.conditions_between(other, part).next().is_none()
                {
                    continue;
                }
                let best = best.get_or_insert_with(|| {
                    joined(left, right, self.conditions_between(other, part).product())
                });
                let work = match has_key {
                    true => BUILD_COST * left.rows.min(right.rows) + PROBE_COST * left.rows.max(right.rows),
                    false => BUILD_COST * left.rows.min(right.rows) + PAIR_COST * left.rows * right.rows,
                };
                let cost = left.cost + right.cost + work + best.rows;
                if best.split == 0 || cost < best.cost {
                    best.cost = cost;
                    best.split = part;
                }
            }
            self.best[set] = best;
        }
    }

    /// Makes the best join of a set in the graph, and gives its node.
    fn join(&self, set: NodeSet, graph: &mut JoinGraph) -> usize {
        match &self.best[set] {
            Some(Subtree { rows, split: split @ 1.., .. }) => {
                let pair = [self.join(set ^ split, graph), self.join(*split, graph)];
                graph.join(pair, *rows)
            }
            _ => self.nodes[set.trailing_zeros() as usize],
        }
    }
}

/// The size and the keys of a join, which are the same however its nodes are split.
fn joined(left: &Subtree, right: &Subtree, selectivity: f64) -> Subtree {
    let pairs = left.keys.iter().zip(&right.keys);
    let shared = pairs.clone().filter_map(|(&left, &right)| Some([left?, right?]));
    let rows = (left.rows * right.rows * key_selectivity(shared) * selectivity).clamp(1.0, MAX_ROWS);
    let keys = pairs.map(|(&left, &right)| left.zip(right).map(|(a, b)| a.intersect(b)).or(left).or(right));
    Subtree { rows, cost: 0.0, split: 0, keys: keys.collect() }
}
