//! The server's log, on standard error: lines of text, or one JSON object to a line.

use std::io::{self, IsTerminal};

use seine_types::{Result, err};
use tracing_subscriber::EnvFilter;

use crate::config::Config;

/// Call it once in a process.
pub(crate) fn start(config: &Config) -> Result<()> {
    // Ballista logs every task, and a user's failed query as an error, so it is heard only if asked for.
    let quiet = if config.log.contains("ballista") { "" } else { "ballista=off," };
    let filter = EnvFilter::try_new(format!("{quiet}{}", config.log))
        .map_err(|cause| err!(CONFIG_FILE_ERROR, "invalid \"log\": {cause}"))?;
    // A line that cannot be written, as on a full disk, is dropped. Reporting that would panic.
    let log =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).log_internal_errors(false);
    match config.log_json {
        true => log.json().flatten_event(true).init(),
        false => log.with_ansi(io::stderr().is_terminal()).init(),
    }
    Ok(())
}
