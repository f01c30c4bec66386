//! Seine's tables: segment files, indexes, the block cache, the catalog and transactions.
//!
//! The modules form layers. Each uses only those in the rows below it:
//!
//! | Modules | Job |
//! |---|---|
//! | `backup`, `salvage`, `merger` | Work on a whole data folder: backups, recovery from damage, background merges |
//! | `transaction` | Snapshot isolation, savepoints, loads, deletes and merges |
//! | `store` | An open data folder: the committed snapshot, group commit and sequences |
//! | `folder` | The data folder's format, and recovery of its files after a crash |
//! | `wal`, `lock`, `merge_policy` | The catalog's write-ahead log, the lock manager, and the choice of segments to merge |
//! | `catalog` | Definitions, and each table's list of segments, as immutable snapshots |
//! | `subset`, `writer`, `verify` | Scanning segments with a predicate, writing them, and checking them |
//! | `index`, `spatial` | Inverted indexes on one column, and spatial indexes |
//! | `filter` | Conditions on one column, and the rows that they select |
//! | `segment` | Segment metadata, page encodings, and reading chunks |
//! | `cache`, `coordinates`, `fs` | The block cache, bounding boxes, and file access |
//! | `id` | The ids of segments, columns and rows |
//!
//! The crate does not know SQL. Its public items serve Seine's other crates and are not an interface
//! for other programs.

mod backup;
mod cache;
pub mod catalog;
mod coordinates;
mod filter;
mod folder;
pub mod format;
pub mod fs;
mod id;
mod index;
mod lock;
mod merge_policy;
mod merger;
mod salvage;
pub mod segment;
pub mod spatial;
mod store;
pub mod subset;
pub mod transaction;
mod verify;
mod wal;
pub mod writer;

pub use backup::{Backup, BackupOptions, Generation, Medium};
pub use salvage::SalvageReport;
pub use store::{Store, StoreOptions};
pub use transaction::SegmentIdLease;
