//! Routes the rows of a cluster load to its members, on the server or in a worker's task.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::row::{RowConverter, SortField};
use foldhash::HashMap;
use foldhash::fast::FixedState;
use parking_lot::Mutex;
use seine_tables::transaction::Appender;
use seine_types::{Result, Type, bail, err};
use serde::{Deserialize, Serialize};

use super::MAX_MEMBERS;
use crate::context::StatementContext;

/// The most keys whose member is remembered. Further keys are assigned by their hash.
const MAX_REMEMBERED_KEYS: usize = 1 << 20;

/// How rows are split among members.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum SplitPolicy {
    /// The row count is known: each member gets one contiguous run, and the runs differ in length by at most one.
    Even { rows: u64, members: u64 },
    /// Every member gets a part of each batch.
    RoundRobin { members: u64 },
    /// A member is added whenever all are full. Only a load by key starts with more than one.
    FillInTurn { rows_per_member: u64, members: u64 },
}

impl SplitPolicy {
    /// How many members there are from the start.
    pub(crate) fn members(self) -> u64 {
        match self {
            Self::Even { members, .. } | Self::RoundRobin { members } | Self::FillInTurn { members, .. } => {
                members
            }
        }
    }

    /// The member for row number `row`, and how many of the `left` rows from there on go to the same member.
    fn run(self, row: u64, left: u64, turn: u64) -> (u64, u64) {
        let (member, length) = match self {
            Self::Even { rows, members } => {
                let member = (u128::from(row) * u128::from(members) / u128::from(rows.max(1))) as u64;
                (member, (u128::from(member + 1) * u128::from(rows)).div_ceil(members.into()) as u64 - row)
            }
            Self::RoundRobin { members } => (turn % members, left.div_ceil(members - turn % members)),
            Self::FillInTurn { rows_per_member, .. } => {
                (row / rows_per_member, rows_per_member - row % rows_per_member)
            }
        };
        (member, length.clamp(1, left))
    }
}

/// Assigns rows to members, and holds the members' appenders.
pub(crate) struct RowRouter<'a> {
    /// Makes the next member.
    add_member: &'a (dyn Fn() -> Result<Appender> + Sync),
    pub(super) policy: SplitPolicy,
    /// Appenders work only on their callers' threads, so that the load uses no more cores than it has streams.
    pub(super) confined: bool,
    /// An appender is gone once its member is full.
    appenders: Vec<Option<Arc<Appender>>>,
    pub(super) rows: Vec<u64>,
    /// The number of the next row.
    pub(crate) next_row: u64,
    /// The member of each key, by the key's hash.
    key_members: HashMap<u64, usize>,
    /// How many members there were when `key_members` filled up.
    overflow_members: Option<usize>,
}

impl<'a> RowRouter<'a> {
    pub(crate) fn new(
        policy: SplitPolicy,
        confined: bool,
        add_member: &'a (dyn Fn() -> Result<Appender> + Sync),
    ) -> Self {
        Self {
            add_member,
            policy,
            confined,
            appenders: Vec::new(),
            rows: Vec::new(),
            next_row: 0,
            key_members: HashMap::default(),
            overflow_members: None,
        }
    }

    /// Makes the members that there are from the start.
    pub(crate) fn open_members(&mut self) -> Result<()> {
        self.open(self.policy.members() as usize - 1).map(drop)
    }

    /// Appends a batch's rows to their members. The lock is held only while they are chosen.
    pub(crate) fn route(
        router: &Mutex<Self>,
        batch: &RecordBatch,
        key: &[(usize, Type)],
        context: &StatementContext,
    ) -> Result<()> {
        let assignments = if key.is_empty() {
            router.lock().route_runs(batch)?
        } else {
            let hashes = key_hashes(batch, key, context)?;
            let assignments = router.lock().route_by_key(&hashes)?;
            let take = |(appender, rows)| Ok((appender, take_record_batch(batch, &UInt32Array::from(rows))?));
            assignments.into_iter().map(take).collect::<Result<_>>()?
        };
        assignments.into_iter().try_for_each(|(appender, rows)| {
            appender.append(rows.columns(), rows.num_rows())?;
            release(appender)
        })
    }

