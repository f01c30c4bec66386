//! Where each family of functions declares its members.

use std::sync::Arc;

use arrow::array::ArrayRef;
use seine_types::ctype::Ctype;
use seine_types::{Result, Type};

use crate::function::{Body, Function};
use crate::kernel::{Invocation, RowKernel, SetKernel, SetRows, dynamic_rows, dynamic_set};
use crate::properties::{Cost, Fallibility};
use crate::signature::Parameter;

/// Collects declarations for a [`crate::FunctionCatalog`].
#[derive(Default)]
pub struct FunctionRegistry {
    functions: Vec<Function>,
    /// What is being declared needs the server.
    for_server: bool,
    /// What is being declared looks at case or classes in this way.
    ctype: Option<Ctype>,
    cost: Cost,
}

impl FunctionRegistry {
    pub(crate) fn into_functions(self) -> Vec<Function> {
        self.functions
    }

    /// Declares a family of functions that only the server can compute.
    pub(super) fn on_server(&mut self, declare: fn(&mut Self)) {
        self.for_server = true;
        declare(self);
        self.for_server = false;
    }

    /// Declares a family of functions of one cost.
    pub(super) fn with_cost(&mut self, cost: Cost, declare: fn(&mut Self)) {
        let outer = std::mem::replace(&mut self.cost, cost);
        declare(self);
        self.cost = outer;
    }

    /// Declares functions whose results depend on the collation of their arguments.
    pub(super) fn for_each_ctype(&mut self, declare: fn(&mut Self)) {
        for ctype in [Ctype::Unicode, Ctype::Ascii] {
            self.ctype = Some(ctype);
            declare(self);
        }
        self.ctype = None;
    }

    /// The one that functions are being declared for.
    pub(super) fn ctype(&self) -> Ctype {
        self.ctype.unwrap_or_default()
    }

    /// Declares an immutable, strict function: `scalar("substr", "text, int4 -> text", kernel)`.
    pub fn scalar(
        &mut self,
        name: &'static str,
        signature: &str,
        kernel: impl Fn(&Invocation<'_>) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> &mut Function {
        self.add(name, signature, Body::Scalar(Arc::new(kernel)))
    }

    /// Declares a set-returning function: `set("json_each", "json -> (key text, value json)", kernel)`.
    pub fn set(
        &mut self,
        name: &'static str,
        signature: &str,
        kernel: impl Fn(&Invocation<'_>) -> Result<SetRows> + Send + Sync + 'static,
    ) -> &mut Function {
        self.add(name, signature, Body::Set(Arc::new(kernel)))
    }

    /// Declares a strict function whose kernel takes a dynamically typed row.
    pub(super) fn dynamic(
        &mut self,
        name: &'static str,
        signature: &str,
        kernel: RowKernel,
    ) -> &mut Function {
        let ctype = self.ctype();
        self.scalar(name, signature, move |call| dynamic_rows(call, true, ctype, kernel))
    }

    pub(super) fn dynamic_overloads(&mut self, name: &'static str, signatures: &[&str], kernel: RowKernel) {
        for signature in signatures {
            self.dynamic(name, signature, kernel);
        }
    }

    pub(super) fn dynamic_with_nulls(
        &mut self,
        name: &'static str,
        signature: &str,
        kernel: RowKernel,
    ) -> &mut Function {
        let ctype = self.ctype();
        self.scalar(name, signature, move |call| dynamic_rows(call, false, ctype, kernel)).takes_nulls()
    }

    /// Declares a strict set-returning function whose rows are no bigger than its arguments.
    pub(super) fn dynamic_set(
        &mut self,
        name: &'static str,
        signature: &str,
        kernel: SetKernel,
    ) -> &mut Function {
        let ctype = self.ctype();
        self.set(name, signature, move |call| dynamic_set(call, true, ctype, kernel))
    }

    pub(super) fn dynamic_set_with_nulls(&mut self, name: &'static str, signature: &str, kernel: SetKernel) {
        let ctype = self.ctype();
        self.set(name, signature, move |call| dynamic_set(call, false, ctype, kernel)).takes_nulls();
    }

    fn add(&mut self, name: &'static str, signature: &str, body: Body) -> &mut Function {
        let position = self.functions.len();
        let mut function = Function {
            needs_server: self.for_server,
            ctype: self.ctype,
            cost: self.cost,
            ..Function::new(name, signature, body)
        };
        // A built-in predicate counts as such a test unless it says otherwise, so that scans can use it to skip rows.
        if function.signature.result == Parameter::Exact(Type::Bool) {
            function.fallibility = Fallibility::UnlessTestingConstants;
        }
        self.functions.push(function);
        &mut self.functions[position]
    }
}
