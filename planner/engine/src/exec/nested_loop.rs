//! The joins that test every pair: those without an equality, and lateral ones.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat_batches, take_arrays};
use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use seine_plan::{Expr, JoinKind, Plan, SideEffects, Var};
use seine_types::memory::{BATCH_BYTES, Spool, batch_bytes};
use seine_types::{Error, Result};
use tokio::task::block_in_place;

use super::evaluate::{Apply, Evaluator};
use super::hold::fuller;
use super::lowering::Lowering;
use super::operator::Batches;
use super::project::keep_rows;
use super::stage::{BATCH_ROWS, Stage, batch, rows_per_copy, with_rows};

/// What every partition of one join shares. A *pair* is a left row's columns, then a right row's.
struct Joiner {
    kind: JoinKind,
    on: Evaluator,
    /// The left columns that the test or the output uses. A pair has only these.
    left_positions: Vec<usize>,
    left: SchemaRef,
    right: SchemaRef,
    pairs: SchemaRef,
    /// The output, as positions in a pair.
    positions: Vec<usize>,
    output: SchemaRef,
}

impl Joiner {
    fn output(&self, pairs: &[ArrayRef], kept: BooleanBuffer) -> Result<RecordBatch> {
        keep_rows(&self.output, self.positions.iter().map(|&position| &pairs[position]), kept)
    }
}

fn nulls(schema: &SchemaRef, rows: usize) -> Vec<ArrayRef> {
    schema.fields().iter().map(|field| new_null_array(field.data_type(), rows)).collect()
}

#[derive(Clone)]
enum Right {
    /// The same rows for every left row. A full join marks those that have matched.
    Held(Arc<Spool>, Option<Arc<Mutex<Vec<bool>>>>),
    Lateral(Arc<Apply>),
}

/// The join of one left batch, a bounded number of pairs at a time.
struct Pairing {
    joiner: Arc<Joiner>,
    /// With every column, for a lateral plan to read.
    input: RecordBatch,
    left: RecordBatch,
    right: Right,
    /// The held piece that the left rows are going past, with the number of right rows before it.
    piece: Option<(RecordBatch, usize)>,
    pieces_read: usize,
    /// How many pairs a batch may have, given the left rows and the piece.
    max_pairs: usize,
    /// The lateral rows that the next left row has yet to be paired with.
    answer: Option<RecordBatch>,
    /// The next pair to test.
    next: (usize, usize),
    /// Empty once the last batch is given.
    matched: Vec<bool>,
}

