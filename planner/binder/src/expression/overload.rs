//! Overload resolution, by the rules of the chapter "Type Conversion" in PostgreSQL's manual.
//!
//! An overload that the arguments match exactly wins. Otherwise those that implicit casts reach are
//! narrowed in turn: by the most exact matches, by the most preferred types, by a guess at each
//! unknown literal's category, and by supposing that unknown literals have the other arguments' type.

use std::mem::discriminant;

use seine_functions::{Parameter, Signature};
use seine_plan::cast::{self, Context};
use seine_types::{Category, Type};

/// An overload of a function, an operator, an aggregate or a window function.
#[derive(Clone, Copy)]
pub(crate) struct Overload<'f> {
    pub(crate) signature: &'f Signature,
    pub(crate) parameter_names: &'static [&'static str],
    /// How many of the last parameters have defaults.
    pub(crate) defaults: usize,
}

impl<'f> From<&'f Signature> for Overload<'f> {
    fn from(signature: &'f Signature) -> Self {
        Self { signature, parameter_names: &[], defaults: 0 }
    }
}

/// The arguments of a call.
#[derive(Clone, Copy)]
pub(crate) struct Arguments<'a> {
    pub(crate) types: &'a [&'a Type],
    /// The names of the last arguments.
    pub(crate) names: &'a [&'a str],
    /// It is a binary operator's call, where an unknown side is first taken for the other's type.
    pub(crate) infix: bool,
}

pub(crate) enum Unresolved {
    NoMatch,
    Ambiguous,
}

#[derive(Clone, Copy)]
struct Candidate<'f> {
    index: usize,
    overload: Overload<'f>,
}

/// The type category that an argument of unknown type is taken to have.
struct CategoryGuess {
    argument: usize,
    guess: Category,
    /// Whether some candidate takes that category's preferred type there.
    preferred: bool,
}

impl<'f> Overload<'f> {
    /// The position of the parameter that takes an argument.
    pub(crate) fn position(&self, arguments: Arguments<'_>, argument: usize) -> Option<usize> {
        let positional = arguments.types.len() - arguments.names.len();
        match argument.checked_sub(positional) {
            Some(named) => {
                let position = self.parameter_names.iter().position(|name| *name == arguments.names[named]);
                position.filter(|&position| position >= positional)
            }
            None => Some(argument),
        }
    }

    pub(crate) fn parameter(&self, position: usize) -> &'f Parameter {
        let parameters = &self.signature.parameters;
        &parameters[position.min(parameters.len() - 1)]
    }

    fn has_places_for(&self, arguments: Arguments<'_>) -> bool {
        let given = arguments.types.len();
        let declared = self.signature.parameters.len();
        if arguments.names.is_empty() {
            return given + self.defaults >= declared && (given <= declared || self.signature.variadic);
        }
        let positions: Option<Vec<_>> =
            (0..given).map(|argument| self.position(arguments, argument)).collect();
        positions.is_some_and(|filled| (0..declared - self.defaults).all(|needed| filled.contains(&needed)))
    }
}

impl<'f> Candidate<'f> {
    fn parameter(&self, arguments: Arguments<'_>, argument: usize) -> &'f Parameter {
        self.overload.parameter(self.overload.position(arguments, argument).unwrap_or(argument))
    }

    fn pairs<'a>(&'a self, arguments: Arguments<'a>) -> impl Iterator<Item = (&'a Type, &'f Parameter)> {
        arguments.types.iter().enumerate().map(move |(i, ty)| (*ty, self.parameter(arguments, i)))
    }

    fn is_exact(&self, arguments: Arguments<'_>) -> bool {
        self.pairs(arguments).all(|(ty, parameter)| is_exactly(ty, parameter))
    }

    fn accepts(&self, arguments: Arguments<'_>) -> bool {
        let mut element: Option<&Type> = None;
        let mut compatible: Option<&Type> = None;
        self.pairs(arguments).filter(|(ty, _)| **ty != Type::Unknown).all(|(ty, parameter)| {
            let mut agrees = |ty| {
                let first = *element.get_or_insert(ty);
                same_type(first, ty)
            };
            let mut blends = |ty| {
                let first = *compatible.get_or_insert(ty);
                casts_implicitly(ty, first) || casts_implicitly(first, ty)
            };
            match parameter {
                Parameter::Exact(wanted) => casts_implicitly(ty, wanted),
                Parameter::Any => true,
                Parameter::AnyElement => agrees(ty),
                Parameter::AnyNonArray => ty.element().is_none() && agrees(ty),
                Parameter::AnyEnum => matches!(ty, Type::Enum(_)) && agrees(ty),
                Parameter::AnyArray => ty.element().is_some_and(agrees),
                Parameter::AnyCompatible => blends(ty),
                Parameter::AnyCompatibleArray => ty.element().is_some_and(blends),
                Parameter::AnyRecord => matches!(ty, Type::Record(_)),
            }
        }) && (element.is_some()
            || self.pairs(arguments).all(|(_, parameter)| *parameter != Parameter::AnyEnum))
    }
}

