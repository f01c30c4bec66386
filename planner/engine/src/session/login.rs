//! Opening a session for a user who has proved who they are.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use seine_tables::catalog::{Object, Privileges, StoredSetting, oids};
use seine_tables::transaction::SessionLocks;
use seine_types::{Cancel, Oid, Result, bail, err};

use super::Session;
use crate::clock::now_micros;
use crate::context::variables::{self, Variables};
use crate::context::{Backend, Engine};

#[derive(Clone, Debug)]
pub struct Login {
    pub user: String,
    pub database: String,
    /// The settings that the client asks for. RESET goes back to them.
    pub settings: Vec<(String, String)>,
    pub client: SocketAddr,
    pub server: SocketAddr,
}

/// Who opened a session.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SessionKind {
    Client,
    /// A flow's run or the test of its rule. Its owner need not be able to log in.
    Flow,
}

impl Session {
    pub fn open(engine: &Arc<Engine>, login: &Login) -> Result<Self> {
        Self::enter(engine, login, SessionKind::Client)
    }

    pub(super) fn enter(engine: &Arc<Engine>, login: &Login, session_kind: SessionKind) -> Result<Self> {
        let Login { user, database, settings: asked, client, server } = login;
        let snapshot = engine.store.snapshot();
        let Some(role) =
            snapshot.role_named(user).filter(|role| role.login || session_kind != SessionKind::Client)
        else {
            bail!(INVALID_AUTHORIZATION_SPECIFICATION, "role \"{user}\" is not permitted to log in");
        };
        let missing = || err!(INVALID_CATALOG_NAME, "database \"{database}\" does not exist");
        let database = snapshot.database_named(database).ok_or_else(missing)?;

        if !snapshot.privileges(role.oid, &Object::Database(database.clone())).contains(Privileges::CONNECT) {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied for database \"{}\"", database.name);
        }

        let mut settings = engine.defaults.clone();
        variables::assign(&mut settings, "session_authorization", user, &snapshot, role.oid)?;
        for (name, locale) in database.locale_settings() {
            settings.assign(name, locale.name())?;
        }
        // From the most general to the most specific, so that the most specific setting wins.
        let in_database = |role: Oid| database.settings.iter().filter(move |setting| setting.role == role);
        for StoredSetting { role: _, name, value } in
            in_database(oids::EVERY).chain(&role.settings).chain(in_database(role.oid))
        {
            if let Err(error) = variables::assign(&mut settings, name, value, &snapshot, role.oid) {
                tracing::warn!(user, "a stored setting was ignored: {error}");
            }
        }
        for (name, value) in asked {
            variables::check_may_set(name, role.superuser)?;
            variables::assign(&mut settings, &name.to_lowercase(), value, &snapshot, role.oid)?;
        }
        variables::take_default_modes(&mut settings)?;

        let now = now_micros();
        let make = |id| Backend {
            id,
            secret: rand::random(),
            database: database.oid,
            login: role.oid,
            client: *client,
            server: *server,
            started_micros: now,
            variables: Mutex::new(Variables::new(settings)),
            activity: Mutex::default(),
            sequence_values: Mutex::default(),
            seeded: Mutex::default(),
            copying: Mutex::default(),
            prepared: Mutex::default(),
            locks: SessionLocks::new(engine.store.clone(), id),
            cursors: Mutex::default(),
            notices: Mutex::default(),
            termination: Cancel::default(),
        };
        let backend = engine.register_session(role, session_kind == SessionKind::Client, make)?;
        Ok(Self {
            engine: engine.clone(),
            backend,
            session_kind,
            block: None,
            running: None,
            prepared: BTreeMap::new(),
            portals: BTreeMap::new(),
            wants_first_rows: false,
            source: "".into(),
            started: Instant::now(),
            statement_micros: now,
            cancel: Cancel::default(),
            memory: engine.memory.account(&Cancel::default()),
        })
    }
}
