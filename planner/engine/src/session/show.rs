//! SHOW.

use std::sync::Arc;

use seine_types::settings::Definition;
use seine_types::{Result, Type};

use crate::context::StatementContext;
use crate::session::rows::ResultRows;
use crate::session::{ResultField, Session};

/// The columns of SHOW; no name is SHOW ALL.
pub(super) fn shown_fields(name: Option<&str>, context: &StatementContext) -> Vec<ResultField> {
    let names = match name {
        Some(name) => vec![Definition::find(name).map_or(name, |definition| definition.name)],
        None => vec!["name", "setting", "description"],
    };
    names.into_iter().map(|name| ResultField::new(name, Type::Text, context)).collect()
}

impl Session {
    pub(super) fn show(&mut self, name: Option<&str>) -> Result<ResultRows> {
        let context = Arc::new(self.utility_context()?);
        let mut rows = match name {
            Some(name) => vec![vec![context.settings.get(name)?]],
            None => context
                .settings
                .all()
                .map(|(setting, value)| vec![setting.name, value, setting.description])
                .collect(),
        };
        rows.sort_by_key(|row| row[0].to_lowercase());
        ResultRows::of_text(shown_fields(name, &context), &rows, "SHOW", &context)
    }
}
