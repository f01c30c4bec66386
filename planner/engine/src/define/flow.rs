//! DDL for sources and flows. The `sources` and `flows` modules act on the definitions once they are committed.

use std::sync::Arc;

use seine_parser::syntax::{
    CopyDirection, CreateFlow, CreateSource, FlowAction, NamedOption, ObjectKind, QualifiedName, Statement,
    TransactionControl,
};
use seine_tables::catalog::{
    Access, FileEntry, FileOutcome, FileSource, Flow, JournalEntry, LoadPolicy, LoadRisk, Namespace, Object,
};
use seine_tables::transaction::LockMode;
use seine_types::{Interval, Oid, Result, Type, bail, err};

use super::CatalogEditor;
use crate::sources::{self, SourceTotals};

const SECOND_MICROS: i64 = 1_000_000;
const DEFAULT_SETTLE_MICROS: i64 = 2 * SECOND_MICROS;
const DEFAULT_POLL_MICROS: i64 = SECOND_MICROS;
const MAX_TIMING_MICROS: i64 = 365 * 86_400 * SECOND_MICROS;
/// Each source and each flow has its own thread, so their numbers are limited.
const MAX_SOURCES: usize = 1000;
const MAX_FLOWS: usize = 1000;
/// A flow keeps these as they were when it was written, since they decide what its text means.
const KEPT_SETTINGS: [&str; 3] = ["search_path", "timezone", "datestyle"];

impl CatalogEditor {
    /// The schema of a new source or flow, and whatever has its name there.
    fn place(&mut self, kind: fn(Oid) -> Namespace, name: &QualifiedName) -> Result<(Oid, Option<Object>)> {
        let schema = self.creation_schema(name, false)?;
        if schema.temporary {
            bail!(FEATURE_NOT_SUPPORTED, "a source or a flow cannot be temporary");
        }
        Ok((schema.oid, self.reserve(kind(schema.oid), &name.name.text)?))
    }

    pub(super) fn create_source(&mut self, create: &CreateSource) -> Result<()> {
        let CreateSource { name, if_not_exists, pattern, options } = create;
        sources::require_reader(self.context.user, self.snapshot())?;
        let (schema, taken) = self.place(Namespace::Sources, name)?;
        if taken.is_some() {
            return self.skip_or_fail(*if_not_exists, Namespace::Sources(schema).duplicate(&name.name.text));
        }
        if self.snapshot().file_sources().count() >= MAX_SOURCES {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a server can have at most {MAX_SOURCES} sources");
        }
        let source = FileSource {
            oid: self.new_oid()?,
            schema,
            name: name.name.text.clone(),
            access: Access::owned_by(self.context.user),
            comment: None,
            pattern: pattern.clone(),
            settle_micros: DEFAULT_SETTLE_MICROS,
            poll_micros: DEFAULT_POLL_MICROS,
        };
        self.put_source(source, options)?;
        let is_superuser = self.snapshot().is_superuser(self.context.user);
        if let Some(warning) = self.context.engine.sources.host()?.check_pattern(pattern, is_superuser)? {
            self.context.warn(warning);
        }
        Ok(())
    }

    /// Stores a source with these of its options changed.
    pub(super) fn put_source(&mut self, mut source: FileSource, options: &[NamedOption]) -> Result<()> {
        let oid = source.oid;
        let before = self.snapshot().journal(oid).policy();
        let mut policy = before;
        for option in options {
            match option.name.text.as_str() {
                "settle" => source.settle_micros = self.timing_micros(option)?,
                "poll" => source.poll_micros = self.timing_micros(option)?,
                "load_duplicates" => policy.loads_duplicates = option.boolean()?,
                "load_unterminated" => policy.loads_unterminated = option.boolean()?,
                other => bail!(INVALID_PARAMETER_VALUE, "unrecognized parameter \"{other}\""),
            }
        }
        self.put(source)?;
        if policy != before {
            self.context.transaction.set_entry(
                oid,
                LoadPolicy::NUMBER,
                Some(JournalEntry::Policy(policy)),
            )?;
        }
        Ok(())
    }

