//! The session that a worker opens for one task. It has no client and runs no statement.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use seine_tables::catalog::oids;
use seine_types::{Cancel, Result};

use super::{Login, Session, contain_panic};
use crate::context::{Engine, StatementState};

impl Session {
    pub(crate) fn for_task(
        engine: &Arc<Engine>,
        cancel: Cancel,
        work: impl FnOnce(StatementState) -> Result<()>,
    ) -> Result<()> {
        let snapshot = engine.store.snapshot();
        let database =
            snapshot.database(oids::FIRST_DATABASE).map(|first| first.name.clone()).unwrap_or_default();
        let user = engine.first_role()?.name.clone();
        let nowhere = SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0));
        let login = Login { user, database, settings: Vec::new(), client: nowhere, server: nowhere };
        let mut session = Self::open(engine, &login)?;
        session.memory = engine.memory.account(&cancel);
        session.memory.limit_scratch(session.backend.settings().temp_file_bytes);
        session.cancel = cancel;
        let state = session.statement_state()?;
        contain_panic(|| work(state))
    }
}
