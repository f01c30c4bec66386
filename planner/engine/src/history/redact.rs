//! Removes passwords from the statement text that appears in `pg_stat_activity`, the history and the log.

use std::borrow::Cow;

use seine_parser::secret;
use seine_parser::syntax::{DdlStatement, Statement};
use seine_types::Error;

/// A longer text is cut short.
const MAX_TEXT_BYTES: usize = 8192;

pub(crate) fn shown_text<'a>(statement: &Statement, text: &'a str) -> Cow<'a, str> {
    match redacted(statement, text) {
        Some(redacted) => shortened(&redacted).into_owned().into(),
        None => shortened(text),
    }
}

/// What to show in place of a statement that may hold a password.
fn redacted(statement: &Statement, text: &str) -> Option<String> {
    match statement {
        Statement::Define(definition) => match &**definition {
            DdlStatement::CreateRole { .. } => Some("CREATE ROLE ...".into()),
            DdlStatement::AlterRole { .. } => Some("ALTER ROLE ...".into()),
            // The body may be spelled with escapes, and may not parse.
            DdlStatement::CreateFlow(flow) if secret::role_statement(&flow.statements).is_some() => {
                Some(cut(text, text.find(['\'', '$'])?))
            }
            DdlStatement::AlterSetting { name: Some(name), .. } if is_secret_setting(name) => {
                Some(format!("ALTER ... SET {name} ..."))
            }
            _ => None,
        },
        Statement::Set { name, .. } if is_secret_setting(name) => Some(format!("SET {name} ...")),
        Statement::Explain { statement, .. } => redacted(statement, text),
        _ => None,
    }
}

fn is_secret_setting(name: &str) -> bool {
    name.contains("password") || secret::secret_word(name).is_some()
}

fn cut(text: &str, end: usize) -> String {
    format!("{} ...", text[..end].trim_end())
}

/// Removes passwords from stored SQL of one or more statements, such as a flow's body.
pub(crate) fn without_passwords(text: &str) -> Cow<'_, str> {
    if secret::possible_password(text).is_none() {
        return text.into();
    }
    let statements = match seine_parser::statements(text) {
        Ok(statements) => statements,
        Err(error) => return unparsed(text, &error).0,
    };
    let redactions: Vec<_> =
        statements.iter().map(|statement| redacted(&statement.node, &statement.text)).collect();
    if redactions.iter().all(Option::is_none) {
        return text.into();
    }
    let shown = redactions
        .into_iter()
        .zip(statements)
        .map(|(redacted, statement)| redacted.unwrap_or(statement.text));
    shown.collect::<Vec<_>>().join("; ").into()
}

/// The text and the error to show for a statement that failed before it could run. If it may be
/// about a role, it is cut before any password, and the error's message is left out.
pub(crate) fn unparsed<'a>(text: &'a str, error: &Error) -> (Cow<'a, str>, Error) {
    let Some(end) = secret::possible_password(text) else { return (shortened(text), error.clone()) };
    let end = secret::role_statement(text).map_or(end, |start| start.min(end));
    let hidden = Error::new(error.state(), "not shown, since the statement may hold a password");
    (shortened(&cut(text, end)).into_owned().into(), hidden)
}

pub(super) fn shortened(text: &str) -> Cow<'_, str> {
    match text.len() > MAX_TEXT_BYTES {
        true => format!("{} ...", &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]).into(),
        false => text.into(),
    }
}