    fn timing_micros(&self, option: &NamedOption) -> Result<i64> {
        let length = seine_types::parse_text(option.text()?, &Type::INTERVAL, &self.context)?;
        let length = Interval::from_bytes(length.as_bytes().unwrap_or_default())?.span_micros();
        let micros = i64::try_from(length).ok().filter(|micros| (0..=MAX_TIMING_MICROS).contains(micros));
        micros
            .ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "{} must be between zero and 365 days", option.name))
    }

    /// ALTER SOURCE ... RETRY: forgets failures, so that those files are loaded again. Naming a file also approves
    /// loading it, if it was skipped as a duplicate or failed because it might repeat rows.
    pub(super) fn retry_source(
        &mut self,
        name: &QualifiedName,
        if_exists: bool,
        path: Option<&str>,
    ) -> Result<()> {
        let Some(object) = self.find(ObjectKind::Source, name)? else {
            return self.skip_or_fail(if_exists, self.not_found(ObjectKind::Source, name));
        };
        self.require_owner(&object)?;
        self.lock([object.oid()], LockMode::Modify)?;
        let source = object.oid();
        let journal = self.snapshot().journal(source);
        let transaction = &self.context.transaction;
        let Some(path) = path else {
            return journal.failed().try_for_each(|number| transaction.set_entry(source, number, None));
        };
        let missing =
            || err!(UNDEFINED_OBJECT, "source \"{name}\" has no failed or duplicate file \"{path}\"");
        let (number, file) = journal.file(&path.into()).ok_or_else(missing)?;
        let doubt = match file.fate {
            FileOutcome::Failed { .. } => return transaction.set_entry(source, number, None),
            FileOutcome::Duplicate { .. } => LoadRisk::Repeated,
            FileOutcome::Doubted { doubt, .. } | FileOutcome::Approved { doubt } => doubt,
            FileOutcome::Processed { .. } | FileOutcome::Loaded { .. } => return Err(missing()),
        };
        let approved = FileEntry::new(
            &file.path,
            file.stamp,
            self.context.engine.clock.now_micros(),
            FileOutcome::Approved { doubt },
        );
        transaction.set_entry(source, number, Some(JournalEntry::File(Arc::new(approved))))
    }

    pub(super) fn create_flow(&mut self, create: &CreateFlow) -> Result<()> {
        let CreateFlow { name, or_replace, if_not_exists, source, rule, statements } = create;
        let (schema, taken) = self.place(Namespace::Flows, name)?;
        let old = match taken {
            Some(old) if *or_replace => {
                self.require_owner(&old)?;
                self.lock_to_change(&old)?;
                self.snapshot().flow(old.oid()).cloned()
            }
            Some(_) => {
                return self
                    .skip_or_fail(*if_not_exists, Namespace::Flows(schema).duplicate(&name.name.text));
            }
            None if self.snapshot().flows().count() >= MAX_FLOWS => {
                bail!(PROGRAM_LIMIT_EXCEEDED, "a server can have at most {MAX_FLOWS} flows")
            }
            None => None,
        };
        let source = source.as_ref().map(|name| sources::usable_source(name, &self.context)).transpose()?;
        if let Some(rule) = rule {
            let totals = source.as_ref().map(|_| SourceTotals::default());
            seine_binder::rule::bind(&rule.node, sources::rule_values(None, totals.as_ref()), &self.context)?;
        }
        check_statements(statements)
            .map_err(|error| error.without_position().context(format!("statements of flow \"{name}\"")))?;
        let kept = |name: &str| Ok((name.to_owned(), self.context.settings.get(name)?.to_owned()));
        let flow = Flow {
            oid: old.as_ref().map_or_else(|| self.new_oid(), |old| Ok(old.oid))?,
            schema,
            name: name.name.text.clone(),
            access: old
                .as_ref()
                .map_or_else(|| Access::owned_by(self.context.user), |old| old.access.clone()),
            comment: old.as_ref().and_then(|old| old.comment.clone()),
            source: source.map(|source| source.oid),
            rule: rule.as_ref().map(|rule| rule.text.clone()),
            statements: statements.clone(),
            settings: KEPT_SETTINGS.into_iter().map(kept).collect::<Result<_>>()?,
            held: old.as_ref().is_some_and(|old| old.held),
            requests: old.as_ref().map_or(0, |old| old.requests),
        };
        self.put(flow)
    }

    pub(super) fn control_flow(
        &mut self,
        name: &QualifiedName,
        if_exists: bool,
        action: FlowAction,
    ) -> Result<()> {
        let Some(Object::Flow(flow)) = self.find_and_lock(ObjectKind::Flow, name)? else {
            return self.skip_or_fail(if_exists, self.not_found(ObjectKind::Flow, name));
        };
        let mut flow = Flow::clone(&flow);
        match action {
            FlowAction::Hold => flow.held = true,
            FlowAction::Release => flow.held = false,
            FlowAction::Trigger => flow.requests += 1,
        }
        self.put(flow)
    }
}

/// Rejects statements that could never run in a flow. Names are not resolved, since one statement may create what the
/// next uses.
fn check_statements(text: &str) -> Result<()> {
    let statements = seine_parser::statements(text)?;
    if statements.is_empty() {
        bail!(INVALID_OBJECT_DEFINITION, "a flow needs at least one statement");
    }
    for statement in &statements {
        match &statement.node {
            Statement::Transaction(
                TransactionControl::Set(_) | TransactionControl::SetConstraints { .. },
            ) => {}
            Statement::Transaction(_) => {
                return Err(err!(INVALID_OBJECT_DEFINITION, "a flow cannot control its own transaction")
                    .detail("All of its statements run in one transaction."));
            }
            Statement::Copy(copy)
                if copy.file.is_none()
                    && !matches!(copy.direction, CopyDirection::From { source: Some(_), .. }) =>
            {
                bail!(INVALID_OBJECT_DEFINITION, "a flow has no STDIN or STDOUT to COPY with")
            }
            alone if statements.len() > 1 && runs_alone(alone) => {
                bail!(INVALID_OBJECT_DEFINITION, "{} must be the only statement of its flow", statement.text)
            }
            _ => {}
        }
    }
    Ok(())
}

/// Whether a statement cannot be part of a longer transaction.
pub(crate) fn runs_alone(statement: &Statement) -> bool {
    matches!(statement, Statement::Vacuum { vacuum: true, .. } | Statement::Backup { .. })
}
