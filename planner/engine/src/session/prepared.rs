//! Prepared statements, from the protocol's Parse and from PREPARE.

use std::sync::Arc;

use seine_binder::resolve_type;
use seine_parser::syntax::{CopyDirection, Expr, Name, Statement, TypeName, WithSource};
use seine_types::{Error, Oid, Result, Type, bail, err};

use super::plan_cache::PlanCache;
use super::run::StatementCall;
use super::{ResultField, Session, explain};
use crate::clock::now_micros;
use crate::context::{PlanCounts, PreparedInfo};
use crate::explain::Options;

/// Drivers know this message, and prepare the statement again when they get it.
pub const RESULT_TYPE_CHANGED: &str = "cached plan must not change result type";

const MAX_PREPARED_STATEMENTS: usize = 100_000;

#[derive(Debug)]
pub struct Prepared {
    pub(crate) text: Arc<str>,
    /// `None` for an empty text.
    pub(super) statement: Option<Statement>,
    pub parameter_types: Vec<Type>,
    pub parameter_oids: Vec<Oid>,
    /// The result's columns, as the client was or will be told.
    fields: Option<Vec<ResultField>>,
    /// Set for a query.
    pub(super) plans: Option<PlanCache>,
}

impl Session {
    /// The protocol's Parse. A parameter whose oid is zero, or is not given, has its type inferred.
    pub fn prepare(&mut self, name: &str, text: &str, oids: &[Oid]) -> Result<()> {
        self.start_clock();
        self.source = text.into();
        self.close_statement("");
        let prepared = self.run_cancellable(|session| {
            let mut statements = seine_parser::statements(text)?;
            if statements.len() > 1 {
                bail!(SYNTAX_ERROR, "cannot insert multiple commands into a prepared statement");
            }
            let statement = statements.pop().map(|statement| statement.node);
            session.check_not_aborted(statement.as_ref())?;
            let context = session.utility_context()?;
            let types = oids.iter().map(|&oid| match oid {
                Oid(0) => Ok(Type::Unknown),
                _ => seine_types::from_oid(oid, &context)
                    .ok_or_else(|| err!(UNDEFINED_OBJECT, "type with OID {} does not exist", oid.0)),
            });
            let types = types.collect::<Result<Vec<_>>>()?;
            session.store_prepared(name, session.source.clone(), statement, &types, false)
        });
        prepared.inspect_err(|error| self.record_rejected(text, error))
    }

    pub(super) fn prepare_named(
        &mut self,
        name: &Name,
        types: &[TypeName],
        statement: &WithSource<Statement>,
        call: StatementCall<'_>,
    ) -> Result<()> {
        let context = self.context(call)?;
        let types = types.iter().map(|name| Ok(seine_types::unmodified(&resolve_type(name, &context)?)));
        let types = types.collect::<Result<Vec<_>>>()?;
        self.store_prepared(&name.text, call.text.into(), Some(statement.node.clone()), &types, true)
    }

    fn store_prepared(
        &mut self,
        name: &str,
        text: Arc<str>,
        statement: Option<Statement>,
        types: &[Type],
        from_sql: bool,
    ) -> Result<()> {
        let (parameter_types, fields) = match &statement {
            Some(statement) => {
                self.infer(StatementCall { statement, text: &text, types, parameters: &[], plans: None })?
            }
            None => (types.to_vec(), None),
        };
        if let Some(position) = parameter_types.iter().position(|ty| *ty == Type::Unknown) {
            bail!(INDETERMINATE_DATATYPE, "could not determine data type of parameter ${}", position + 1);
        }
        let context = self.utility_context()?;
        let parameter_oids: Vec<_> =
            parameter_types.iter().map(|ty| seine_types::oid(ty, &context)).collect();
        let all = &mut self.prepared;
        if all.contains_key(name) {
            bail!(DUPLICATE_PREPARED_STATEMENT, "prepared statement \"{name}\" already exists");
        }
        if all.len() >= MAX_PREPARED_STATEMENTS {
            bail!(
                PROGRAM_LIMIT_EXCEEDED,
                "a session can hold at most {MAX_PREPARED_STATEMENTS} prepared statements"
            );
        }
        let counts = Arc::new(PlanCounts::default());
        if !name.is_empty() {
            let info = PreparedInfo {
                text: text.clone(),
                parameter_oids: parameter_oids.clone(),
                from_sql,
                prepared_micros: now_micros(),
                plans: counts.clone(),
            };
            self.backend.prepared.lock().insert(name.into(), info);
        }
        let plans = matches!(statement, Some(Statement::Query(_))).then(|| PlanCache::new(counts));
        let prepared = Prepared { text, statement, parameter_types, parameter_oids, fields, plans };
        all.insert(name.into(), Arc::new(prepared));
        Ok(())
    }

