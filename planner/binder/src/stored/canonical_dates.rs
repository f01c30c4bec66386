//! Rewrites date and time literals in a canonical form, in SQL that is about to be stored.
//!
//! The meaning of `'2024-01-02 09:00'`, `'1/2/2024'` and `'now'` depends on the session that reads them,
//! which stored SQL must not. To learn which quoted literals are dates or times, they are *probed*: the text
//! is bound once with each of them as a parameter, whose type is then inferred like any other's.

use std::sync::Arc;

use seine_parser::syntax::WithSource;
use seine_plan::QueryContext;
use seine_types::settings::Settings;
use seine_types::{Category, EvalContext, Result, Type};

use crate::scope::Binder;
use crate::scope::references::{ProbedLiterals, References};

/// A quoted literal, and the type that was inferred for it.
pub(crate) struct TypedLiteral {
    pub(crate) position: usize,
    pub(crate) text: String,
    pub(crate) ty: Type,
}

/// The text with its dates and times in canonical form; `None` if they all are already.
pub(crate) fn with_canonical_dates<T>(
    sql: &WithSource<T>,
    context: &QueryContext,
    bind: impl FnOnce(&mut Binder<'_>) -> Result<()>,
) -> Result<Option<String>> {
    let mut binder = Binder::unchecked(context, Some(&[]));
    binder.names.references =
        Some(References { probes: Some(ProbedLiterals::new()), ..References::default() });
    // The caller binds the text again, and reports what is wrong with it.
    if bind(&mut binder).is_err() {
        return Ok(None);
    }
    let literals = binder.probed_literals();

    let mut settings = Settings::clone(&context.settings);
    settings.set("datestyle", "ISO")?;
    let iso = EvalContext { settings: Arc::new(settings), ..EvalContext::clone(context) };
    let mut text = sql.text.clone();
    for TypedLiteral { position, text: written, ty } in
        literals.iter().filter(|literal| is_date_or_time(&literal.ty))
    {
        let start = position.saturating_sub(sql.start);
        let quoted = format!("'{written}'");
        if text.get(start..).is_some_and(|rest| rest.starts_with(&quoted)) {
            let value = seine_types::parse_text(written, ty, context)?;
            let plain = seine_types::to_text(&value, ty, &iso)?;
            // The caller repeats this until nothing changes. That ends, because only a text that parses back
            // to the same value is used.
            if seine_types::parse_text(&plain, ty, context).is_ok_and(|read| read == value) {
                text.replace_range(start..start + quoted.len(), &format!("'{plain}'"));
            }
        }
    }
    Ok((text != sql.text).then_some(text))
}

fn is_date_or_time(ty: &Type) -> bool {
    seine_types::category(ty.element().unwrap_or(ty)) == Category::DateTime
}

impl Binder<'_> {
    /// The position, text and inferred type of each literal that was probed, from the last to the first.
    pub(crate) fn probed_literals(self) -> Vec<TypedLiteral> {
        let probes = self.names.references.and_then(|references| references.probes).unwrap_or_default();
        let typed = probes.into_iter().zip(self.parameters.unwrap_or_default());
        let mut literals: Vec<_> =
            typed.map(|((position, text), ty)| TypedLiteral { position, text, ty }).collect();
        literals.sort_by_key(|literal| std::cmp::Reverse(literal.position));
        literals.dedup_by_key(|literal| literal.position);
        literals
    }

    /// Probed literals with the same text and type must still compare equal, as for GROUP BY, so they all use
    /// the first one's parameter. Any other parameter's index is returned as it is.
    pub(crate) fn canonical_probe(&mut self, index: usize, ty: &Type) -> usize {
        let Some(References { probes: Some(probes), first_probes, .. }) = &mut self.names.references else {
            return index;
        };
        probes
            .get(index)
            .map_or(index, |(_, text)| *first_probes.entry((text.clone(), ty.clone())).or_insert(index))
    }

    /// If literals are being probed, returns the number of a new parameter that stands for this one.
    pub(crate) fn probe_literal(&mut self, literal: &str, position: usize) -> Option<usize> {
        let references = self.names.references.as_mut()?;
        let probes = references.probes.as_mut()?;
        // Every date or time has a digit, or is a word for the present.
        let words = ["now", "today", "tomorrow", "yesterday"];
        let is_wanted = match &references.probed_label {
            Some(label) => literal.replace('\\', "").contains(&label.replace('\\', "")),
            None => {
                literal.contains(|c: char| c.is_ascii_digit())
                    || words.contains(&literal.trim().to_lowercase().as_str())
            }
        };
        if !is_wanted {
            return None;
        }
        probes.push((position, literal.to_owned()));
        Some(probes.len())
    }
}
