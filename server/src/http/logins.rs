//! Who is logged in to the console.
//!
//! A login holds no session. Each request opens one as its role, so a revoked privilege, a changed
//! password or a dropped role takes effect at the next request.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::distr::{Alphanumeric, SampleString};
use seine_engine::Engine;
use seine_engine::session::{Login, Session};
use seine_types::{Result, bail, err};
use tracing::Span;

use super::Endpoints;
use crate::log;
use crate::protocol::Verifier;

const TOKEN_LENGTH: usize = 40;
const LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// A login beyond this many ends the role's oldest.
const MAX_LOGINS_OF_ROLE: usize = 100;

/// These beat the role's own settings, which could change what the pages' statements mean.
const SETTINGS: [(&str, &str); 6] = [
    ("application_name", "seine console"),
    ("default_transaction_read_only", "on"),
    ("statement_timeout", "10s"),
    ("search_path", "pg_catalog"),
    ("datestyle", "ISO"),
    ("timezone", "UTC"),
];

pub(super) struct Logins {
    engine: Arc<Engine>,
    by_token: Mutex<HashMap<String, ConsoleLogin>>,
}

#[derive(Clone)]
struct ConsoleLogin {
    user: String,
    database: String,
    /// The one that the password was checked against.
    verifier: Option<String>,
    since: Instant,
}

impl Logins {
    pub(super) fn new(engine: Arc<Engine>) -> Self {
        Self { engine, by_token: Mutex::default() }
    }

    /// Gives a new token.
    pub(super) fn log_in(
        &self,
        user: &str,
        password: &str,
        database: &str,
        endpoints: Endpoints,
    ) -> Result<String> {
        let verifier = self.engine.verifier(user);
        if !Verifier::admits(verifier.as_deref(), password) {
            bail!(INVALID_PASSWORD, "password authentication failed for user \"{user}\"");
        }
        let login =
            ConsoleLogin { user: user.into(), database: database.into(), verifier, since: Instant::now() };
        self.session(&login, endpoints)?;

        let mut by_token = self.by_token.lock();
        by_token.retain(|_, other| other.since.elapsed() < LIFETIME);
        let own = || by_token.iter().filter(|(_, other)| other.user == user);
        let oldest = own().min_by_key(|(_, other)| other.since).map(|(token, _)| token.clone());
        if let Some(oldest) = oldest.filter(|_| own().count() >= MAX_LOGINS_OF_ROLE) {
            by_token.remove(&oldest);
        }
        let token = Alphanumeric.sample_string(&mut rand::rng(), TOKEN_LENGTH);
        by_token.insert(token.clone(), login);
        Ok(token)
    }

    pub(super) fn log_out(&self, token: &str) {
        self.by_token.lock().remove(token);
    }

    /// Gives a session, and the span that labels its lines in the log.
    pub(super) fn open(&self, token: &str, endpoints: Endpoints) -> Result<(Session, Span)> {
        let login = self.by_token.lock().get(token).cloned().filter(|login| {
            login.since.elapsed() < LIFETIME && self.engine.verifier(&login.user) == login.verifier
        });
        self.session(
            &login.ok_or_else(|| err!(INVALID_AUTHORIZATION_SPECIFICATION, "not logged in"))?,
            endpoints,
        )
    }

    fn session(
        &self,
        login: &ConsoleLogin,
        Endpoints { client, server }: Endpoints,
    ) -> Result<(Session, Span)> {
        let settings = SETTINGS.map(|(name, value)| (name.into(), value.into())).into();
        let login =
            Login { user: login.user.clone(), database: login.database.clone(), settings, client, server };
        let session = Session::open(&self.engine, &login)?;
        session.mark_as_monitor();
        let span = log::session_span(&session, &login);
        Ok((session, span))
    }
}
