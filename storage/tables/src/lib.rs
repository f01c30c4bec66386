//! Seine's tables: segment files, indexes, the block cache, the catalog and transactions.
//!
//! It knows neither SQL nor DataFusion. Its public items serve Seine's other crates and are not an
//! interface for other programs.

mod cache;
pub mod catalog;
pub mod format;
pub mod fs;
mod index;
pub mod segment;
pub mod spatial;
mod store;
pub mod subset;
pub mod transaction;

pub use store::{Backup, BackupOptions, Generation, Loan, Medium, SalvageReport, Store, StoreOptions};
