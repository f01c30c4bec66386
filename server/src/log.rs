//! The server's log, on standard error: lines of text, or one JSON object to a line.

use std::io::{self, IsTerminal};

use seine_engine::session::{Login, Session};
use seine_types::{Result, err};
use tracing::Span;
use tracing_subscriber::EnvFilter;

use crate::config::Config;

/// Call it once in a process.
pub(crate) fn start(config: &Config) -> Result<()> {
    // Ballista logs every task, and a user's failed query as an error, so it is heard only if asked for.
    let quiet = if config.log.contains("ballista") { "" } else { "ballista=off," };
    // notify warns when a watched folder is removed, which is no fault.
    let filter = EnvFilter::try_new(format!("notify=off,{quiet}{}", config.log))
        .map_err(|cause| err!(CONFIG_FILE_ERROR, "invalid \"log\": {cause}"))?;
    // A line that cannot be written, as on a full disk, is dropped. Reporting that would panic.
    let log =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).log_internal_errors(false);
    match config.log_json {
        true => log.json().flatten_event(true).with_current_span(false).init(),
        false => log.with_ansi(io::stderr().is_terminal()).init(),
    }
    Ok(())
}

/// Labels the lines that are logged for a session. It has the highest level, so that errors are labelled too.
pub(crate) fn session_span(session: &Session, login: &Login) -> Span {
    tracing::error_span!("session", id = session.backend().id, user = login.user, database = login.database)
}
