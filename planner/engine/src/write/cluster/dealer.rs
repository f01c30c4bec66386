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
const MAX_PLACED_KEYS: usize = 1 << 20;

/// How rows are split among members.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Shares {
    /// The row count is known: each member gets one contiguous run, and the runs differ in length by at most one.
    Even { rows: u64, members: u64 },
    /// Every member gets a part of each batch.
    Dealt { members: u64 },
    /// A member is added whenever all are full. Only a load by key starts with more than one.
    Filled { rows_per_member: u64, members: u64 },
}

impl Shares {
    /// How many members there are from the start.
    pub(crate) fn members(self) -> u64 {
        match self {
            Self::Even { members, .. } | Self::Dealt { members } | Self::Filled { members, .. } => members,
        }
    }

    /// The member for row number `row`, and how many of the `left` rows from there on go to the same member.
    fn run(self, row: u64, left: u64, turn: u64) -> (u64, u64) {
        let (member, length) = match self {
            Self::Even { rows, members } => {
                let member = (u128::from(row) * u128::from(members) / u128::from(rows.max(1))) as u64;
                (member, (u128::from(member + 1) * u128::from(rows)).div_ceil(members.into()) as u64 - row)
            }
            Self::Dealt { members } => (turn % members, left.div_ceil(members - turn % members)),
            Self::Filled { rows_per_member, .. } => {
                (row / rows_per_member, rows_per_member - row % rows_per_member)
            }
        };
        (member, length.clamp(1, left))
    }
}

/// Assigns rows to members, and holds the members' appenders.
pub(crate) struct Dealer<'a> {
    /// Makes the next member.
    add_member: &'a (dyn Fn() -> Result<Appender> + Sync),
    pub(super) shares: Shares,
    /// Appenders work only on their callers' threads, so that the load uses no more cores than it has streams.
    pub(super) confined: bool,
    /// An appender is gone once its member is full.
    appenders: Vec<Option<Arc<Appender>>>,
    pub(super) rows: Vec<u64>,
    /// The number of the next row.
    pub(crate) dealt: u64,
    /// The member of each key, by the key's hash.
    placed: HashMap<u64, usize>,
    /// How many members there were when `placed` filled up.
    overflow_members: Option<usize>,
}

impl<'a> Dealer<'a> {
    pub(crate) fn new(
        shares: Shares,
        confined: bool,
        add_member: &'a (dyn Fn() -> Result<Appender> + Sync),
    ) -> Self {
        let (appenders, rows, placed) = Default::default();
        Self { add_member, shares, confined, appenders, rows, dealt: 0, placed, overflow_members: None }
    }

    /// Makes the members that there are from the start.
    pub(crate) fn open_members(&mut self) -> Result<()> {
        self.open(self.shares.members() as usize - 1).map(drop)
    }

    /// Appends a batch's rows to their members. The lock is held only while they are chosen.
    pub(crate) fn deal(
        dealer: &Mutex<Self>,
        batch: &RecordBatch,
        key: &[(usize, Type)],
        context: &StatementContext,
    ) -> Result<()> {
        let hands = if key.is_empty() {
            dealer.lock().deal_runs(batch)?
        } else {
            let hashes = key_hashes(batch, key, context)?;
            let hands = dealer.lock().deal_keys(&hashes)?;
            let take = |(appender, rows)| Ok((appender, take_record_batch(batch, &UInt32Array::from(rows))?));
            hands.into_iter().map(take).collect::<Result<_>>()?
        };
        hands.into_iter().try_for_each(|(appender, rows)| {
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
    fn deal_runs(&mut self, batch: &RecordBatch) -> Result<Vec<(Arc<Appender>, RecordBatch)>> {
        let mut hands = Vec::new();
        let mut done = 0;
        // The members with the fewest rows get the longer runs, so that they stay level.
        let mut order: Vec<_> =
            (0..self.rows.len()).filter(|_| matches!(self.shares, Shares::Dealt { .. })).collect();
        order.sort_by_key(|&member| self.rows[member]);
        while done < batch.num_rows() {
            let (member, length) =
                self.shares.run(self.dealt, (batch.num_rows() - done) as u64, hands.len() as u64);
            let member = order.get(member as usize).copied().unwrap_or(member as usize);
            hands.push((self.open(member)?, batch.slice(done, length as usize)));
            self.rows[member] += length;
            self.dealt += length;
            done += length as usize;
            if order.is_empty() && self.shares.run(self.dealt, 1, 0).0 != member as u64 {
                self.appenders[member] = None;
            }
        }
        Ok(hands)
    }

    /// The rows of a batch that each member takes, given the hashes of their keys.
    fn deal_keys(&mut self, hashes: &[u64]) -> Result<Vec<(Arc<Appender>, Vec<u32>)>> {
        let mut hands: HashMap<usize, Vec<u32>> = HashMap::default();
        for (row, &hash) in (0..).zip(hashes) {
            let member = match self.placed.get(&hash) {
                Some(&member) => member,
                None => self.place(hash)?,
            };
            self.rows[member] += 1;
            hands.entry(member).or_default().push(row);
        }
        hands.into_iter().map(|(member, rows)| Ok((self.open(member)?, rows))).collect()
    }

    /// Picks the member of a key that has not been seen.
    fn place(&mut self, hash: u64) -> Result<usize> {
        let count = self.rows.len();
        if self.placed.len() >= MAX_PLACED_KEYS {
            return Ok(hash as usize % *self.overflow_members.get_or_insert(count));
        }
        let emptiest = (0..count).min_by_key(|&member| self.rows[member]).unwrap_or(0);
        let member = match self.shares {
            Shares::Filled { rows_per_member, .. } if self.rows[emptiest] >= rows_per_member => count,
            _ => emptiest,
        };
        self.open(member)?;
        self.placed.insert(hash, member);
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