    /// Returns how many rows each member has.
    pub(crate) fn finish(self) -> Result<Vec<u64>> {
        self.appenders.into_iter().flatten().try_for_each(release)?;
        Ok(self.rows)
    }

    pub(super) fn open(&mut self, member: usize) -> Result<Arc<Appender>> {
        if member as u64 >= MAX_MEMBERS {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a load can make at most {MAX_MEMBERS} members");
        }
        while self.appenders.len() <= member {
            let mut appender = (self.add_member)()?;
            appender.confined = self.confined;
            self.appenders.push(Some(Arc::new(appender)));
            self.rows.push(0);
        }
        self.appenders[member]
            .clone()
            .ok_or_else(|| err!(INTERNAL_ERROR, "a full member was given more rows"))
    }

    /// Cuts a batch into runs, one for each member that takes some of it.
    fn route_runs(&mut self, batch: &RecordBatch) -> Result<Vec<(Arc<Appender>, RecordBatch)>> {
        let mut assignments = Vec::new();
        let mut done = 0;
        // The members with the fewest rows get the longer runs, so that they stay level.
        let mut order: Vec<_> =
            (0..self.rows.len()).filter(|_| matches!(self.policy, SplitPolicy::RoundRobin { .. })).collect();
        order.sort_by_key(|&member| self.rows[member]);
        while done < batch.num_rows() {
            let (member, length) =
                self.policy.run(self.next_row, (batch.num_rows() - done) as u64, assignments.len() as u64);
            let member = order.get(member as usize).copied().unwrap_or(member as usize);
            assignments.push((self.open(member)?, batch.slice(done, length as usize)));
            self.rows[member] += length;
            self.next_row += length;
            done += length as usize;
            if order.is_empty() && self.policy.run(self.next_row, 1, 0).0 != member as u64 {
                self.appenders[member] = None;
            }
        }
        Ok(assignments)
    }

    /// The rows of a batch that each member takes, given the hashes of their keys.
    fn route_by_key(&mut self, hashes: &[u64]) -> Result<Vec<(Arc<Appender>, Vec<u32>)>> {
        let mut assignments: HashMap<usize, Vec<u32>> = HashMap::default();
        for (row, &hash) in (0..).zip(hashes) {
            let member = match self.key_members.get(&hash) {
                Some(&member) => member,
                None => self.place(hash)?,
            };
            self.rows[member] += 1;
            assignments.entry(member).or_default().push(row);
        }
        assignments.into_iter().map(|(member, rows)| Ok((self.open(member)?, rows))).collect()
    }

    /// Picks the member of a key that has not been seen.
    fn place(&mut self, hash: u64) -> Result<usize> {
        let count = self.rows.len();
        if self.key_members.len() >= MAX_REMEMBERED_KEYS {
            return Ok(hash as usize % *self.overflow_members.get_or_insert(count));
        }
        let emptiest = (0..count).min_by_key(|&member| self.rows[member]).unwrap_or(0);
        let member = match self.policy {
            SplitPolicy::FillInTurn { rows_per_member, .. } if self.rows[emptiest] >= rows_per_member => {
                count
            }
            _ => emptiest,
        };
        self.open(member)?;
        self.key_members.insert(hash, member);
        Ok(member)
    }
}

/// Finishes a member's appender if this is the last reference to it.
fn release(appender: Arc<Appender>) -> Result<()> {
    Arc::into_inner(appender).map_or(Ok(()), |appender| appender.finish().map(|_| ()))
}

fn key_hashes(batch: &RecordBatch, key: &[(usize, Type)], context: &StatementContext) -> Result<Vec<u64>> {
    let columns =
        key.iter().map(|(position, ty)| seine_functions::keys(ty, batch.column(*position), context));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let converter =
        RowConverter::new(columns.iter().map(|keys| SortField::new(keys.data_type().clone())).collect())?;
    Ok(converter
        .convert_columns(&columns)?
        .iter()
        .map(|row| FixedState::default().hash_one(row.data()))
        .collect())
}
