//! Where each family of functions declares its members.

use std::sync::Arc;

use arrow::array::ArrayRef;
use seine_types::ctype::Ctype;
use seine_types::{Result, Type};

use crate::function::{Body, Function, Kernel};
use crate::kernel::{Invocation, RowKernel, SetBatch, SetKernel, SetRows, dynamic_rows, dynamic_set};
use crate::kernel::{LARGE_VALUE_BYTES, interruptible};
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
    /// What is being declared differs from the usual in how large a value makes a long call.
    large_bytes: Option<usize>,
    /// What is being declared belongs to PostGIS.
    for_postgis: bool,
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

    /// Declares functions whose calls are long from this size of argument on. See `kernel::interrupt`.
    pub(super) fn long_from(&mut self, large_bytes: usize, declare: fn(&mut Self)) {
        let outer = self.large_bytes.replace(large_bytes);
        declare(self);
        self.large_bytes = outer;
    }

    /// Declares functions whose time does not grow with the size of their arguments.
    pub(super) fn in_constant_time(&mut self, declare: fn(&mut Self)) {
        self.long_from(usize::MAX, declare);
    }

    pub(super) fn in_postgis(&mut self, declare: fn(&mut Self)) {
        self.for_postgis = true;
        declare(self);
        self.for_postgis = false;
    }

    /// Functions that need the server may change its state, so a statement always waits for them.
    fn kernel<T: Send + 'static>(
        &self,
        kernel: impl Fn(&Invocation<'_>) -> Result<T> + Send + Sync + 'static,
    ) -> Kernel<T> {
        match self.large_bytes.unwrap_or(LARGE_VALUE_BYTES) {
            large_bytes if large_bytes < usize::MAX && !self.for_server => interruptible(kernel, large_bytes),
            _ => Arc::new(kernel),
        }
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
        self.add(name, signature, Body::Scalar(self.kernel(kernel)))
    }

    /// Declares a set-returning function: `set("json_each", "json -> (key text, value json)", kernel)`.
    pub fn set(
        &mut self,
        name: &'static str,
        signature: &str,
        kernel: impl Fn(&Invocation<'_>) -> Result<SetRows> + Send + Sync + 'static,
    ) -> &mut Function {
        self.add(name, signature, Body::Set(self.kernel(kernel)))
    }

    /// Declares a set-returning function whose kernel takes many rows of arguments, and always at least one.
    pub(super) fn batched_set(
        &mut self,
        name: &'static str,
        signature: &str,
        kernel: impl Fn(&Invocation<'_>) -> Result<SetBatch> + Copy + Send + Sync + 'static,
    ) -> &mut Function {
        let batches = self.kernel(kernel);
        let function =
            self.set(name, signature, move |call| Ok(Box::new(std::iter::once(Ok(kernel(call)?.columns)))));
        function.set_batches = Some(batches);
        function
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
        self.batched_set(name, signature, move |call| dynamic_set(call, true, ctype, kernel))
    }

    pub(super) fn dynamic_set_with_nulls(&mut self, name: &'static str, signature: &str, kernel: SetKernel) {
        let ctype = self.ctype();
        self.batched_set(name, signature, move |call| dynamic_set(call, false, ctype, kernel)).takes_nulls();
    }

    fn add(&mut self, name: &'static str, signature: &str, body: Body) -> &mut Function {
        let position = self.functions.len();
        let mut function = Function {
            needs_server: self.for_server,
            ctype: self.ctype,
            cost: self.cost,
            is_postgis: self.for_postgis,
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
