//! The declared types of a function, and their short written form.

use seine_types::{BUILTINS, Type};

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

pub struct Signature {
    pub parameters: Vec<Parameter>,
    /// The last parameter may repeat. Each argument reaches the kernel by itself.
    pub variadic: bool,
    pub result: Parameter,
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
    let builtin = BUILTINS.iter().find(|builtin| builtin.name == name);
    builtin.unwrap_or_else(|| panic!("a signature names the unknown type {name}")).ty.clone()
}
