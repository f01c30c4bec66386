//! SET and RESET.
//!
//! A session has two sets of values: those in force, and those that a commit keeps. SET changes both
//! and SET LOCAL only the first. A transaction and each savepoint remember both, for a rollback.

use std::sync::Arc;

use seine_parser::syntax::SetValue;
use seine_tables::catalog::Snapshot;
use seine_tables::transaction::Isolation;
use seine_types::settings::{Definition, Settings};
use seine_types::{Oid, Result, bail, err, quote_identifier};

use super::StatementContext;

/// The settings that last for one transaction, each with the one that gives its first value.
pub(crate) const MODES: [(&str, &str); 3] = [
    ("transaction_isolation", "default_transaction_isolation"),
    ("transaction_read_only", "default_transaction_read_only"),
    ("transaction_deferrable", "default_transaction_deferrable"),
];

#[derive(Clone, Debug)]
pub(crate) struct Variables {
    pub(crate) current: Arc<Settings>,
    /// Its transaction modes are those that the next transaction starts with.
    kept: Arc<Settings>,
    /// What RESET goes back to.
    pub(crate) initial: Arc<Settings>,
    /// The transaction has read something, so it can no longer become writable.
    pub(crate) modes_fixed: bool,
}

impl Variables {
    pub(crate) fn new(settings: Settings) -> Self {
        let initial = Arc::new(settings);
        Self { current: initial.clone(), kept: initial.clone(), initial, modes_fixed: false }
    }

    /// READ ONLY lasts only as long as the savepoint under which it was set.
    pub(crate) fn release_savepoint(&mut self, before: &Self) -> Result<()> {
        if self.current.read_only == before.current.read_only {
            return Ok(());
        }
        let name = "transaction_read_only";
        Arc::make_mut(&mut self.current).assign(name, before.current.get(name)?)
    }

    /// Forgets what was set only for the transaction that has ended.
    pub(crate) fn end_transaction(&mut self) {
        self.current = self.kept.clone();
        self.modes_fixed = false;
    }
}

/// Changes one setting; no value resets it.
pub(crate) fn set(context: &StatementContext, name: &str, value: Option<&str>, local: bool) -> Result<()> {
    let name = name.to_lowercase();
    check_may_set(&name, context.is_superuser())?;
    let mut variables = context.backend.variables.lock();
    let initial = variables.initial.clone();
    let value = value.unwrap_or_else(|| initial.get(&name).unwrap_or_default());
    let changed = |settings: &Settings| {
        let mut settings = settings.clone();
        assign(&mut settings, &name, value, &context.snapshot, context.backend.login).map(|()| settings)
    };
    let current = changed(&variables.current)?;
    if variables.modes_fixed && variables.current.read_only && !current.read_only {
        bail!(ACTIVE_SQL_TRANSACTION, "transaction read-write mode must be set before any query");
    }
    if name == "transaction_deferrable" && variables.modes_fixed {
        bail!(ACTIVE_SQL_TRANSACTION, "SET TRANSACTION [NOT] DEFERRABLE must be called before any query");
    }
    if name == "transaction_isolation" {
        context.transaction.set_isolation(isolation(&current)?)?;
    }
    if !local && MODES.iter().all(|(mode, _)| *mode != name) {
        let mut kept = changed(&variables.kept)?;
        take_default_modes(&mut kept)?;
        variables.kept = Arc::new(kept);
    }
    variables.current = Arc::new(current);
    Ok(())
}

pub(crate) fn check_may_set(name: &str, is_superuser: bool) -> Result<()> {
    if !is_superuser && Definition::needs_superuser(name) {
        bail!(INSUFFICIENT_PRIVILEGE, "permission denied to set parameter \"{name}\"");
    }
    Ok(())
}

/// RESET ALL, which leaves the user and the transaction's modes alone.
pub(crate) fn reset_all(context: &StatementContext) -> Result<()> {
    let variables = &mut *context.backend.variables.lock();
    for settings in [&mut variables.current, &mut variables.kept] {
        let mut reset = settings.reset_all(&variables.initial);
        reset.session_user = settings.session_user;
        reset.user = settings.user;
        for name in
            ["session_authorization", "role", "is_superuser"].into_iter().chain(MODES.map(|mode| mode.0))
        {
            reset.assign(name, settings.get(name)?)?;
        }
        *settings = Arc::new(reset);
    }
    take_default_modes(Arc::make_mut(&mut variables.kept))
}

pub(crate) fn take_default_modes(settings: &mut Settings) -> Result<()> {
    for (mode, default) in MODES {
        let value = settings.get(default)?.to_owned();
        settings.assign(mode, &value)?;
    }
    Ok(())
}

pub(crate) fn isolation(settings: &Settings) -> Result<Isolation> {
    Ok(match settings.get("transaction_isolation")? {
        "serializable" => Isolation::Serializable,
        "repeatable read" => Isolation::RepeatableRead,
        _ => Isolation::ReadCommitted,
    })
}

/// Sets a value on behalf of the role `login`, looking up and checking the two that name roles.
pub(crate) fn assign(
    settings: &mut Settings,
    name: &str,
    value: &str,
    snapshot: &Snapshot,
    login: Oid,
) -> Result<()> {
    let is_superuser = |oid| snapshot.is_superuser(oid);
    let named = || {
        let role = snapshot.role_named(value).map(|role| role.oid);
        role.ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "role \"{value}\" does not exist"))
    };
    settings.user = match (name, value) {
        ("session_authorization", _) => {
            settings.session_user = named()?;
            if settings.session_user != login && !is_superuser(login) {
                bail!(INSUFFICIENT_PRIVILEGE, "permission denied to set session authorization");
            }
            settings.assign("role", "none")?;
            settings.session_user
        }
        ("role", "none") => settings.session_user,
        ("role", _) if snapshot.is_member(settings.session_user, named()?) => named()?,
        ("role", _) => bail!(INSUFFICIENT_PRIVILEGE, "permission denied to set role \"{value}\""),
        _ => return settings.set(name, value),
    };
    settings.assign("is_superuser", &is_superuser(settings.user).to_string())?;
    settings.set(name, value)
}

/// Joins the values of a SET into the setting's text. `None` means DEFAULT.
pub(crate) fn set_value_text(name: &str, values: &[SetValue]) -> Result<Option<String>> {
    let (is_list, holds_names) = Definition::find(name).map_or((false, false), Definition::list);
    if values.len() > 1 && !is_list {
        bail!(INVALID_PARAMETER_VALUE, "SET {name} takes only one argument");
    }
    let texts = values.iter().map(|value| match value {
        SetValue::Text(text) if holds_names => Ok(quote_identifier(text).into_owned()),
        SetValue::Text(text) | SetValue::Number(text) => Ok(text.clone()),
        SetValue::Interval(text) => hours_east(text),
    });
    let texts = texts.collect::<Result<Vec<_>>>()?;
    Ok((!texts.is_empty()).then(|| texts.join(", ")))
}

/// Reads the `+05:30` of SET TIME ZONE INTERVAL.
fn hours_east(interval: &str) -> Result<String> {
    let text = interval.trim().trim_end_matches(['h', 'o', 'u', 'r', 's']).trim();
    let (hours, minutes) = text.split_once(':').unwrap_or((text, "0"));
    match (hours.parse::<f64>(), minutes.trim_end_matches(":00").parse::<u8>()) {
        (Ok(hours), Ok(minutes)) => Ok((hours + (f64::from(minutes) / 60.0).copysign(hours)).to_string()),
        _ => bail!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"TimeZone\": \"{interval}\""),
    }
}
