//! Finds the records in a damaged catalog file.
//!
//! A frame's head has a checksum that covers its offset. So after bytes that cannot be read, the next
//! frame is found by trying each offset in turn.

use std::collections::BTreeMap;

use super::SalvageReport;
use crate::wal::frame::{self, CATALOG_FILE, Frame, HEADER_BYTES, Records};
use crate::wal::records::RecordKey;

#[derive(Default)]
pub(super) struct RecoveredRecords {
    /// The last intact value of each key.
    pub(super) records: Records,
    /// The keys whose last value had one wrong byte.
    pub(super) corrected: Vec<RecordKey>,
    /// The keys whose last value cannot be read.
    pub(super) unreadable: Vec<RecordKey>,
}

#[derive(Clone, Copy)]
enum Fault {
    Corrected,
    Unreadable,
}

/// The records so far, and what was wrong with the last value of each key.
#[derive(Default)]
struct ScanState {
    records: Records,
    faults: BTreeMap<Vec<u8>, Fault>,
}

impl ScanState {
    fn apply(&mut self, Frame { key, value, ends_commit: _ }: Frame) {
        self.faults.remove(&key);
        let Some(mut value) = value else {
            self.records.remove(&key);
            return;
        };
        if value.intact().is_none() {
            if !value.repair() {
                self.faults.insert(key, Fault::Unreadable);
                return;
            }
            self.faults.insert(key.clone(), Fault::Corrected);
        }
        self.records.insert(key, value);
    }
}

pub(super) fn scan(mut file: Vec<u8>, report: &mut SalvageReport) -> RecoveredRecords {
    let is_header_corrected = frame::repair_header(&mut file);
    let seal = frame::sealed_bytes(&file);
    if is_header_corrected || seal.is_none() {
        report.repaired.push(format!("the header of \"{CATALOG_FILE}\" is damaged; it was made anew"));
    }
    // With no seal, all but the zeros at the end may have been acknowledged.
    let sealed =
        seal.unwrap_or_else(|| file.iter().rposition(|&byte| byte != 0).map_or(0, |last| last as u64 + 1));

    let mut state = ScanState::default();
    let mut commit = Vec::new();
    let mut commit_start = HEADER_BYTES;
    let mut offset = HEADER_BYTES;
    loop {
        match Frame::parse(&file, offset) {
            Some(frame) if offset < sealed || frame.is_intact() => {
                offset += frame.size();
                let ends_commit = frame.ends_commit;
                commit.push(frame);
                if ends_commit {
                    commit.drain(..).for_each(|frame| state.apply(frame));
                    commit_start = offset;
                }
            }
            _ if offset >= sealed => break,
            _ if frame::repair_head(&mut file, offset) => report.repaired.push(format!(
                "the head of the record at offset {offset} of \"{CATALOG_FILE}\" is damaged; one byte was corrected"
            )),
            _ => {
                let mut later = offset + 1..sealed.min(file.len() as u64);
                let next = later.find(|&offset| Frame::parse(&file, offset).is_some()).unwrap_or(sealed);
                report.lost.push(format!(
                    "bytes {offset} to {next} of \"{CATALOG_FILE}\" cannot be read; the changes recorded there \
                     are lost, so any table may lack rows or have rows that were deleted or replaced, \
                     and any definition or privilege may be an older one"
                ));
                offset = next;
            }
        }
    }
    // What is left of an acknowledged commit counts. One that a crash tore does not.
    if commit_start < sealed && offset <= sealed {
        commit.into_iter().for_each(|frame| state.apply(frame));
    }

    let mut found = RecoveredRecords { records: state.records, ..RecoveredRecords::default() };
    for (key, fault) in state.faults {
        match fault {
            Fault::Corrected => found.corrected.extend(RecordKey::parse(&key)),
            Fault::Unreadable => found.unreadable.extend(RecordKey::parse(&key)),
        }
    }
    found
}
