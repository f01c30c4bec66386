//! The binder's result: a statement that is ready to run or to be described.

use seine_plan::{Plan, Var, Vars};
use seine_types::collation::{self, Collation};
use seine_types::{Oid, Result, Type, bail, err};

use crate::scope::collation::{Derivation, indeterminate};
use crate::scope::{Binder, BoundQuery, Column};
use crate::steps::Effects;

/// A statement that is ready to run.
#[derive(Debug)]
pub struct BoundStatement {
    /// Gives exactly `columns`, in order.
    pub plan: Plan,
    pub vars: Vars,
    pub columns: Vec<OutputColumn>,
    /// The type of every parameter, given or inferred.
    pub parameters: Vec<Type>,
    pub effects: Effects,
}

#[derive(Clone, Debug)]
pub struct OutputColumn {
    pub name: String,
    pub var: Var,
    /// The relation and column number, if this is a plain column of one.
    pub origin: Option<(Oid, i16)>,
    pub(crate) collation: Derivation,
}

/// The parameter types and result columns of a prepared statement.
pub struct StatementDescription {
    pub parameters: Vec<Type>,
    pub columns: Vec<OutputColumn>,
}

impl StatementDescription {
    pub(crate) fn of(BoundStatement { parameters, columns, .. }: BoundStatement) -> Self {
        Self { parameters, columns }
    }
}

impl OutputColumn {
    /// What a column of a table or a view records, if it is made from this one.
    pub fn recorded_collation(&self) -> Result<Option<Collation>> {
        if let Derivation::Conflict(..) = self.collation {
            return Err(indeterminate(&format!("no collation was derived for column \"{}\"", self.name)));
        }
        Ok(self.collation.collation().and_then(|derived| collation::recorded(derived, &self.var.ty)))
    }
}

impl Binder<'_> {
    pub(crate) fn finish(self, output: BoundQuery) -> Result<BoundStatement> {
        let parameters = self.parameters.unwrap_or_default();
        if let Some(index) = parameters.iter().position(|ty| *ty == Type::Unknown) {
            bail!(INDETERMINATE_DATATYPE, "could not determine data type of parameter ${}", index + 1);
        }
        if let Some((index, position)) = self.untyped_parameter {
            let error =
                err!(AMBIGUOUS_PARAMETER, "could not determine data type of parameter ${}", index + 1);
            return Err(error.at(position));
        }
        let columns = output.columns.into_iter().zip(output.plan.columns());
        let columns = columns.map(|(Column { name, origin, collation, .. }, var)| OutputColumn {
            name,
            var,
            origin,
            collation,
        });
        Ok(BoundStatement {
            columns: columns.collect(),
            plan: output.plan,
            vars: self.vars,
            parameters,
            effects: self.effects,
        })
    }
}
