//! Fixes the meaning of dates and times in SQL that is about to be stored.
//!
//! `'2024-01-02 09:00'`, `'1/2/2024'` and `'now'` depend on the session that reads them, so they are
//! respelled in a form that does not. To learn which quoted literals are dates or times, the text is
//! bound once with each as a parameter, whose type is then inferred like any other's.

use std::sync::Arc;

use seine_parser::syntax::Sourced;
use seine_plan::QueryContext;
use seine_types::settings::Settings;
use seine_types::{Category, EvalContext, Result, Type};

use crate::Binder;
use crate::names::Notes;

/// The literals that stand as parameters: each one's position and value, in the parameters' order.
pub(super) type Probes = Vec<(usize, String)>;

/// The text with its dates and times respelled; `None` if none needs it.
pub(super) fn frozen<T>(
    sql: &Sourced<T>,
    context: &QueryContext,
    bind: impl FnOnce(&mut Binder<'_>) -> Result<()>,
) -> Result<Option<String>> {
    let mut binder = Binder::unchecked(context, Some(&[]));
    binder.names.notes = Some(Notes { probes: Some(Probes::new()), ..Notes::default() });
    // The caller binds the text again, and reports what is wrong with it.
    if bind(&mut binder).is_err() {
        return Ok(None);
    }
    let literals = binder.probed_literals();

    let mut settings = Settings::clone(&context.settings);
    settings.set("datestyle", "ISO")?;
    let iso = EvalContext { settings: Arc::new(settings), ..EvalContext::clone(context) };
    let mut text = sql.text.clone();
    for (position, written, ty) in literals.iter().filter(|(.., ty)| is_date_or_time(ty)) {
        let start = position.saturating_sub(sql.start);
        let quoted = format!("'{written}'");
        if text.get(start..).is_some_and(|rest| rest.starts_with(&quoted)) {
            let value = seine_types::parse_text(written, ty, context)?;
            let plain = seine_types::to_text(&value, ty, &iso)?;
            // The caller repeats this until nothing changes, which a spelling that reads back ensures.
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
    pub(super) fn probed_literals(self) -> Vec<(usize, String, Type)> {
        let probes = self.names.notes.and_then(|notes| notes.probes).unwrap_or_default();
        let typed = probes.into_iter().zip(self.parameters.unwrap_or_default());
        let mut literals: Vec<_> = typed.map(|((position, text), ty)| (position, text, ty)).collect();
        literals.sort_by_key(|(position, ..)| std::cmp::Reverse(*position));
        literals.dedup_by_key(|(position, ..)| *position);
        literals
    }

    /// Literals of one text and type must still be seen to be equal, as by GROUP BY, so the first
    /// one's parameter stands for them all. Any other parameter stands for itself.
    pub(super) fn first_equal_probe(&mut self, index: usize, ty: &Type) -> usize {
        let Some(Notes { probes: Some(probes), first_probes, .. }) = &mut self.names.notes else {
            return index;
        };
        probes
            .get(index)
            .map_or(index, |(_, text)| *first_probes.entry((text.clone(), ty.clone())).or_insert(index))
    }

    /// The number of the parameter that stands for a quoted literal, while types are being learnt.
    pub(super) fn probe(&mut self, literal: &str, position: usize) -> Option<usize> {
        let notes = self.names.notes.as_mut()?;
        let probes = notes.probes.as_mut()?;
        // Every date or time has a digit, or is a word for the present.
        let words = ["now", "today", "tomorrow", "yesterday"];
        let is_wanted = match &notes.probed_label {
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
