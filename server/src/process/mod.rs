//! The setup that a server, a scheduler and a worker have in common.

mod signals;

use std::path::PathBuf;

use rustix::process::{Resource, getrlimit, setrlimit};
use seine_engine::EngineOptions;
use seine_types::STACK_BYTES;

pub(crate) use signals::Signals;

use crate::config::Config;
use crate::protocol::Verifier;

pub(crate) fn start_bulk_pool(threads: usize) {
    // If this process has used the pool already, it stays as it is.
    _ = rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .stack_size(STACK_BYTES)
        .panic_handler(|_| tracing::error!("a background task failed"))
        .build_global();
}

pub(crate) fn engine_options(config: &Config, scratch_dirs: Vec<PathBuf>, offers_tls: bool) -> EngineOptions {
    EngineOptions {
        verifier_of: |password| {
            Verifier::parse(password).unwrap_or_else(|| Verifier::new(password)).to_string()
        },
        threads: config.threads,
        memory_limit_bytes: config.memory_limit_bytes,
        scratch_dirs,
        max_connections: config.max_connections,
        offers_tls,
        history: config.history(),
        clock_file: config.clock_file.clone(),
    }
}

/// The usual soft limit of 1,024 is less than the connections and segment files need.
pub(crate) fn raise_open_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    _ = setrlimit(Resource::Nofile, limit);
}
