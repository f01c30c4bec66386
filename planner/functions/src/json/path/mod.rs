//! The SQL/JSON path functions. A path is given as text.
//!
//! A path turns a sequence of items into another, step by step. In the default, lax mode, arrays are
//! unwrapped and single items wrapped as each step needs, and what is missing is passed over. In
//! strict mode those are errors, which inside a test only make its result unknown.

mod parse;

use std::ops::RangeInclusive;

use seine_types::json::{Json, Kind, to_jsonb};
use seine_types::numeric::Rounding;
use seine_types::{Decimal, Error, Result, SqlState, Value, bail, err};

use self::parse::{DEEPEST, PathNode, Start, Step, Test, parse};
use super::{json, key_of};
use crate::kernel::{Cell, Row};
use crate::{Comparison, Fallibility, Function, FunctionRegistry, patterns};

pub(super) fn declare(registry: &mut FunctionRegistry) {
    registry.for_each_ctype(declare_searches);
}

/// `like_regex` takes its case and classes from the database.
fn declare_searches(registry: &mut FunctionRegistry) {
    let signature = |result: &str| format!("jsonb, text, jsonb, bool -> {result}");
    let optional = |function: &mut Function| {
        function.names(&["target", "path", "vars", "silent"]).defaults(["{}".into(), false.into()]);
        function.under_default_collation();
    };
    registry.dynamic("@?", "jsonb, text -> bool", exists).under_default_collation();
    registry.dynamic("@@", "jsonb, text -> bool", matches).under_default_collation();
    // A strict path fails for a document that lacks what it names.
    optional(
        registry.dynamic("jsonb_path_exists", &signature("bool"), exists).fallibility(Fallibility::Possible),
    );
    optional(
        registry.dynamic("jsonb_path_match", &signature("bool"), matches).fallibility(Fallibility::Possible),
    );
    optional(registry.dynamic_set("jsonb_path_query", &signature("jsonb"), |row| {
        Ok(vec![query(row)?.0.into_iter().map(Value::from).collect()])
    }));
    optional(registry.dynamic("jsonb_path_query_first", &signature("jsonb"), |row| {
        Ok(query(row)?.0.into_iter().next().into())
    }));
    optional(registry.dynamic("jsonb_path_query_array", &signature("jsonb"), |row| {
        let (items, _) = query(row)?;
        let texts: Vec<_> = items.iter().map(|item| Json::new(item).to_text()).collect();
        Ok(to_jsonb(&format!("[{}]", texts.join(",")))?.into())
    }));
}

/// The operators are always silent.
fn is_silent(row: Row<'_>) -> bool {
    !row.has(3) || row.bool(3)
}

/// The items found, and whether the search got to its end rather than to a silenced error.
fn query(row: Row<'_>) -> Result<(Vec<String>, bool)> {
    search(row, Goal::Items)
}

fn search(row: Row<'_>, goal: Goal) -> Result<(Vec<String>, bool)> {
    let path = parse(row.text(1))?;
    let variables = Json::new(row.optional_text(2).unwrap_or("{}"));
    if variables.kind() != Kind::Object {
        bail!(INVALID_PARAMETER_VALUE, "\"vars\" argument is not an object");
    }
    let mut found = Vec::new();
    let search =
        Search { root: json(row, 0), variables, strict: path.strict, silent: is_silent(row), last: -1, row };
    match search.find(goal, &path.body, search.root, &mut found) {
        Err(error) if !(is_silent(row) && is_mismatch(&error)) => Err(error),
        outcome => Ok((found, outcome.is_ok())),
    }
}

