//! How functions are declared and found.

use std::fmt;
use std::sync::LazyLock;

use arrow::array::ArrayRef;
use foldhash::HashMap;
use seine_storage::Result;
use seine_storage::types::{RegKind, Type, Value};

use super::Invocation;
use crate::plan::Expr;
use crate::types::ctype::Ctype;

/// A declared parameter or result type.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Parameter {
    /// Modifiers are ignored. An argument for `numeric` arrives as `NumericForm::Free`, unless the
    /// function has a `refine` step, which gets numerics and integers made numeric in their own form.
    Exact(Type),
    /// Any type, unrelated to the other arguments; an unknown literal arrives as text.
    Any,
    AnyElement,
    AnyNonArray,
    AnyEnum,
    AnyArray,
    AnyCompatible,
    AnyCompatibleArray,
    AnyRecord,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Volatility {
    Immutable,
    /// The same throughout one statement.
    Stable,
    Volatile,
}

/// What calls in one statement may share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// The sequence that the first argument names, or any if there is none.
    Sequences,
    Seed,
    Settings,
    AdvisoryLocks,
    Clock,
}

/// Why the order of a function's calls matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Reads(State),
    Changes(State),
    /// Changes the seed, if one has been set.
    Draws,
}

type Kernel<T> = Box<dyn Fn(&Invocation<'_>) -> Result<T> + Send + Sync>;

/// The rows of a set-returning function for one row of arguments, a chunk of columns at a time.
pub(crate) type SetRows = Box<dyn Iterator<Item = Result<Vec<ArrayRef>>> + Send>;

pub(crate) enum Body {
    /// Gives an array of `Invocation::rows` rows in the result type's layout.
    Scalar(Kernel<ArrayRef>),
    /// Is invoked with one row. Gives a column for each field of a record result, else one.
    Set(Kernel<SetRows>),
}

/// Gives the exact result type for these coerced arguments, in place of the declared one.
pub(crate) type Refine = fn(&[Expr], Type) -> Result<Type>;

pub(crate) struct Signature {
    pub(crate) parameters: Vec<Parameter>,
    /// The last parameter may repeat. Each argument reaches the kernel by itself.
    pub(crate) variadic: bool,
    pub(crate) result: Parameter,
}

pub(crate) struct Function {
    pub(crate) name: &'static str,
    pub(crate) signature: Signature,
    /// For calls with `name => value`.
    pub(crate) parameter_names: &'static [&'static str],
    /// Values for the last parameters, where a call leaves them out.
    pub(crate) defaults: Vec<Value>,
    pub(crate) volatility: Volatility,
    pub(crate) effect: Option<Effect>,
    /// Any NULL argument gives NULL, or no rows. The kernel must see to it; the planner relies on it.
    pub(crate) strict: bool,
    pub(crate) refine: Option<Refine>,
    /// It reads the session or the catalog, which a worker does not have.
    pub(crate) needs_server: bool,
    /// Set if it looks at case or classes of characters. It then has a twin for the other [`Ctype`].
    pub(crate) ctype: Option<Ctype>,
    /// The database's default collation picks the twin, whatever the collation of the arguments.
    pub(crate) ignores_collation: bool,
    /// Only the binder may call it: SQL cannot name it, and the catalogs do not list it.
    pub(crate) internal: bool,
    pub(crate) body: Body,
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
            strict: true,
            refine: None,
            needs_server: false,
            ctype: None,
            ignores_collation: false,
            internal: false,
            body,
        }
    }

    /// The twin of one of [`Table::overloads`] for a collation's `ctype`.
    pub(crate) fn under(&'static self, ctype: Ctype) -> &'static Self {
        let namesakes = Table::overloads(self.name).iter().filter(|namesake| namesake.ctype.is_some());
        let mut twins = namesakes.zip(Table::ascii_twins(self.name)).filter(|_| ctype == Ctype::Ascii);
        twins.find(|(namesake, _)| *namesake == self).map_or(self, |(_, twin)| twin)
    }

    pub(crate) fn stable(&mut self) -> &mut Self {
        self.volatility = Volatility::Stable;
        self
    }

    pub(crate) fn volatile(&mut self) -> &mut Self {
        self.volatility = Volatility::Volatile;
        self
    }

    pub(crate) fn effect(&mut self, effect: Effect) -> &mut Self {
        self.effect = Some(effect);
        self
    }

    pub(crate) fn internal(&mut self) -> &mut Self {
        self.internal = true;
        self
    }

    pub(crate) fn under_default_collation(&mut self) -> &mut Self {
        self.ignores_collation = true;
        self
    }

    pub(crate) fn takes_nulls(&mut self) -> &mut Self {
        self.strict = false;
        self
    }

    pub(crate) fn refine(&mut self, refine: Refine) -> &mut Self {
        self.refine = Some(refine);
        self
    }

    pub(crate) fn names(&mut self, names: &'static [&'static str]) -> &mut Self {
        self.parameter_names = names;
        self
    }

    pub(crate) fn defaults(&mut self, defaults: impl Into<Vec<Value>>) -> &mut Self {
        self.defaults = defaults.into();
        self
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

#[derive(Default)]
pub(crate) struct Table {
    by_name: HashMap<&'static str, Vec<Function>>,
    /// For each function in `by_name` that has a `ctype`, in the same order.
    ascii_twins: HashMap<&'static str, Vec<Function>>,
    /// What is being declared needs the server.
    for_server: bool,
    /// What is being declared looks at case or classes in this way.
    ctype: Option<Ctype>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table::default();
    super::declare(&mut table);
    table
});