    /// The types of a statement's parameters, and its result's columns if it has a result.
    fn infer(&mut self, call: StatementCall<'_>) -> Result<(Vec<Type>, Option<Vec<ResultField>>)> {
        let mut of_query = |query| {
            let context = self.context(call)?;
            let bound = seine_binder::signature(query, call.types, &context)?;
            Ok::<_, Error>((bound.parameters, ResultField::all(&bound.columns, &context)))
        };
        let given = || call.types.to_vec();
        Ok(match call.statement {
            Statement::Query(query) => of_query(query).map(|(types, fields)| (types, Some(fields)))?,
            Statement::Declare(cursor) => (of_query(&cursor.query)?.0, None),
            Statement::Define(definition) => match explain::filling_query(definition) {
                Some(query) => (of_query(query)?.0, None),
                None => (given(), None),
            },
            Statement::Change(change) => {
                let context = self.context(call)?;
                let bound = seine_binder::change::signature(change, call.types, &context)?;
                (
                    bound.parameters,
                    (!change.returning.is_empty()).then(|| ResultField::all(&bound.columns, &context)),
                )
            }
            Statement::Copy(copy) => match &copy.direction {
                CopyDirection::To { statement, table: _ } => {
                    (self.infer(StatementCall { statement, ..call })?.0, None)
                }
                CopyDirection::From { .. } => (given(), None),
            },
            Statement::Explain { options, statement } => {
                let fields = explain::fields(&Options::parse(options)?, &self.utility_context()?);
                (self.infer(StatementCall { statement, ..call })?.0, Some(fields))
            }
            Statement::Show(name) => {
                (given(), Some(super::show::shown_fields(name.as_deref(), &self.utility_context()?)))
            }
            _ => (given(), None),
        })
    }

    pub fn statement(&self, name: &str) -> Result<Arc<Prepared>> {
        self.prepared.get(name).cloned().ok_or_else(|| match name {
            "" => err!(INVALID_SQL_STATEMENT_NAME, "unnamed prepared statement does not exist"),
            _ => err!(INVALID_SQL_STATEMENT_NAME, "prepared statement \"{name}\" does not exist"),
        })
    }

    /// The columns of a statement's result, if it has one.
    pub fn fields(&self, prepared: &Prepared) -> Option<Vec<ResultField>> {
        match &prepared.statement {
            Some(Statement::Execute { name, .. }) => self.statement(&name.text).ok()?.fields.clone(),
            Some(Statement::Fetch { cursor, skip: false, .. }) => {
                self.portals.get(&cursor.text)?.fields.clone()
            }
            _ => prepared.fields.clone(),
        }
    }

    pub fn close_statement(&mut self, name: &str) {
        self.prepared.remove(name);
        self.backend.prepared.lock().remove(name);
    }

    pub(super) fn deallocate(&mut self, name: Option<&Name>) -> Result<&'static str> {
        let Some(name) = name else {
            self.prepared.retain(|name, _| name.is_empty());
            self.backend.prepared.lock().clear();
            return Ok("DEALLOCATE ALL");
        };
        self.statement(&name.text)?;
        self.close_statement(&name.text);
        Ok("DEALLOCATE")
    }

    /// Computes the arguments of an EXECUTE, and hands on the statement that it names.
    pub(super) fn with_prepared<T>(
        &mut self,
        name: &Name,
        arguments: &[Expr],
        call: StatementCall<'_>,
        work: impl FnOnce(&mut Self, StatementCall<'_>) -> Result<T>,
    ) -> Result<T> {
        let prepared = self.statement(&name.text)?;
        let types = &prepared.parameter_types;
        let Some(statement) = prepared.statement.as_ref().filter(|inner| !runs_another(inner)) else {
            bail!(FEATURE_NOT_SUPPORTED, "prepared statement \"{name}\" cannot be run by EXECUTE");
        };
        if arguments.len() != types.len() && !types.is_empty() {
            let error = err!(SYNTAX_ERROR, "wrong number of parameters for prepared statement \"{name}\"");
            return Err(error.detail(format!(
                "Expected {} parameters but got {}.",
                types.len(),
                arguments.len()
            )));
        }
        let context = self.context(call)?;
        let values =
            arguments.iter().zip(types).map(|(argument, ty)| seine_binder::value(argument, ty, &context));
        let parameters = &values.collect::<Result<Vec<_>>>()?;
        work(
            self,
            StatementCall {
                statement,
                text: &prepared.text,
                types,
                parameters,
                plans: prepared.plans.as_ref(),
            },
        )
        .map_err(Error::without_position)
    }
}

/// The protocol can prepare such a statement, and it could name itself.
fn runs_another(statement: &Statement) -> bool {
    match statement {
        Statement::Explain { statement, .. } => runs_another(statement),
        other => matches!(other, Statement::Execute { .. }),
    }
}