fn exists(row: Row<'_>) -> Result<Cell<'_>> {
    let (found, finished) = search(row, Goal::Existence)?;
    Ok(finished.then_some(!found.is_empty()).into())
}

fn matches(row: Row<'_>) -> Result<Cell<'_>> {
    match query(row)?.0.as_slice() {
        [only] if Json::new(only).kind() == Kind::Boolean => Ok((only == "true").into()),
        [only] if only == "null" => Ok(Cell::NULL),
        _ if is_silent(row) => Ok(Cell::NULL),
        _ => bail!(SINGLETON_SQL_JSON_ITEM_REQUIRED, "single boolean result is expected"),
    }
}

/// Whether an error says that the document does not have the shape or the numbers that the path asks for.
fn is_mismatch(error: &Error) -> bool {
    error.state().code().starts_with("2203") || error.state() == SqlState::DIVISION_BY_ZERO
}

#[derive(Clone, Copy)]
struct Search<'a> {
    root: Json<'a>,
    variables: Json<'a>,
    strict: bool,
    /// A mismatch will not reach the client as an error.
    silent: bool,
    /// What `last` means, within a subscript.
    last: i64,
    row: Row<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    Items,
    /// In lax mode the first item settles it, and errors after that item go unseen.
    Existence,
}

/// An item that has yet to go through the rest of a path.
struct Pending {
    text: String,
    steps_done: usize,
    /// What is missing is passed over: always in lax mode, and in strict mode after `.**`.
    lenient: bool,
}

/// Stacks what one step gave, so that its items come off in order and its error after them.
fn push_in_order(
    stack: &mut Vec<Result<Pending>>,
    items: Vec<String>,
    outcome: Result<()>,
    steps_done: usize,
    lenient: bool,
) {
    stack.extend(outcome.err().map(Err));
    stack.extend(items.into_iter().rev().map(|text| Ok(Pending { text, steps_done, lenient })));
}

impl Search<'_> {
    fn items(&self, node: &PathNode, current: Json<'_>, found: &mut Vec<String>) -> Result<()> {
        self.find(Goal::Items, node, current, found)
    }

    /// Searches depth first, so that the items before an error are those that PostgreSQL finds.
    fn find(&self, goal: Goal, node: &PathNode, current: Json<'_>, found: &mut Vec<String>) -> Result<()> {
        let PathNode::Items(start, steps) = node else {
            found.push(self.test(node, current)?.map_or("null".into(), |truth| truth.to_string()));
            return Ok(());
        };
        let first_only = goal == Goal::Existence && !self.strict;
        let mut stack = Vec::new();
        let mut starts = Vec::new();
        let outcome = self.start(start, current, first_only && steps.is_empty(), &mut starts);
        push_in_order(&mut stack, starts, outcome, 0, !self.strict);
        // As in PostgreSQL, a silent mismatch on the container that `.**` starts from does not keep the search
        // from its contents. These are the heights of the stack at which such contents wait.
        let mut fallbacks: Vec<usize> = Vec::new();
        while let Some(top) = stack.pop() {
            fallbacks.retain(|&height| height <= stack.len());
            let Pending { text, steps_done, lenient } = match (top, fallbacks.last()) {
                (Err(error), Some(&height)) if is_mismatch(&error) => {
                    stack.truncate(height);
                    continue;
                }
                (top, _) => top?,
            };
            self.row.call.context.cancel.check()?;
            let Some(step) = steps.get(steps_done) else {
                found.push(text);
                if first_only {
                    break;
                }
                continue;
            };
            let unwraps = matches!(
                step,
                Step::Member(_) | Step::AllMembers | Step::Filter(_) | Step::Numeric(_) | Step::Double
            );
            let mut next = Vec::new();
            let mut items = self.unwrapped(Json::new(&text), unwraps).into_iter();
            let outcome = items.try_for_each(|item| self.step(step, item, current, lenient, &mut next));
            let lenient = lenient || matches!(step, Step::Descendants(_));
            push_in_order(&mut stack, next, outcome, steps_done + 1, lenient);
            if self.silent
                && matches!(step, Step::Descendants(depths) if depths.contains(&0))
                && !Json::new(&text).kind().is_scalar()
            {
                fallbacks.push(stack.len() - 1);
            }
        }
        Ok(())
    }

    /// If `any_will_do`, a sign passes over the items that are not numbers.
    fn start(
        &self,
        start: &Start,
        current: Json<'_>,
        any_will_do: bool,
        out: &mut Vec<String>,
    ) -> Result<()> {
        let only = match start {
            Start::Root => self.root.source().into(),
            Start::Current => current.source().into(),
            Start::Last => self.last.to_string(),
            Start::Literal(text) => text.clone(),
            Start::Variable(name) => {
                let missing = || err!(UNDEFINED_OBJECT, "could not find jsonpath variable \"{name}\"");
                self.variables.member(name)?.ok_or_else(missing)?.source().into()
            }
            Start::Signed { negative, operand } => {
                for number in self.numbers(operand, current)? {
                    match number {
                        Some(number) => out.push(if *negative { -&number } else { number }.to_string()),
                        None if any_will_do => {}
                        None => bail!(SQL_JSON_NUMBER_NOT_FOUND, "a sign in a JSON path needs a number"),
                    }
                }
                return Ok(());
            }
            Start::Arithmetic(first, rest) => self.compute(first, rest, current)?.to_string(),
        };
        out.push(only);
        Ok(())
    }

    /// A node's items, with `None` for each that is not a number.
    fn numbers(&self, node: &PathNode, current: Json<'_>) -> Result<Vec<Option<Decimal>>> {
        let mut found = Vec::new();
        self.items(node, current, &mut found)?;
        found.iter().flat_map(|text| self.unwrapped(Json::new(text), true)).map(number).collect()
    }

    fn compute(&self, first: &PathNode, rest: &[(char, PathNode)], current: Json<'_>) -> Result<Decimal> {
        let single = |node| match self.numbers(node, current)?.as_slice() {
            [Some(only)] => Ok(only.clone()),
            _ => {
                Err(err!(SINGLETON_SQL_JSON_ITEM_REQUIRED, "arithmetic in a JSON path needs single numbers"))
            }
        };
        rest.iter().try_fold(single(first)?, |left, (operator, right)| {
            let right = single(right)?;
            let result = match operator {
                '+' => &left + &right,
                '-' => &left - &right,
                '*' => &left * &right,
                '/' => left.divide(&right)?,
                _ => left.remainder(&right)?,
            };
            // Parsing holds the result to numeric's limits.
            Decimal::parse(result.to_string())
        })
    }

    fn unwrapped<'j>(&self, item: Json<'j>, wanted: bool) -> Vec<Json<'j>> {
        if wanted && !self.strict && item.kind() == Kind::Array {
            item.elements().collect()
        } else {
            vec![item]
        }
    }

    fn subscript(&self, node: &PathNode, current: Json<'_>) -> Result<i64> {
        let mut found = Vec::new();
        self.items(node, current, &mut found)?;
        let only = if let [only] = &found[..] { number(Json::new(only))? } else { None };
        let whole = only.and_then(|only| only.rescale(0, Rounding::TowardZero).to_integer::<i32>());
        whole.map(i64::from).ok_or_else(|| {
            err!(INVALID_SQL_JSON_SUBSCRIPT, "jsonpath array subscript is not a single integer")
        })
    }

    fn step(
        &self,
        step: &Step,
        item: Json<'_>,
        current: Json<'_>,
        lenient: bool,
        out: &mut Vec<String>,
    ) -> Result<()> {
        let require =
            |holds: bool, error: fn() -> Error| if holds || lenient { Ok(()) } else { Err(error()) };
        let mut push = |item: Json<'_>| out.push(item.source().into());
        let as_array = || {
            let is_array = item.kind() == Kind::Array;
            require(is_array, || err!(SQL_JSON_ARRAY_NOT_FOUND, "this step of a JSON path needs an array"))?;
            Result::<Vec<_>>::Ok(if is_array || self.strict { item.elements().collect() } else { vec![item] })
        };
        match step {
            Step::Member(name) => match item.member(name)? {
                Some(value) => push(value),
                None => require(false, || {
                    err!(SQL_JSON_MEMBER_NOT_FOUND, "a JSON path names a key that is not there")
                })?,
            },
            Step::AllMembers => {
                require(item.kind() == Kind::Object, || {
                    err!(SQL_JSON_OBJECT_NOT_FOUND, "this step of a JSON path needs an object")
                })?;
                item.members().try_for_each(|member| member.map(|(_, value)| push(value)))?;
            }
            Step::Descendants(depths) => descend(item, 0, depths, out)?,
            Step::AllElements => as_array()?.into_iter().for_each(push),
            Step::Elements(ranges) => {
                let elements = as_array()?;
                let last = elements.len() as i64 - 1;
                let within = Self { last, ..*self };
                for (from, to) in ranges {
                    let from = within.subscript(from, current)?;
                    let to = to.as_ref().map_or(Ok(from), |to| within.subscript(to, current))?;
                    require(0 <= from && from <= to && to <= last, || {
                        err!(INVALID_SQL_JSON_SUBSCRIPT, "jsonpath array subscript is out of bounds")
                    })?;
                    (from.max(0)..=to.min(last)).for_each(|position| push(elements[position as usize]));
                }
            }
            Step::Filter(test) if self.test(test, item)? == Some(true) => push(item),
            Step::Filter(_) => {}
            Step::Type => out.push(format!("\"{}\"", item.kind().name())),
            Step::Size => {
                let size = as_array()?.len();
                out.extend((item.kind() == Kind::Array || !self.strict).then(|| size.to_string()));
            }
            Step::Numeric(method) => out.push(method(&number(item)?.ok_or_else(not_numeric)?).to_string()),
            Step::Double => {
                let text = item.text()?.ok_or_else(not_numeric)?;
                let value = text.trim_ascii().parse().ok().filter(|value: &f64| value.is_finite());
                let value = Decimal::from_f64(value.ok_or_else(not_numeric)?)?;
                out.push(number(item)?.unwrap_or(value).to_string());
            }
        }
        Ok(())
    }

    /// The items of a test's operand, or nothing after a mismatch.
    fn operand(&self, goal: Goal, node: &PathNode, current: Json<'_>) -> Result<Option<Vec<String>>> {
        let mut found = Vec::new();
        match (Self { silent: true, ..*self }).find(goal, node, current, &mut found) {
            Err(error) if is_mismatch(&error) => Ok(None),
            outcome => outcome.map(|()| Some(found)),
        }
    }

    /// In three-valued logic.
    fn test(&self, node: &PathNode, current: Json<'_>) -> Result<Option<bool>> {
        let PathNode::Test(test) = node else { return Ok(None) };
        match &**test {
            Test::Not(inner) => Ok(self.test(inner, current)?.map(|truth| !truth)),
            Test::IsUnknown(inner) => Ok(Some(self.test(inner, current)?.is_none())),
            Test::Exists(inner) => {
                Ok(self.operand(Goal::Existence, inner, current)?.map(|found| !found.is_empty()))
            }
            Test::All(terms) | Test::Any(terms) => {
                let decisive = matches!(**test, Test::Any(_));
                let truths = terms.iter().map(|term| self.test(term, current)).collect::<Result<Vec<_>>>()?;
                Ok(if truths.contains(&Some(decisive)) {
                    Some(decisive)
                } else {
                    (!truths.contains(&None)).then_some(!decisive)
                })
            }
            Test::Compare(comparison, left, right) => {
                self.any_pair([left, right], current, &|a, b| compare(*comparison, a, b))
            }
            Test::StartsWith(whole, start) => self.any_pair([whole, start], current, &|whole, start| {
                Ok(string(whole)?.zip(string(start)?).map(|(whole, start)| whole.starts_with(&start)))
            }),
            Test::LikeRegex { subject, pattern, flags } => {
                let once = PathNode::Items(Start::Literal("null".into()), Vec::new());
                self.any_pair([subject, &once], current, &|subject, _| {
                    string(subject)?
                        .map(|text| patterns::is_match(self.row, &text, pattern, flags))
                        .transpose()
                })
            }
        }
    }

    /// A pair that cannot be compared makes the result unknown, unless in lax mode another pair holds.
    fn any_pair(
        &self,
        [left, right]: [&PathNode; 2],
        current: Json<'_>,
        holds: &PairTest<'_>,
    ) -> Result<Option<bool>> {
        let Some((left, right)) =
            self.operand(Goal::Items, left, current)?.zip(self.operand(Goal::Items, right, current)?)
        else {
            return Ok(None);
        };
        let [left, right] = [&left, &right].map(|side| {
            side.iter().flat_map(|text| self.unwrapped(Json::new(text), true)).collect::<Vec<_>>()
        });
        let mut held = false;
        let mut unknown = false;
        for &a in &left {
            self.row.call.context.cancel.check()?;
            for &b in &right {
                holds(a, b)?.map_or_else(|| unknown = true, |truth| held |= truth);
            }
        }
        Ok((!unknown || (held && !self.strict)).then_some(held))
    }
}

