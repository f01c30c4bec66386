//! Answers what the lower crates ask about the catalog and the session.

use std::fmt::Debug;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use seine_binder::{postgis, row_type_of, visible_enum};
use seine_functions::FunctionCatalog;
use seine_plan::{QueryHost, SystemRelation};
use seine_types::collation::Locale;
use seine_types::settings::Severity;
use seine_types::{
    Error, EvalContext, EvalHost, Label, Oid, RegKind, Result, SeededRandom, Type, quote_identifier, row_type,
};

use super::{StatementContext, StatementState};

/// The system relations and functions. They describe the whole server, so they are built on this module, and a
/// statement reaches them through this trait.
pub(crate) trait SystemCatalog: Debug + Send + Sync {
    /// Every built-in function.
    fn functions(&self) -> Arc<FunctionCatalog>;
    fn lookup(&self, schema: Oid, name: &str) -> Option<&'static SystemRelation>;
    fn require_readable(
        &self,
        user: Oid,
        relation: &SystemRelation,
        context: &StatementContext,
    ) -> Result<()>;
    /// Parses a value of a `reg*` type, such as `regclass`.
    fn object_oid(&self, kind: RegKind, text: &str, context: &StatementContext) -> Result<Oid>;
    /// Prints a value of a `reg*` type.
    fn object_name(&self, kind: RegKind, oid: Oid, context: &StatementContext) -> Option<String>;
}

pub(super) struct ContextHost {
    pub(super) state: StatementState,
    /// A copy of the context that owns this host, built on first use. Pointing at the original would be a reference
    /// cycle.
    context: OnceLock<Arc<StatementContext>>,
}

impl ContextHost {
    pub(super) fn new(state: StatementState) -> Self {
        Self { state, context: OnceLock::new() }
    }

    pub(super) fn context(&self) -> &Arc<StatementContext> {
        self.context.get_or_init(|| Arc::new(self.state.clone().into_context()))
    }
}

impl EvalHost for ContextHost {
    fn enum_labels(&self, ty: Oid) -> Option<&[Label]> {
        Some(&self.state.snapshot.enumeration(ty)?.labels)
    }

    fn enum_array_oid(&self, ty: Oid) -> Option<Oid> {
        Some(self.state.snapshot.enumeration(ty)?.array_oid)
    }

    fn enum_name(&self, ty: Oid) -> Option<String> {
        let found = self.state.snapshot.enumeration(ty)?;
        let name = quote_identifier(&found.name);
        Some(match self.state.snapshot.schema(found.schema) {
            Some(schema) if visible_enum(&found.name, self.context()) != Some(ty) => {
                format!("{}.{name}", quote_identifier(&schema.name))
            }
            _ => name.into_owned(),
        })
    }

    fn row_type_name(&self, relation: Oid) -> Option<String> {
        let relation = self.state.snapshot.relation(relation)?;
        Some(self.object_name(RegKind::Class, relation.oid).unwrap_or_default())
    }

    fn user_type(&self, oid: Oid) -> Option<Type> {
        let snapshot = &self.state.snapshot;
        let of_relation = || {
            let relation = snapshot.relation(row_type::relation(oid)?)?;
            Some((row_type_of(relation)?, row_type::oid(relation.oid)))
        };
        let of_enum = || {
            let found = snapshot.enumerations().find(|found| [found.oid, found.array_oid].contains(&oid))?;
            Some((Type::Enum(found.oid), found.oid))
        };
        let (element, element_oid) = of_relation().or_else(of_enum)?;
        Some(if oid == element_oid { element } else { Type::array_of(element) })
    }

    fn column_type(&self, schema: Option<&str>, relation: &str, column: &str) -> Option<&Type> {
        let context = self.context();
        let schemas = match schema {
            None => context.search_path(),
            Some(schema) => vec![context.find_schema(schema)?.oid],
        };
        let relation = context.snapshot.relation(context.find_in(&schemas, relation)?.oid())?;
        Some(&relation.columns.iter().find(|found| found.name == column)?.ty)
    }

    fn postgis_qualifier(&self) -> Option<&str> {
        postgis::qualifier(self.context())
    }

    fn object_oid(&self, kind: RegKind, text: &str) -> Result<Oid> {
        self.state.engine.system_catalog.object_oid(kind, text, self.context())
    }

    fn object_name(&self, kind: RegKind, oid: Oid) -> Option<String> {
        self.state.engine.system_catalog.object_name(kind, oid, self.context())
    }

    fn lc_ctype(&self) -> Locale {
        self.state.snapshot.database(self.state.database).map(|own| own.lc_ctype).unwrap_or_default()
    }

    fn send_notice(&self, severity: Severity, body: Error) {
        self.state.backend.send_notice(severity, body);
    }

    fn seeded_random(&self) -> &Mutex<Option<SeededRandom>> {
        &self.state.backend.seeded
    }
}

impl QueryHost for ContextHost {
    fn system_relation(&self, schema: Oid, name: &str) -> Option<&'static SystemRelation> {
        self.state.engine.system_catalog.lookup(schema, name)
    }

    fn require_readable(&self, user: Oid, relation: &SystemRelation) -> Result<()> {
        self.state.engine.system_catalog.require_readable(user, relation, self.context())
    }

    fn with_latest_settings(&self) -> Arc<EvalContext> {
        self.context().with_latest_settings().eval.clone()
    }
}
