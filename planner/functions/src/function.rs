//! A function's definition: its signature, its kernel, and what the planner may assume of it.

use std::fmt;
use std::sync::Arc;

use arrow::array::ArrayRef;
use seine_types::ctype::Ctype;
use seine_types::{Result, Type, Value};

use crate::handle::Handle;
use crate::kernel::{Invocation, SetBatch, SetRows};
use crate::properties::{Cost, Effect, Fallibility, FunctionTag, Monotonicity, RowEstimate, Volatility};
use crate::signature::Signature;

pub(crate) type Kernel<T> = Arc<dyn Fn(&Invocation<'_>) -> Result<T> + Send + Sync>;

pub enum Body {
    /// Gives an array of `Invocation::rows` rows in the result type's layout.
    Scalar(Kernel<ArrayRef>),
    /// Is invoked with one row. Gives a column for each field of a record result, else one.
    Set(Kernel<SetRows>),
}

/// Gives the exact result type for these coerced arguments, in place of the declared one.
pub type Refine = fn(&[ArgumentInfo<'_>], Type) -> Result<Type>;

/// What is known of an argument when its call is bound.
#[derive(Debug)]
pub struct ArgumentInfo<'a> {
    pub ty: &'a Type,
    pub constant: Option<&'a Value>,
    /// If the argument is a cast, its operand.
    pub cast_from: Option<Box<ArgumentInfo<'a>>>,
}

pub type FunctionHandle = Handle<Function>;

pub struct Function {
    pub name: &'static str,
    pub signature: Signature,
    /// For calls with `name => value`.
    pub parameter_names: &'static [&'static str],
    /// Values for the last parameters, where a call leaves them out.
    pub defaults: Vec<Value>,
    pub volatility: Volatility,
    pub effect: Option<Effect>,
    /// It may send the client a notice, so equal calls cannot share one result.
    pub sends_notices: bool,
    /// Any NULL argument gives NULL, or no rows. The kernel must see to it; the planner relies on it.
    pub strict: bool,
    pub fallibility: Fallibility,
    /// It reveals nothing of its arguments but by its result, so it may see rows that the user may not.
    pub leakproof: bool,
    pub monotonicity: &'static [Monotonicity],
    pub cost: Cost,
    pub row_estimate: Option<RowEstimate>,
    pub tag: Option<FunctionTag>,
    pub refine: Option<Refine>,
    /// It reads the session or the catalog, which a worker does not have.
    pub needs_server: bool,
    /// Set if it looks at case or classes of characters. It then has a twin for the other [`Ctype`].
    pub ctype: Option<Ctype>,
    /// The database's default collation picks the twin, whatever the collation of the arguments.
    pub ignores_collation: bool,
    /// Only the binder may call it: SQL cannot name it, and the catalogs do not list it.
    pub internal: bool,
    /// It lives in the schema of the PostGIS extension.
    pub is_postgis: bool,
    /// It compares text as bytes, so its arguments need no common collation.
    pub compares_bytes: bool,
    /// Of a set-returning function: gives the same rows as its body, for many rows of arguments at once.
    pub set_batches: Option<Kernel<SetBatch>>,
    pub body: Body,
}

impl Function {
    /// An immutable, strict function.
    pub(super) fn new(name: &'static str, signature: &str, body: Body) -> Self {
        Self {
            name,
            signature: Signature::parse(signature),
            parameter_names: &[],
            defaults: Vec::new(),
            volatility: Volatility::Immutable,
            effect: None,
            sends_notices: false,
            strict: true,
            fallibility: Fallibility::Possible,
            leakproof: false,
            monotonicity: &[],
            cost: Cost::default(),
            row_estimate: None,
            tag: None,
            refine: None,
            needs_server: false,
            ctype: None,
            ignores_collation: false,
            internal: false,
            is_postgis: false,
            compares_bytes: false,
            set_batches: None,
            body,
        }
    }

    pub fn stable(&mut self) -> &mut Self {
        self.volatility = Volatility::Stable;
        self
    }

    pub fn volatile(&mut self) -> &mut Self {
        self.volatility = Volatility::Volatile;
        self
    }

    pub fn effect(&mut self, effect: Effect) -> &mut Self {
        self.effect = Some(effect);
        self
    }

    pub fn sends_notices(&mut self) -> &mut Self {
        self.sends_notices = true;
        self
    }

    pub fn fallibility(&mut self, fallibility: Fallibility) -> &mut Self {
        self.fallibility = fallibility;
        self
    }

    pub fn infallible(&mut self) -> &mut Self {
        self.fallibility(Fallibility::Never)
    }

    /// An error would be a leak, so a leakproof function is infallible too.
    pub fn leakproof(&mut self) -> &mut Self {
        self.leakproof = true;
        self.infallible()
    }

    pub fn monotone(&mut self, monotonicity: &'static [Monotonicity]) -> &mut Self {
        self.monotonicity = monotonicity;
        self
    }

    pub fn row_estimate(&mut self, estimate: RowEstimate) -> &mut Self {
        self.row_estimate = Some(estimate);
        self
    }

    pub fn tag(&mut self, tag: impl Into<Option<FunctionTag>>) -> &mut Self {
        self.tag = tag.into();
        self
    }

    pub fn internal(&mut self) -> &mut Self {
        self.internal = true;
        self
    }

    pub fn under_default_collation(&mut self) -> &mut Self {
        self.ignores_collation = true;
        self
    }

    pub fn compares_bytes(&mut self) -> &mut Self {
        self.compares_bytes = true;
        self
    }

    pub fn takes_nulls(&mut self) -> &mut Self {
        self.strict = false;
        self
    }

    pub fn refine(&mut self, refine: Refine) -> &mut Self {
        self.refine = Some(refine);
        self
    }

    pub fn names(&mut self, names: &'static [&'static str]) -> &mut Self {
        self.parameter_names = names;
        self
    }

    pub fn defaults(&mut self, defaults: impl Into<Vec<Value>>) -> &mut Self {
        self.defaults = defaults.into();
        self
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
