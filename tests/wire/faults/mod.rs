//! The real server under concurrent clients, while it is killed, backed up, merged or starved of disk.

mod backup;
mod crowd;
mod descriptors;
mod disk;
mod kill;
mod layout;
mod ledger;
mod permissions;
mod races;
mod replacing;
mod salvage;
mod wide;
mod wide_queries;

use std::env;

use crate::harness::Seine;

/// Stores the test password with one round of hashing. The usual 4,096 are most of a debug client's work.
fn with_quick_logins(server: Seine) -> Seine {
    server.connect().run(
        "ALTER ROLE seine PASSWORD 'SCRAM-SHA-256$1:c2VpbmU=$\
         AlNp0ULD3n7bKb0yNUgGnnBsjNLg0Gl6Ofn1bMS/stQ=:zIPEaUEfnnXG4MyIsz3nKnrvfxsFwWH2WT5MD4TTj9M='",
    );
    server
}

/// A size that a longer run raises through the environment.
fn size(variable: &str, default: u64) -> u64 {
    env::var(variable).map_or(default, |text| text.parse().unwrap())
}
