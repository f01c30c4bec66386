//! Calls of functions and operators, and the choice between a function, an aggregate and a window.

use seine_functions::{
    Body, Effect, FunctionCatalog, FunctionHandle, FunctionTag, Parameter, Signature, State,
};
use seine_parser::syntax::{self, Name, QualifiedName};
use seine_plan::{Expr, ExprKind, SetCall, cast};
use seine_types::{BUILTINS, Error, RegKind, Result, Type, Value, bail, err, geometry};

use super::coerce::at_literal;
use super::overload::{self, Arguments, Overload, Unresolved};
use crate::postgis;
use crate::scope::{Binder, record};

/// PostgreSQL's limit, which only forms such as GREATEST may pass.
const MAX_ARGUMENTS: usize = 100;

impl Binder<'_> {
    pub(crate) fn call(&mut self, call: &syntax::FunctionCall, position: usize) -> Result<Expr> {
        if let Some(over) = &call.over {
            return self.window_call(call, over);
        }
        if is_aggregate(call, &self.context.functions) {
            return self.aggregate_call(call, position);
        }
        let bound = self.function_call(call)?;
        if returns_set(&bound) { self.defer_set(bound) } else { Ok(bound) }
    }

    /// A call that is neither an aggregate's nor a window's. It may return a set.
    pub(crate) fn function_call(&mut self, call: &syntax::FunctionCall) -> Result<Expr> {
        let arguments = self.call_arguments(call)?;
        self.function_of(call, arguments)
    }

    pub(crate) fn function_of(&mut self, call: &syntax::FunctionCall, arguments: Vec<Expr>) -> Result<Expr> {
        let syntax::FunctionCall {
            name,
            arguments: written,
            argument_names,
            star,
            distinct,
            variadic: _,
            order,
            within_group,
            filter,
            over: _,
        } = call;
        let function = name.name.text.as_str();
        if !self.context.functions.window_functions(function).is_empty() {
            bail!(WRONG_OBJECT_TYPE, "window function {name} requires an OVER clause");
        }
        if let [Expr { kind: ExprKind::Const(_), ty: Type::Unknown }] = &arguments[..]
            && let [only] = self.context.functions.overloads(function)
            && only.tag == Some(FunctionTag::TypeOf)
        {
            let oid = seine_types::oid(&Type::Unknown, self.context);
            return Ok(Expr::constant(oid, Type::Reg(RegKind::Type)));
        }
        if let [argument] = &arguments[..]
            && self.context.functions.has_tagged(function, FunctionTag::CollationOf)
        {
            return self.collation_for(argument);
        }
        let names: Vec<_> = argument_names.iter().map(|name| name.text.as_str()).collect();
        let overloads = match self.context.functions.overloads(function) {
            [only] if only.internal => &[],
            overloads => overloads,
        };
        let chosen = choose(&mut overloads.iter().map(overload_of), &arguments, &names, false);
        let bound = match chosen {
            Ok(chosen) => self.apply(&overloads[chosen], arguments, &names),
            Err(unresolved) => match self.cast_by_type_name(name, &arguments) {
                Some(cast) => cast,
                None => Err(self.unresolved_function(name, &arguments, unresolved)),
            },
        };
        let bound = bound.map_err(|error| at_literal(error, written))?;
        let aggregate_parts = [
            (*star, "*"),
            (*distinct, "DISTINCT"),
            (*within_group, "WITHIN GROUP"),
            (!order.is_empty(), "ORDER BY"),
        ];
        let mut parts = aggregate_parts.into_iter().chain([(filter.is_some(), "FILTER")]);
        if let Some((_, part)) = parts.find(|(present, _)| *present) {
            bail!(WRONG_OBJECT_TYPE, "{part} specified, but {name} is not an aggregate function");
        }
        Ok(bound)
    }

    /// Binds the arguments, spreading a VARIADIC array, and checks what else is common to all calls.
    pub(crate) fn call_arguments(&mut self, call: &syntax::FunctionCall) -> Result<Vec<Expr>> {
        let mut arguments = self.exprs(&call.arguments)?;
        if arguments.len() > MAX_ARGUMENTS {
            bail!(TOO_MANY_ARGUMENTS, "cannot pass more than {MAX_ARGUMENTS} arguments to a function");
        }
        for (i, Name { text, span }) in call.argument_names.iter().enumerate() {
            if call.argument_names[..i].iter().any(|earlier| earlier.text == *text) {
                return Err(err!(SYNTAX_ERROR, "argument name \"{text}\" used more than once").at(span.start));
            }
        }
        let name = call.name.name.text.as_str();
        // A type's name can be called as a cast.
        let is_postgis = self.context.functions.has_in_postgis(name)
            || BUILTINS.iter().any(|builtin| builtin.name == name && geometry::is_postgis(&builtin.ty));
        if is_postgis {
            self.record_postgis_name(&call.name);
        }
        if let Some(schema) = &call.name.schema {
            let has_function = match schema.text.as_str() {
                "pg_catalog" => true,
                "information_schema" => name.starts_with("_pg_"),
                other if is_postgis && postgis::is_home(other, self.context) => true,
                other if self.context.find_schema(other).is_some() => false,
                other => bail!(INVALID_SCHEMA_NAME, "schema \"{other}\" does not exist"),
            };
            if !has_function {
                return Err(self.unresolved_function(&call.name, &arguments, Unresolved::NoMatch));
            }
        }
        if let Some(array) = arguments.pop_if(|_| call.variadic) {
            let element = array.ty.element().cloned();
            match (array.kind, element) {
                (ExprKind::Array(items), _) => arguments.extend(items),
                (ExprKind::Const(Value::List(items)), Some(element)) => {
                    arguments.extend(items.iter().map(|item| Expr::constant(item.clone(), element.clone())));
                }
                _ => bail!(
                    FEATURE_NOT_SUPPORTED,
                    "VARIADIC is supported only for an array that is written out"
                ),
            }
        }
        Ok(arguments)
    }

    /// `date(x)` and `text(x)` are casts.
    fn cast_by_type_name(&mut self, name: &QualifiedName, arguments: &[Expr]) -> Option<Result<Expr>> {
        let [argument] = arguments else { return None };
        let ty = self.resolve_type_name(&name.clone().into()).ok()?;
        let argument = self.infer_parameter(argument.clone(), &ty);
        (argument.ty == Type::Unknown || cast::context(&argument.ty, &ty).is_some())
            .then(|| cast::cast(argument, &ty, true, self.context))
    }

    /// Calls a function that SQL's syntax stands for.
    pub(crate) fn builtin(&mut self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        let overloads = self.context.functions.overloads(name);
        match choose(&mut overloads.iter().map(overload_of), &arguments, &[], false) {
            Ok(chosen) => self.apply(&overloads[chosen], arguments, &[]),
            Err(unresolved) => Err(self.unresolved_function(&name, &arguments, unresolved)),
        }
    }

    /// A prefix or binary operator other than a comparison.
    pub(crate) fn operator_call(&mut self, symbol: &str, operands: Vec<Expr>) -> Result<Expr> {
        let overloads = self.context.functions.overloads(symbol);
        let unresolved = match choose(&mut overloads.iter().map(overload_of), &operands, &[], true) {
            Ok(chosen) => return self.apply(&overloads[chosen], operands, &[]),
            Err(unresolved) => unresolved,
        };
        let mut words: Vec<_> = operands.iter().map(|operand| self.type_name(&operand.ty)).collect();
        words.insert(words.len() - 1, symbol.to_owned());
        let error = match unresolved {
            Unresolved::NoMatch => err!(UNDEFINED_FUNCTION, "operator does not exist: {}", words.join(" ")),
            Unresolved::Ambiguous => err!(AMBIGUOUS_FUNCTION, "operator is not unique: {}", words.join(" ")),
        };
        Err(error.hint("An explicit cast of an operand may help."))
    }

    pub(crate) fn unresolved_function(
        &self,
        name: &dyn std::fmt::Display,
        arguments: &[Expr],
        unresolved: Unresolved,
    ) -> Error {
        let types: Vec<_> = arguments.iter().map(|argument| self.type_name(&argument.ty)).collect();
        let error = match unresolved {
            Unresolved::NoMatch => {
                err!(UNDEFINED_FUNCTION, "function {name}({}) does not exist", types.join(", "))
            }
            Unresolved::Ambiguous => {
                err!(AMBIGUOUS_FUNCTION, "function {name}({}) is not unique", types.join(", "))
            }
        };
        error.hint("An explicit cast of an argument may help.")
    }

    fn apply(&mut self, function: &FunctionHandle, mut arguments: Vec<Expr>, names: &[&str]) -> Result<Expr> {
        let parameters = &function.signature.parameters;
        if !names.is_empty() || arguments.len() < parameters.len() {
            let mut named: Vec<_> =
                names.iter().zip(arguments.split_off(arguments.len() - names.len())).collect();
            let first_default = parameters.len() - function.defaults.len();
            for (position, parameter) in parameters.iter().enumerate().skip(arguments.len()) {
                let given =
                    named.iter().position(|(name, _)| Some(*name) == function.parameter_names.get(position));
                arguments.push(match (given, parameter) {
                    (Some(given), _) => named.swap_remove(given).1,
                    (None, Parameter::Exact(ty)) => {
                        Expr::constant(function.defaults[position - first_default].clone(), ty.clone())
                    }
                    (None, _) => {
                        Expr::constant(function.defaults[position - first_default].clone(), Type::Unknown)
                    }
                });
            }
        }
        let ty = self.coerce_arguments(&function.signature, function.refine, &mut arguments)?;
        self.effects.calls.changes_settings |= function.effect == Some(Effect::Changes(State::Settings));
        self.effects.calls.changes_seed |= function.effect == Some(Effect::Changes(State::Seed));
        Ok(Expr::call(self.collated_function(function.clone())?, arguments, ty))
    }

    /// Queues a set-returning call in its level, and returns the expression that stands for its values.
    fn defer_set(&mut self, call: Expr) -> Result<Expr> {
        if !self.level.clause.sets {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "set-returning functions are not allowed in {}",
                self.level.clause.name
            );
        }
        require_column_definitions(&call)?;
        self.level.uses.sets += 1;
        let fields = result_columns(&call, "value");
        let is_row = matches!(call.ty, Type::Record(_)) && !names_its_one_column(&call);
        // Equal calls run in lockstep, so they may share their columns.
        let earlier = self.level.sets.iter().find(|set| set.call == call && !call.is_volatile());
        let columns = match earlier {
            Some(set) => set.columns.clone(),
            None => {
                let mut columns: Vec<_> =
                    fields.iter().map(|(name, ty)| self.vars.fresh(name, ty.clone())).collect();
                columns.extend(is_row.then(|| self.vars.fresh("present", Type::Bool)));
                self.level.sets.push(SetCall { call, columns: columns.clone() });
                columns
            }
        };
        Ok(match &columns[..] {
            [only] if !is_row => only.expr(),
            _ => {
                let row =
                    record(fields.iter().zip(&columns).map(|((name, _), var)| (name.clone(), var.expr())));
                let ty = row.ty.clone();
                let arms = columns[fields.len()..]
                    .iter()
                    .map(|present| (present.expr().null_test(), Expr::null(ty.clone())));
                Expr { kind: ExprKind::Case { arms: arms.collect(), otherwise: Box::new(row) }, ty }
            }
        })
    }
}