impl Table {
    /// Every function or operator of this name.
    pub(crate) fn overloads(name: &str) -> &'static [Function] {
        TABLE.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn ascii_twins(name: &str) -> &'static [Function] {
        TABLE.ascii_twins.get(name).map_or(&[], Vec::as_slice)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub(crate) fn all() -> impl Iterator<Item = &'static Function> {
        TABLE.by_name.values().flatten().filter(|function| !function.internal)
    }

    /// Declares a family of functions that only the server can compute.
    pub(super) fn on_server(&mut self, declare: fn(&mut Self)) {
        self.for_server = true;
        declare(self);
        self.for_server = false;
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
    pub(crate) fn scalar(
        &mut self,
        name: &'static str,
        signature: &str,
        kernel: impl Fn(&Invocation<'_>) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> &mut Function {
        self.add(name, signature, Body::Scalar(Box::new(kernel)))
    }

    /// Declares a set-returning function: `set("json_each", "json -> (key text, value json)", kernel)`.
    pub(crate) fn set(
        &mut self,
        name: &'static str,
        signature: &str,
        kernel: impl Fn(&Invocation<'_>) -> Result<SetRows> + Send + Sync + 'static,
    ) -> &mut Function {
        self.add(name, signature, Body::Set(Box::new(kernel)))
    }

    fn add(&mut self, name: &'static str, signature: &str, body: Body) -> &mut Function {
        let functions =
            if self.ctype == Some(Ctype::Ascii) { &mut self.ascii_twins } else { &mut self.by_name };
        let overloads = functions.entry(name).or_default();
        let position = overloads.len();
        overloads.push(Function {
            needs_server: self.for_server,
            ctype: self.ctype,
            ..Function::new(name, signature, body)
        });
        &mut overloads[position]
    }
}

impl Signature {
    /// Reads `"text, any... -> text"`. Signatures are constants, so a bad one is a bug and panics.
    pub(crate) fn parse(text: &str) -> Self {
        let (parameters, result) = text.split_once("->").expect("a signature has an arrow");
        let parameters = parameters.trim();
        let listed = parameters.trim_end_matches("...").split(',').filter(|name| !name.is_empty());
        Self {
            parameters: listed.map(Parameter::parse).collect(),
            variadic: parameters.ends_with("..."),
            result: Parameter::parse(result),
        }
    }
}

impl Parameter {
    fn parse(name: &str) -> Self {
        match name.trim() {
            "any" => Self::Any,
            "anyelement" => Self::AnyElement,
            "anynonarray" => Self::AnyNonArray,
            "anyenum" => Self::AnyEnum,
            "anyarray" => Self::AnyArray,
            "anycompatible" => Self::AnyCompatible,
            "anycompatiblearray" => Self::AnyCompatibleArray,
            "record" => Self::AnyRecord,
            name => Self::Exact(exact_type(name)),
        }
    }
}

pub(crate) fn exact_type(name: &str) -> Type {
    if let Some(fields) = name.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) {
        let fields = fields.split(',').filter_map(|field| field.trim().split_once(' '));
        return Type::Record(fields.map(|(name, ty)| (name.to_owned(), exact_type(ty))).collect());
    }
    if let Some(element) = name.strip_suffix("[]") {
        return Type::array_of(exact_type(element));
    }
    match name {
        "bool" => Type::Bool,
        "int2" => Type::Int2,
        "int4" => Type::Int4,
        "int8" => Type::Int8,
        "float4" => Type::Float4,
        "float8" => Type::Float8,
        "numeric" => Type::NUMERIC,
        "text" => Type::Text,
        "varchar" => Type::Varchar(None),
        "bpchar" => Type::Char(None),
        "name" => Type::Name,
        "char" => Type::SingleChar,
        "bytea" => Type::Bytea,
        "date" => Type::Date,
        "time" => Type::Time(None),
        "timestamp" => Type::Timestamp(None),
        "timestamptz" => Type::TimestampTz(None),
        "interval" => Type::INTERVAL,
        "uuid" => Type::Uuid,
        "json" => Type::Json,
        "jsonb" => Type::Jsonb,
        "oid" => Type::Oid,
        "regclass" => Type::Reg(RegKind::Class),
        "regtype" => Type::Reg(RegKind::Type),
        "regproc" => Type::Reg(RegKind::Proc),
        "regnamespace" => Type::Reg(RegKind::Namespace),
        "regrole" => Type::Reg(RegKind::Role),
        "int2vector" => Type::Int2Vector,
        "oidvector" => Type::OidVector,
        "geometry" => Type::Geometry(None),
        "geography" => Type::Geography(None),
        "box2d" => Type::Box2d,
        "box3d" => Type::Box3d,
        "void" => Type::Void,
        other => panic!("a signature names the unknown type {other}"),
    }
}