impl Pairing {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        if let Right::Held(right, _) = &self.right
            && (self.piece.is_none() || self.next.0 == self.left.num_rows())
        {
            if self.pieces_read == right.pieces() {
                return self.last_batch();
            }
            let piece = right.piece(self.pieces_read)?;
            self.max_pairs = rows_per_copy([&self.left, &piece.0]);
            (self.piece, self.next) = (Some(piece), (0, 0));
            self.pieces_read += 1;
        }
        if self.next.0 == self.left.num_rows() {
            return self.last_batch();
        }
        let (piece, before) = self.piece.clone().unzip();
        let (left_rows, right_rows, right) = match (piece, self.right.clone()) {
            (Some(piece), _) => self.held_pairs(&piece)?,
            (None, Right::Lateral(apply)) => block_in_place(|| self.lateral_pairs(&apply))?,
            (None, Right::Held(..)) => return self.last_batch(),
        };
        let joiner = &self.joiner;
        let left = take_arrays(self.left.columns(), &UInt32Array::from(left_rows.clone()), None)?;
        let pairs = batch(&joiner.pairs, [left, right].concat(), left_rows.len())?;
        let passed = joiner.on.matches(&pairs)?;
        if joiner.kind != JoinKind::Inner {
            passed.set_indices().for_each(|pair| self.matched[left_rows[pair] as usize] = true);
        }
        if let Right::Held(_, Some(matched)) = &self.right {
            let matched = &mut matched.lock()[before.unwrap_or(0)..];
            passed.set_indices().for_each(|pair| matched[right_rows[pair] as usize] = true);
        }
        Ok(Some(match joiner.kind {
            JoinKind::Semi | JoinKind::Anti => RecordBatch::new_empty(joiner.output.clone()),
            _ => joiner.output(pairs.columns(), passed)?,
        }))
    }

    fn held_pairs(&mut self, right: &RecordBatch) -> Result<(Vec<u32>, Vec<u32>, Vec<ArrayRef>)> {
        let one_match_is_enough = matches!(self.joiner.kind, JoinKind::Semi | JoinKind::Anti);
        let (mut left_rows, mut right_rows) = (Vec::new(), Vec::new());
        while left_rows.len() < self.max_pairs && self.next.0 < self.left.num_rows() {
            let (row, start) = self.next;
            let mut end = right.num_rows();
            if !(one_match_is_enough && self.matched[row]) {
                end = end.min(start + self.max_pairs - left_rows.len());
                right_rows.extend(start as u32..end as u32);
                left_rows.resize(right_rows.len(), row as u32);
            }
            self.next = if end == right.num_rows() { (row + 1, 0) } else { (row, end) };
        }
        let columns = take_arrays(right.columns(), &UInt32Array::from(right_rows.clone()), None)?;
        Ok((left_rows, right_rows, columns))
    }

    fn lateral_pairs(&mut self, apply: &Apply) -> Result<(Vec<u32>, Vec<u32>, Vec<ArrayRef>)> {
        let (mut left_rows, mut answers) = (Vec::new(), Vec::new());
        let mut bytes = 0;
        while left_rows.len() < self.max_pairs && bytes < BATCH_BYTES && self.next.0 < self.left.num_rows() {
            let (row, start) = self.next;
            let mut answer = match self.answer.take() {
                Some(answer) => answer,
                None => apply.rows_for(self.input.columns(), row)?,
            };
            let room = self.max_pairs - left_rows.len();
            self.next = (row + 1, 0);
            if answer.num_rows() > room {
                self.answer = Some(answer.slice(room, answer.num_rows() - room));
                self.next = (row, start + room);
                answer = answer.slice(0, room);
            }
            bytes += batch_bytes(&answer);
            left_rows.resize(left_rows.len() + answer.num_rows(), row as u32);
            answers.push(answer);
        }
        Ok((left_rows, Vec::new(), concat_batches(&self.joiner.right, &answers)?.columns().to_vec()))
    }

    /// The left rows that are given by themselves, now that all their pairs are tested.
    fn last_batch(&mut self) -> Result<Option<RecordBatch>> {
        let (joiner, matched) = (&self.joiner, std::mem::take(&mut self.matched));
        if matched.is_empty() || joiner.kind == JoinKind::Inner {
            return Ok(None);
        }
        let kept = matched.iter().map(|&matched| matched == (joiner.kind == JoinKind::Semi)).collect();
        joiner.output(&[self.left.columns(), &nulls(&joiner.right, matched.len())].concat(), kept).map(Some)
    }
}

fn pair_up(joiner: Arc<Joiner>, left: Batches, right: Right) -> Batches {
    let pairings = with_rows(left).map(move |input| {
        let input = input?;
        let left = input.project(&joiner.left_positions)?;
        let matched = vec![false; left.num_rows()];
        let mut pairing = Pairing {
            joiner: joiner.clone(),
            max_pairs: rows_per_copy([&left]),
            answer: None,
            input,
            left,
            right: right.clone(),
            piece: None,
            pieces_read: 0,
            next: (0, 0),
            matched,
        };
        Result::<_>::Ok(stream::iter(std::iter::from_fn(move || pairing.next_batch().transpose())))
    });
    pairings.try_flatten().boxed()
}

