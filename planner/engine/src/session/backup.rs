//! The BACKUP statement.

use std::num::NonZeroUsize;

use seine_parser::syntax::NamedOption;
use seine_tables::BackupOptions;
use seine_types::{Result, bail, err};

use super::Session;
use super::login::SessionKind;
use super::run::require_superuser;

impl Session {
    pub(super) fn back_up(&mut self, target: &str, options: &[NamedOption]) -> Result<()> {
        self.forbid_block("BACKUP")?;
        let context = self.utility_context()?;
        // A backup holds every database, and every role's password verifier.
        require_superuser("BACKUP", &context)?;
        if target.is_empty() {
            bail!(INVALID_PARAMETER_VALUE, "BACKUP needs the name of a folder");
        }
        let options = BackupOptions {
            now_micros: self.engine.clock.now_micros(),
            keep: kept_generations(options)?,
            may_take_over: self.session_kind == SessionKind::Client,
        };
        let Some(targets) = self.engine.backup_targets.get() else {
            bail!(FEATURE_NOT_SUPPORTED, "only a server can make a backup");
        };
        for warning in targets.back_up(&self.engine.store, target, options, &self.cancel)? {
            // A flow has no client to warn.
            tracing::error!(sqlstate = warning.state().code(), "backup: {warning}");
            context.warn(warning);
        }
        Ok(())
    }
}

fn kept_generations(options: &[NamedOption]) -> Result<Option<NonZeroUsize>> {
    let mut keep = None;
    for option in options {
        if option.name.text != "keep" {
            return Err(err!(INVALID_PARAMETER_VALUE, "unrecognized parameter \"{}\"", option.name)
                .hint("The only option of BACKUP is keep."));
        }
        let text = option.text()?;
        let count = text.parse().map_err(|_| {
            err!(INVALID_PARAMETER_VALUE, "invalid value for option \"keep\": {text}")
                .detail("It is the number of generations to keep, at least 1.")
        })?;
        if keep.replace(count).is_some() {
            bail!(SYNTAX_ERROR, "conflicting or redundant options");
        }
    }
    Ok(keep)
}
