//! Statements about sources and flows.

use seine_types::Result;

use super::Parser;
use crate::syntax::{CreateFlow, CreateSource, DdlStatement, FlowAction, QualifiedName};

impl Parser<'_> {
    pub(super) fn create_source(&mut self) -> Result<DdlStatement> {
        let if_not_exists = self.consume("if not exists");
        let name = self.qualified_name()?;
        self.expect("from")?;
        let pattern = self.string()?;
        let options = self.storage_options()?;
        Ok(DdlStatement::CreateSource(CreateSource { name, if_not_exists, pattern, options }))
    }

    pub(super) fn create_flow(&mut self, or_replace: bool) -> Result<DdlStatement> {
        let if_not_exists = !or_replace && self.consume("if not exists");
        let name = self.qualified_name()?;
        let source = self.optional("on", Self::qualified_name)?;
        let rule = self.optional("when", |parser| parser.sourced(Self::expr))?;
        self.expect("as")?;
        let statements = self.string()?;
        Ok(DdlStatement::CreateFlow(CreateFlow { name, or_replace, if_not_exists, source, rule, statements }))
    }

    /// The rest of ALTER FLOW.
    pub(super) fn control_flow(&mut self, name: QualifiedName, if_exists: bool) -> Result<DdlStatement> {
        let action = self.expect_choice(&[("hold", FlowAction::Hold), ("release", FlowAction::Release)])?;
        Ok(DdlStatement::ControlFlow { name, if_exists, action })
    }

    pub(super) fn trigger_flow(&mut self) -> Result<DdlStatement> {
        self.expect("trigger flow")?;
        let name = self.qualified_name()?;
        Ok(DdlStatement::ControlFlow { name, if_exists: false, action: FlowAction::Trigger })
    }
}
