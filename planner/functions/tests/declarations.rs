//! Holds every function in the catalog to what it declares, on edge values of each type.

use std::sync::Arc;

use arrow::array::ArrayRef;
use parking_lot::Mutex;
use seine_functions::{
    ArgumentInfo, Body, Fallibility, Function, FunctionCatalog, Invocation, Monotonicity, Operand, Parameter,
    Volatility,
};
use seine_types::collation::Locale;
use seine_types::memory::Pool;
use seine_types::settings::Severity;
use seine_types::{
    Cancel, Error, EvalContext, EvalHost, Label, Oid, RegKind, Result, SeededRandom, Type, Value, bail,
    parse_text,
};

/// A database with nothing in it.
#[derive(Default)]
struct EmptyHost(Mutex<Option<SeededRandom>>);

impl EvalHost for EmptyHost {
    fn enum_labels(&self, _: Oid) -> Option<&[Label]> {
        None
    }
    fn enum_array_oid(&self, _: Oid) -> Option<Oid> {
        None
    }
    fn enum_name(&self, _: Oid) -> Option<String> {
        None
    }
    fn row_type_name(&self, _: Oid) -> Option<String> {
        None
    }
    fn user_type(&self, _: Oid) -> Option<Type> {
        None
    }
    fn column_type(&self, _: Option<&str>, _: &str, _: &str) -> Option<&Type> {
        None
    }
    fn postgis_qualifier(&self) -> Option<&str> {
        None
    }
    fn object_oid(&self, _: RegKind, name: &str) -> Result<Oid> {
        bail!(UNDEFINED_OBJECT, "\"{name}\" does not exist")
    }
    fn object_name(&self, _: RegKind, _: Oid) -> Option<String> {
        None
    }
    fn lc_ctype(&self) -> Locale {
        Locale::default()
    }
    fn send_notice(&self, _: Severity, _: Error) {}
    fn seeded_random(&self) -> &Mutex<Option<SeededRandom>> {
        &self.0
    }
}

/// Values of a type, in ascending order.
fn edge_values(ty: &Type) -> &'static [&'static str] {
    match ty {
        Type::Bool => &["false", "true"],
        Type::Int2 => &["-32768", "-1", "0", "1", "32767"],
        Type::Int4 => &["-2147483648", "-1", "0", "1", "2147483647"],
        Type::Int8 => &["-9223372036854775808", "-1", "0", "1", "9223372036854775807"],
        Type::Float4 | Type::Float8 | Type::Numeric(_) => {
            &["-Infinity", "-1.5", "0", "0.5", "1e30", "Infinity", "NaN"]
        }
        Type::Text | Type::Char(_) | Type::Name => {
            &["", " Élan, too long to be inlined % ", "UTC", "day", "year"]
        }
        Type::Bytea => &["", "\\x00ff", "too long to be inlined"],
        Type::Date | Type::Timestamp(_) | Type::TimestampTz(_) => {
            &["-infinity", "0001-01-01", "2024-02-29 23:59:59", "infinity"]
        }
        Type::Time(_) => &["00:00", "24:00"],
        Type::Interval(_) => &["-178000000 years", "0", "1 month 1 day 1 second"],
        Type::Json | Type::Jsonb => &["null", "[]", r#"{"day": ["too long to be inlined"]}"#],
        Type::Array(element) if matches!(**element, Type::Int4 | Type::Text) => &["{}", "{1,NULL}"],
        Type::Array(_) => &["{}"],
        Type::Geometry(_) | Type::Geography(_) => &["POINT EMPTY", "POINT(1 2)", "LINESTRING(0 0,1 1)"],
        Type::Box3d => &["BOX3D(0 0 0,1 1 1)"],
        Type::Box2d => &["BOX(0 0,1 1)"],
        other => panic!("no edge values for {other:?}"),
    }
}

/// Polymorphic functions are tried on integers. Enums and records need a catalog.
fn concrete(parameter: &Parameter) -> Option<Type> {
    match parameter {
        Parameter::Exact(ty) => Some(ty.clone()),
        Parameter::AnyArray | Parameter::AnyCompatibleArray => Some(Type::array_of(Type::Int4)),
        Parameter::AnyEnum | Parameter::AnyRecord => None,
        _ => Some(Type::Int4),
    }
}

/// A function with concrete types.
struct Subject<'a> {
    function: &'a Function,
    types: Vec<Type>,
    result: Type,
    context: &'a EvalContext,
}

impl<'a> Subject<'a> {
    fn new(function: &'a Function, context: &'a EvalContext) -> Option<Self> {
        let types = function.signature.parameters.iter().map(concrete).collect::<Option<Vec<_>>>()?;
        let mut result = concrete(&function.signature.result)?;
        if let Some(refine) = function.refine {
            let known: Vec<_> =
                types.iter().map(|ty| ArgumentInfo { ty, constant: None, cast_from: None }).collect();
            result = refine(&known, result).ok()?;
        }
        Some(Self { function, types, result, context })
    }

    fn values(&self, argument: usize) -> Result<Vec<Value>> {
        let ty = &self.types[argument];
        edge_values(ty).iter().map(|text| parse_text(text, ty, self.context)).collect()
    }

    /// Every combination of edge values.
    fn rows(&self) -> Result<Vec<Vec<Value>>> {
        let mut rows = vec![Vec::new()];
        for argument in 0..self.types.len() {
            let values = self.values(argument)?;
            rows = rows
                .iter()
                .flat_map(|row| values.iter().map(|value| [&row[..], std::slice::from_ref(value)].concat()))
                .collect();
        }
        Ok(rows)
    }