/// Gives the position of the chosen overload.
pub(crate) fn resolve(
    overloads: &mut dyn Iterator<Item = Overload<'_>>,
    arguments: Arguments<'_>,
) -> Result<usize, Unresolved> {
    let candidates = overloads.enumerate().map(|(index, overload)| Candidate { index, overload });
    let mut candidates: Vec<_> = candidates.filter(|c| c.overload.has_places_for(arguments)).collect();
    let assumed = assume_known_type(arguments.types);
    let assumed = assumed.as_deref().map(|types| Arguments { types, ..arguments });

    let exact = assumed.filter(|_| arguments.infix).unwrap_or(arguments);
    let matching = candidates.iter().filter(|candidate| candidate.is_exact(exact));
    if let Some(found) = matching.min_by_key(|candidate| candidate.overload.signature.variadic) {
        return Ok(found.index);
    }

    candidates.retain(|candidate| candidate.accepts(arguments));
    keep_best(&mut candidates, |c| c.pairs(arguments).filter(|(ty, p)| is_exactly(ty, p)).count());
    keep_best(&mut candidates, |c| {
        c.pairs(arguments)
            .filter(|(ty, p)| is_exactly(ty, p) || is_preferred_in(p, seine_types::category(ty)))
            .count()
    });
    if candidates.len() > 1 {
        narrow_by_unknown_categories(&mut candidates, arguments);
    }
    if let Some(assumed) = assumed
        && candidates.iter().filter(|candidate| candidate.accepts(assumed)).count() == 1
    {
        candidates.retain(|candidate| candidate.accepts(assumed));
    }
    keep_best(&mut candidates, |candidate| usize::from(!candidate.overload.signature.variadic));
    match candidates[..] {
        [] => Err(Unresolved::NoMatch),
        [only] => Ok(only.index),
        _ => Err(Unresolved::Ambiguous),
    }
}

fn keep_best(candidates: &mut Vec<Candidate<'_>>, score: impl Fn(&Candidate<'_>) -> usize) {
    if candidates.len() > 1 {
        let best = candidates.iter().map(&score).max();
        candidates.retain(|candidate| Some(score(candidate)) == best);
    }
}

/// An unknown literal is taken for a string if any candidate wants one there, else for the one
/// category that all want; and for that category's preferred type if any wants that.
fn narrow_by_unknown_categories(candidates: &mut Vec<Candidate<'_>>, arguments: Arguments<'_>) {
    let mut guesses = Vec::new();
    for argument in (0..arguments.types.len()).filter(|&i| *arguments.types[i] == Type::Unknown) {
        let wanted = || candidates.iter().map(|candidate| candidate.parameter(arguments, argument));
        let first = category(candidates[0].parameter(arguments, argument));
        let guess = if wanted().any(|parameter| category(parameter) == Category::String) {
            Category::String
        } else if wanted().all(|parameter| category(parameter) == first) {
            first
        } else {
            return;
        };
        let preferred = wanted().any(|parameter| is_preferred_in(parameter, guess));
        guesses.push(CategoryGuess { argument, guess, preferred });
    }
    let fits = |candidate: &Candidate<'_>| {
        guesses.iter().all(|&CategoryGuess { argument, guess, preferred }| {
            let parameter = candidate.parameter(arguments, argument);
            category(parameter) == guess && (!preferred || is_preferred_in(parameter, guess))
        })
    };
    if candidates.iter().any(fits) {
        candidates.retain(fits);
    }
}

/// The types with every unknown one replaced, if some are unknown and the rest are all one type.
fn assume_known_type<'a>(types: &[&'a Type]) -> Option<Vec<&'a Type>> {
    let mut known = types.iter().filter(|ty| ***ty != Type::Unknown);
    let first = *known.next()?;
    (types.contains(&&Type::Unknown) && known.all(|ty| same_type(ty, first)))
        .then(|| vec![first; types.len()])
}

fn category(parameter: &Parameter) -> Category {
    match parameter {
        Parameter::Exact(ty) => seine_types::category(ty),
        _ => Category::Pseudo,
    }
}

fn is_preferred_in(parameter: &Parameter, category: Category) -> bool {
    matches!(parameter, Parameter::Exact(ty) if seine_types::category(ty) == category && seine_types::is_preferred(ty))
}

fn is_exactly(ty: &Type, parameter: &Parameter) -> bool {
    matches!(parameter, Parameter::Exact(wanted) if same_type(ty, wanted))
}

fn casts_implicitly(from: &Type, to: &Type) -> bool {
    same_type(from, to) || cast::context(from, to) == Some(Context::Implicit)
}

/// Whether two types differ in no more than their modifiers.
pub(crate) fn same_type(a: &Type, b: &Type) -> bool {
    match (a, b) {
        (Type::Array(a), Type::Array(b)) => same_type(a, b),
        (Type::Reg(_) | Type::Enum(_), _) => a == b,
        _ => discriminant(a) == discriminant(b),
    }
}