impl Lowering {
    fn joiner(
        &self,
        kind: JoinKind,
        left: &[Var],
        right: &[Var],
        on: &Expr,
        output: &[Var],
    ) -> Result<Arc<Joiner>> {
        self.explain(|step| {
            if *on != Expr::boolean(true) {
                step.note("Join Filter", step.show(on));
            }
        });
        let mut used = on.free_vars();
        used.extend(output.iter().map(|column| column.id));
        let left_positions: Vec<_> = (0..left.len()).filter(|&at| used.contains(&left[at].id)).collect();
        let left: Vec<_> = left_positions.iter().map(|&at| left[at].clone()).collect();
        let pair = [&left[..], right].concat();
        let positions =
            output.iter().filter_map(|wanted| pair.iter().position(|column| column.id == wanted.id));
        Ok(Arc::new(Joiner {
            kind,
            on: self.compile(on, &pair)?,
            left_positions,
            left: Stage::schema_of(&left),
            right: Stage::schema_of(right),
            pairs: Stage::schema_of(&pair),
            positions: positions.collect(),
            output: Stage::schema_of(output),
        }))
    }

    pub(super) fn nested_loop(
        &self,
        kind: JoinKind,
        left: &Plan,
        right: &Plan,
        on: &Expr,
        columns: Vec<Var>,
    ) -> Result<Stage> {
        self.explain(|step| step.title(format!("Nested Loop {}Join", kind.word())));
        let (left_rows, right_rows) = (self.estimate(left)?, self.estimate(right)?);
        let swap = kind == JoinKind::Inner && right_rows > left_rows.max(BATCH_ROWS as f64);
        let (left, right) = if swap { (right, left) } else { (left, right) };
        let (left, right) = (self.lower(left)?, self.lower(right)?);
        let joiner = self.joiner(kind, &left.columns, &right.columns, on, &columns)?;
        let left = if kind == JoinKind::Full { left.gather() } else { left };
        let (partitions, right) = (left.partitions(), self.hold(right));
        Ok(Stage::custom(
            "NestedLoop",
            vec![left],
            columns,
            joiner.output.clone(),
            partitions,
            move |partition, inputs| {
                let (joiner, right) = (joiner.clone(), right.clone());
                let joined = async move {
                    let right = right.await?;
                    let marks =
                        (kind == JoinKind::Full).then(|| Arc::new(Mutex::new(vec![false; right.rows()])));
                    // Each left batch reads all of a spilled right side again.
                    let min_rows = if right.in_memory().is_some() { 1 } else { BATCH_ROWS / 2 };
                    let left = fuller(inputs.open(0, partition)?, min_rows);
                    let pairs = pair_up(joiner.clone(), left, Right::Held(right.clone(), marks.clone()));
                    let pieces = right.pieces();
                    let marked = marks.into_iter().flat_map(move |marks| std::iter::repeat_n(marks, pieces));
                    let unmatched = stream::iter(marked.enumerate()).map(move |(number, marks)| {
                        let (piece, before) = right.piece(number)?;
                        let kept =
                            marks.lock()[before..][..piece.num_rows()].iter().map(|marked| !marked).collect();
                        joiner
                            .output(&[&nulls(&joiner.left, piece.num_rows()), piece.columns()].concat(), kept)
                    });
                    Ok::<_, Error>(pairs.chain(unmatched))
                };
                Ok(stream::once(joined).try_flatten().boxed())
            },
        ))
    }

    pub(super) fn lateral_join(
        &self,
        kind: JoinKind,
        left: &Plan,
        right: &Plan,
        on: &Expr,
        columns: Vec<Var>,
    ) -> Result<Stage> {
        self.explain(|step| step.title(format!("Apply {}Join", kind.word())));
        let effects = SideEffects::of_plan(right, self.context());
        let left = self.pace(self.beneath(&effects).lower(left)?, &effects);
        let subplan = self.explain_nested("Each Row", right)?;
        let joiner = self.joiner(kind, &left.columns, &right.columns(), on, &columns)?;
        let right =
            Right::Lateral(Arc::new(Apply::new(self, right.clone(), subplan, |id| left.position(id).ok())));
        let partitions = left.partitions();
        Ok(Stage::custom(
            "Apply",
            vec![left],
            columns,
            joiner.output.clone(),
            partitions,
            move |partition, inputs| Ok(pair_up(joiner.clone(), inputs.open(0, partition)?, right.clone())),
        ))
    }
}