    /// The first column of the results. An argument at `constant` is passed as one value, that of the first row.
    fn run(&self, rows: &[Vec<Value>], constant: Option<usize>) -> Result<Vec<Value>> {
        let mut arguments = Vec::new();
        for (position, ty) in self.types.iter().enumerate() {
            let constant = constant == Some(position);
            let given = if constant { &rows[..1] } else { rows };
            arguments.push(Operand {
                array: Value::array(&ty.layout(), given.iter().map(|row| &row[position]))?,
                constant,
            });
        }
        let call = Invocation {
            arguments: &arguments,
            types: &self.types,
            result: &self.result,
            rows: rows.len(),
            context: self.context,
        };
        let column: ArrayRef = match &self.function.body {
            Body::Scalar(kernel) => kernel(&call)?,
            Body::Set(kernel) => match kernel(&call)?.next() {
                Some(columns) => columns?.remove(0),
                None => return Ok(Vec::new()),
            },
        };
        column.to_data().validate_full()?;
        Value::all(&column)
    }

    fn run_one(&self, row: &[Value]) -> Result<Vec<Value>> {
        self.run(&[row.to_vec()], None)
    }
}

/// Checks each function that `applies`, of which there must be some.
fn check_each(applies: fn(&Function) -> bool, check: fn(&Subject<'_>) -> Result<()>) {
    let cancel = Cancel::default();
    let context = EvalContext {
        settings: Arc::default(),
        memory: Pool::new(1 << 30, 1, Vec::new()).account(&cancel),
        cancel,
        statement_micros: 0,
        transaction_micros: 0,
        host: Arc::new(EmptyHost::default()),
    };
    let catalog = FunctionCatalog::new(&[]);
    let functions = catalog.listed().filter(|function| !function.needs_server && applies(function));
    let subjects: Vec<_> = functions.filter_map(|function| Subject::new(function, &context)).collect();
    assert!(!subjects.is_empty());
    let failures: Vec<_> = subjects
        .iter()
        .filter_map(|subject| {
            check(subject).err().map(|error| format!("{}{:?}: {error}", subject.function.name, subject.types))
        })
        .collect();
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn strict_functions_give_null_or_no_rows_for_null() {
    check_each(
        |function| function.strict,
        |subject| {
            for null in 0..subject.types.len() {
                let mut row = (0..subject.types.len())
                    .map(|argument| Ok(subject.values(argument)?.remove(0)))
                    .collect::<Result<Vec<_>>>()?;
                row[null] = Value::Null;
                let is_set = matches!(subject.function.body, Body::Set(_));
                let expected = if is_set { Vec::new() } else { vec![Value::Null] };
                for constant in [None, Some(null)] {
                    if subject.run(std::slice::from_ref(&row), constant)? != expected {
                        bail!(INTERNAL_ERROR, "a result for {row:?}");
                    }
                }
            }
            Ok(())
        },
    );
}

#[test]
fn infallible_functions_take_every_edge_value() {
    check_each(
        |function| function.fallibility == Fallibility::Never || function.leakproof,
        |subject| subject.run(&subject.rows()?, None).map(drop),
    );
}

#[test]
fn with_constant_text_all_rows_fail_or_none() {
    check_each(
        |function| function.fallibility == Fallibility::UnlessTextIsConstant,
        |subject| {
            let texts = |row: &[Value]| {
                row.iter().filter(|value| value.as_text().is_some()).cloned().collect::<Vec<_>>()
            };
            let (good, bad): (Vec<_>, Vec<_>) =
                subject.rows()?.into_iter().partition(|row| subject.run_one(row).is_ok());
            match bad.iter().find(|bad| good.iter().any(|good| texts(good) == texts(bad))) {
                Some(row) => bail!(INTERNAL_ERROR, "only some rows fail, such as {row:?}"),
                None => Ok(()),
            }
        },
    );
}

#[test]
fn monotone_functions_keep_order() {
    check_each(
        |function| !function.monotonicity.is_empty(),
        |subject| {
            for &monotonicity in subject.function.monotonicity {
                let (Monotonicity::Increasing { argument } | Monotonicity::Decreasing { argument }) =
                    monotonicity;
                for mut row in subject.rows()? {
                    let mut results = Vec::new();
                    for value in subject.values(argument)? {
                        row[argument] = value;
                        results.extend(subject.run_one(&row).unwrap_or_default());
                    }
                    if matches!(monotonicity, Monotonicity::Decreasing { .. }) {
                        results.reverse();
                    }
                    if !results.is_sorted() {
                        bail!(INTERNAL_ERROR, "out of order: {results:?}");
                    }
                }
            }
            Ok(())
        },
    );
}

#[test]
fn a_batch_gives_what_its_rows_give_alone() {
    // Some functions of an integer make a value of that size.
    let applies = |function: &Function| {
        let parameters = &function.signature.parameters;
        function.volatility != Volatility::Volatile
            && matches!(function.body, Body::Scalar(_))
            && (1..=3).contains(&parameters.len())
            && (function.fallibility == Fallibility::Never
                || !parameters.contains(&Parameter::Exact(Type::Int4)))
    };
    check_each(applies, |subject| {
        let (rows, alone): (Vec<_>, Vec<_>) = subject
            .rows()?
            .into_iter()
            .filter_map(|row| {
                let result = subject.run_one(&row).ok()?.pop()?;
                Some((row, result))
            })
            .unzip();
        if !rows.is_empty() && subject.run(&rows, None)? != alone {
            bail!(INTERNAL_ERROR, "a batch gives other results");
        }
        Ok(())
    });
}
