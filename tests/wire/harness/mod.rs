//! Real servers on temporary folders, and a small client to talk to them.
//!
//! A server stops when its handle is dropped, so a test that panics leaves nothing running.

mod client;
mod modes;
mod nodes;
mod postgres;
mod process;
mod s3;
mod seine;

pub use client::{Client, Column, Failure, Reply, Row};
pub use modes::Mode;
pub use nodes::{Distributed, Node};
pub use postgres::Postgres;
pub use s3::{Fault, MockS3, S3Request};
pub use seine::{PASSWORD, Seine, binary};

/// Waits for something that should soon be true.
#[track_caller]
pub fn eventually(what: &str, mut is_true: impl FnMut() -> bool) {
    let began = std::time::Instant::now();
    while !is_true() {
        assert!(began.elapsed().as_secs() < 90, "waited in vain: {what}");
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}
