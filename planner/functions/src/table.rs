//! How functions are declared.

use std::fmt;
use std::sync::Arc;

use arrow::array::ArrayRef;
use seine_types::ctype::Ctype;
use seine_types::{RegKind, Result, Type, Value};

use crate::Invocation;

/// A declared parameter or result type.
#[derive(Clone, Debug, PartialEq)]
pub enum Parameter {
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
pub enum Volatility {
    Immutable,
    /// The same throughout one statement.
    Stable,
    Volatile,
}

/// What calls in one statement may share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The sequence that the first argument names, or any if there is none.
    Sequences,
    Seed,
    Settings,
    AdvisoryLocks,
    Clock,
}

/// Why the order of a function's calls matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Reads(State),
    Changes(State),
    /// Changes the seed, if one has been set.
    Draws,
}

type Kernel<T> = Arc<dyn Fn(&Invocation<'_>) -> Result<T> + Send + Sync>;

/// The rows of a set-returning function for one row of arguments, a chunk of columns at a time.
pub type SetRows = Box<dyn Iterator<Item = Result<Vec<ArrayRef>>> + Send>;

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

pub struct Signature {
    pub parameters: Vec<Parameter>,
    /// The last parameter may repeat. Each argument reaches the kernel by itself.
    pub variadic: bool,
    pub result: Parameter,
}

pub struct Function {
    pub name: &'static str,
    pub signature: Signature,
    /// For calls with `name => value`.
    pub parameter_names: &'static [&'static str],
    /// Values for the last parameters, where a call leaves them out.
    pub defaults: Vec<Value>,
    pub volatility: Volatility,
    pub effect: Option<Effect>,
    /// Any NULL argument gives NULL, or no rows. The kernel must see to it; the planner relies on it.
    pub strict: bool,
    pub refine: Option<Refine>,
    /// It reads the session or the catalog, which a worker does not have.
    pub needs_server: bool,
    /// Set if it looks at case or classes of characters. It then has a twin for the other [`Ctype`].
    pub ctype: Option<Ctype>,
    /// The database's default collation picks the twin, whatever the collation of the arguments.
    pub ignores_collation: bool,
    /// Only the binder may call it: SQL cannot name it, and the catalogs do not list it.
    pub internal: bool,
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
            strict: true,
            refine: None,
            needs_server: false,
            ctype: None,
            ignores_collation: false,
            internal: false,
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

    pub fn internal(&mut self) -> &mut Self {
        self.internal = true;
        self
    }

    pub fn under_default_collation(&mut self) -> &mut Self {
        self.ignores_collation = true;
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

/// Collects declarations for a [`crate::FunctionCatalog`].
#[derive(Default)]
pub struct Table {
    functions: Vec<Function>,
    /// What is being declared needs the server.
    for_server: bool,
    /// What is being declared looks at case or classes in this way.
    ctype: Option<Ctype>,
}

impl Table {
    pub(crate) fn into_functions(self) -> Vec<Function> {
        self.functions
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

    fn add(&mut self, name: &'static str, signature: &str, body: Body) -> &mut Function {
        let position = self.functions.len();
        self.functions.push(Function {
            needs_server: self.for_server,
            ctype: self.ctype,
            ..Function::new(name, signature, body)
        });
        &mut self.functions[position]
    }
}

impl Signature {
    /// Reads `"text, any... -> text"`. Signatures are constants, so a bad one is a bug and panics.
    pub fn parse(text: &str) -> Self {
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

pub fn exact_type(name: &str) -> Type {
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