fn descend(item: Json<'_>, depth: u32, wanted: &RangeInclusive<u32>, out: &mut Vec<String>) -> Result<()> {
    if wanted.contains(&depth) || *wanted == (DEEPEST..=DEEPEST) && depth > 0 && item.kind().is_scalar() {
        out.push(item.source().into());
    }
    if depth >= *wanted.end() {
        return Ok(());
    }
    let values = item.members().map(|member| member.map(|(_, value)| value));
    item.elements().map(Ok).chain(values).try_for_each(|child| descend(child?, depth + 1, wanted, out))
}

type PairTest<'a> = dyn Fn(Json<'_>, Json<'_>) -> Result<Option<bool>> + 'a;

fn number(item: Json<'_>) -> Result<Option<Decimal>> {
    (item.kind() == Kind::Number).then(|| Decimal::parse(item.source())).transpose()
}

fn not_numeric() -> Error {
    err!(NON_NUMERIC_SQL_JSON_ITEM, "this method of a JSON path needs a number")
}

fn string(item: Json<'_>) -> Result<Option<String>> {
    Ok(if item.kind() == Kind::String { item.text()?.map(Into::into) } else { None })
}

/// Null differs from everything else. Otherwise only scalars of one kind compare.
fn compare(comparison: Comparison, left: Json<'_>, right: Json<'_>) -> Result<Option<bool>> {
    if left.kind() != right.kind() || !left.kind().is_scalar() {
        let has_null = left.kind() == Kind::Null || right.kind() == Kind::Null;
        return Ok(has_null.then_some(comparison == Comparison::NotEqual));
    }
    let ordering = key_of(left)?.cmp(&key_of(right)?);
    Ok(Some(match comparison {
        Comparison::Equal | Comparison::NotDistinct => ordering.is_eq(),
        Comparison::NotEqual | Comparison::Distinct => ordering.is_ne(),
        Comparison::Less => ordering.is_lt(),
        Comparison::LessOrEqual => ordering.is_le(),
        Comparison::Greater => ordering.is_gt(),
        Comparison::GreaterOrEqual => ordering.is_ge(),
    }))
}