pub(crate) fn is_aggregate(call: &syntax::FunctionCall, functions: &FunctionCatalog) -> bool {
    let name = &call.name.name.text;
    !functions.aggregates(name).is_empty()
        && (call.within_group || functions.window_functions(name).is_empty())
}

pub(crate) fn choose(
    overloads: &mut dyn Iterator<Item = Overload<'_>>,
    arguments: &[Expr],
    names: &[&str],
    infix: bool,
) -> Result<usize, Unresolved> {
    let types: Vec<_> = arguments.iter().map(|argument| &argument.ty).collect();
    overload::resolve(overloads, Arguments { types: &types, names, infix })
}

/// Whether the arguments choose a plain function that shares an aggregate's name, as in `ST_Union(a, b)`.
pub(crate) fn fits_function(name: &str, arguments: &[Expr], functions: &FunctionCatalog) -> bool {
    !matches!(arguments, [Expr { ty: Type::Unknown, .. }])
        && choose(&mut functions.overloads(name).iter().map(overload_of), arguments, &[], false).is_ok()
}

fn overload_of(function: &FunctionHandle) -> Overload<'_> {
    Overload {
        signature: &function.signature,
        parameter_names: function.parameter_names,
        defaults: function.defaults.len(),
    }
}

fn returns_set(expr: &Expr) -> bool {
    matches!(&expr.kind, ExprKind::Call(call) if matches!(call.function.body, Body::Set(_)))
}

/// Whether a function's declared row has one field, which is a plain value with a name for FROM.
pub(crate) fn names_its_one_column(expr: &Expr) -> bool {
    let ExprKind::Call(call) = &expr.kind else { return false };
    matches!(&call.function.signature, Signature { result: Parameter::Exact(Type::Record(fields)), .. } if fields.len() == 1)
}

/// Whether a function returns `record`, and so takes its columns from a column definition list.
pub(crate) fn needs_column_definitions(expr: &Expr) -> bool {
    matches!(&expr.ty, Type::Record(fields) if fields.is_empty())
}

pub(crate) fn require_column_definitions(expr: &Expr) -> Result<()> {
    if needs_column_definitions(expr) {
        bail!(SYNTAX_ERROR, "a column definition list is required for functions returning \"record\"");
    }
    Ok(())
}

/// The columns that `Expand` gives for a call. `name` is for a result that is no record.
pub(crate) fn result_columns(call: &Expr, name: &str) -> Vec<(String, Type)> {
    match &call.ty {
        Type::Record(fields) => fields.to_vec(),
        other => vec![(name.to_owned(), other.clone())],
    }
}
