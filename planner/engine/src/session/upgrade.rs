//! Brings the extensions that an earlier release created up to date, once, as the server starts.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use seine_types::Result;

use super::login::SessionKind;
use super::{Login, Session};
use crate::context::Engine;
use crate::define;

/// A database that cannot be upgraded stays usable as it is, and the next start tries again.
pub fn upgrade_extensions(engine: &Arc<Engine>) {
    let snapshot = engine.store.snapshot();
    for database in snapshot.databases().filter(|database| define::has_old_extension(database)) {
        match upgrade(engine, &database.name) {
            Ok(()) => tracing::info!(database = database.name, "added the EPSG systems to spatial_ref_sys"),
            Err(error) => tracing::warn!(database = database.name, "could not upgrade PostGIS: {error}"),
        }
    }
}

fn upgrade(engine: &Arc<Engine>, database: &str) -> Result<()> {
    let nowhere = SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0));
    let settings = [("default_transaction_read_only", "off"), ("statement_timeout", "0")];
    let login = Login {
        user: engine.first_role()?.name.clone(),
        database: database.to_owned(),
        settings: settings.map(|(name, value)| (name.to_owned(), value.to_owned())).into(),
        client: nowhere,
        server: nowhere,
    };
    Session::enter(engine, &login, SessionKind::Flow)?.run_cancellable(|session| {
        define::upgrade_extension(&session.utility_context()?.refreshed()?)?;
        session.commit_implicit()
    })
}
