//! The commit protocol, on a disk in memory that fails, loses power and damages bytes.

// Test code, though Clippy only sees that of `#[test]` functions.
#![allow(clippy::unwrap_used)]

mod backups;
mod damage;

mod disk;
mod faults;
mod model;
mod overlaps;
mod salvage;
mod workload;
