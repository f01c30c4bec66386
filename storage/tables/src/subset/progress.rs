//! A scan's progress, for monitoring. Nothing here waits for a reader.

use std::sync::atomic::Ordering::Relaxed;

use super::{Subset, TaskState};

impl Subset {
    /// The share of its segments' rows that are ruled out or handed to a worker, from 0 to 1.
    pub fn progress(&self) -> f64 {
        let mut done = 0.0;
        let mut total = 0.0;
        for (position, task) in self.tasks.iter().enumerate() {
            let rows = f64::from(self.live_segment(position).1.segment.rows);
            total += rows;
            done += match task.progress.try_lock().as_deref() {
                Some(TaskState::Done) => rows,
                Some(TaskState::Planned(plan)) => {
                    let blocks = plan.candidates.blocks.len();
                    rows * plan.next_block.load(Relaxed).min(blocks) as f64 / blocks as f64
                }
                _ => 0.0,
            };
        }
        if total > 0.0 { done / total } else { 1.0 }
    }

    /// How many rows the most selective index gave, if any was used.
    pub fn index_rows(&self) -> Option<u64> {
        self.index_hits.lock().values().map(|&(hits, _)| hits).min()
    }
}
