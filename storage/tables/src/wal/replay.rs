//! Replays the write-ahead log into the final value of each record.

use foldhash::HashSet;
use seine_types::{Error, Result};

use super::frame::{self, Frame, HEADER_BYTES, Records, damaged};
use super::records::RecordKey;
use crate::id::SegmentId;

#[derive(Debug, Default)]
pub(crate) struct Replay {
    /// Some values may be damaged.
    pub(crate) records: Records,
    /// Every damaged value, also those that were replaced later, and every byte that was corrected.
    pub(crate) damage: Vec<Error>,
    /// Whether a byte was corrected. The file still has it wrong.
    pub(crate) has_corrections: bool,
    /// The segments that a commit in the file removed.
    pub(crate) removed_segments: HashSet<SegmentId>,
    /// How many bytes the header says were synced.
    pub(crate) sealed: u64,
    /// Where the last whole commit ends.
    pub(crate) end: u64,
}

impl Replay {
    /// Replays a file. A bad byte after the seal is a torn commit, which is discarded. One before it is
    /// corruption.
    pub(crate) fn of(mut file: Vec<u8>) -> Result<Self> {
        let mut replay = Self { end: HEADER_BYTES, ..Self::default() };
        if frame::repair_header(&mut file) {
            replay.note_correction("its header");
        }
        replay.sealed = frame::sealed_bytes(&file).ok_or_else(|| damaged("its header fails its checksum"))?;
        let sealed = replay.sealed;
        if (file.len() as u64) < sealed {
            return Err(damaged(format_args!("it has been cut short, to {} of {sealed} bytes", file.len())));
        }
        let mut offset = HEADER_BYTES;
        let mut commit = Vec::new();
        loop {
            let Some(frame) = Frame::parse(&file, offset) else {
                if offset < sealed && frame::repair_head(&mut file, offset) {
                    replay.note_correction(&format!("the head of the record at offset {offset}"));
                    continue;
                }
                break;
            };
            if !frame.is_intact() {
                if offset >= sealed {
                    break;
                }
                replay.damage.push(fails_checksum(offset));
            }
            offset += frame.size();
            let ends_commit = frame.ends_commit;
            commit.push(frame);
            if ends_commit {
                replay.end = offset;
                commit.drain(..).for_each(|frame| replay.apply(frame));
            }
        }
        if replay.end < sealed {
            return Err(fails_checksum(offset));
        }
        Ok(replay)
    }

    fn note_correction(&mut self, place: &str) {
        self.has_corrections = true;
        let error = damaged(format_args!("{place} has one wrong byte, which its checksum corrects"));
        self.damage.push(error.hint("Nothing is lost. A server writes the file anew when it starts."));
    }

    fn apply(&mut self, Frame { key, value, ends_commit: _ }: Frame) {
        match value {
            Some(value) => _ = self.records.insert(key, value),
            None => {
                if let Some(RecordKey::Part(_, segment)) = RecordKey::parse(&key) {
                    self.removed_segments.insert(segment);
                }
                self.records.remove(&key);
            }
        }
    }
}

fn fails_checksum(offset: u64) -> Error {
    damaged(format_args!("the record at offset {offset} fails its checksum"))
}
