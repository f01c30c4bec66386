//! The sessions in which a flow's rule is tested and its statements run, as its owner.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use seine_binder::rule::RuleValue;
use seine_parser::syntax::{TransactionControl, TransactionModes};
use seine_tables::catalog::Flow;
use seine_tables::transaction::Transaction;
use seine_types::{Result, Value, err};

use super::login::SessionKind;
use super::{Client, Login, Session};
use crate::context::Engine;
use crate::execute;

impl Session {
    /// Opens a flow's session. It appears in `pg_stat_activity`, and can be cancelled like any other.
    pub(crate) fn for_flow(engine: &Arc<Engine>, flow: &Flow) -> Result<Self> {
        let snapshot = engine.store.snapshot();
        let database = snapshot.schema(flow.schema).and_then(|schema| snapshot.database(schema.database));
        let (database, owner) = (database.zip(snapshot.role(flow.access.owner)))
            .ok_or_else(|| err!(UNDEFINED_OBJECT, "flow \"{}\" has been dropped", flow.name))?;
        let nowhere = SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0));
        let name = ("application_name".to_owned(), format!("flow {}", flow.name));
        let login = Login {
            user: owner.name.clone(),
            database: database.name.clone(),
            settings: flow.settings.iter().cloned().chain([name]).collect(),
            client: nowhere,
            server: nowhere,
        };
        Self::enter(engine, &login, SessionKind::Flow)
    }

    /// Evaluates a flow's rule. NULL counts as false.
    pub(crate) fn test_rule(&mut self, rule: &str, values: Vec<RuleValue>) -> Result<bool> {
        self.start_clock();
        // A test each second would crowd every other statement out of the history.
        self.mark_as_monitor();
        self.start_record_with_text(&format!("WHEN {rule}"));
        self.run_cancellable(|session| {
            let modes = TransactionModes { read_only: Some(true), ..TransactionModes::default() };
            session.control(&TransactionControl::Begin { modes, start: false })?;
            let context = session.utility_context()?.refreshed()?;
            let bound = seine_binder::rule::bind(&seine_parser::expression(rule)?, values, &context)?;
            let batch = execute::start(bound.plan, bound.vars, &context)?.next().transpose()?;
            Ok(batch.map(|batch| Value::at(batch.column(0), 0)).transpose()? == Some(Value::Bool(true)))
        })
    }

    /// Runs the statements, then `succeed` in the same transaction, and commits.
    pub(crate) fn run_flow(
        &mut self,
        flow: &Flow,
        client: &mut dyn Client,
        succeed: &dyn Fn(&Transaction) -> Result<()>,
    ) -> Result<()> {
        self.start_clock();
        if !seine_parser::statements(&flow.statements)?
            .iter()
            .all(|statement| crate::define::runs_alone(&statement.node))
        {
            self.control(&TransactionControl::Begin { modes: TransactionModes::default(), start: false })?;
        }
        let outcome = self.query(&flow.statements, client);
        for (severity, notice) in self.backend.take_notices() {
            tracing::info!(flow = flow.name, ?severity, "{notice}");
        }
        outcome?;
        self.run_cancellable(|session| {
            succeed(&session.begin()?.transaction)?;
            session.control(&TransactionControl::Commit { chain: false }).map(drop)
        })
    }
}
