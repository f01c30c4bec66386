//! The functions that draw from sequences. A session remembers what it last drew from each.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use seine_functions::{Effect, FunctionRegistry, FunctionTag, Invocation, State, kernel};
use seine_tables::catalog::{Privileges, Relation, SequencePosition};
use seine_types::{Oid, Result, Value, bail, err};

use crate::context::StatementContext;

pub(super) fn declare(registry: &mut FunctionRegistry) {
    registry
        .scalar("nextval", "regclass -> int8", nextval)
        .tag(FunctionTag::NextValue)
        .volatile()
        .effect(Effect::Changes(State::Sequences));
    // An identity column's default, which needs no privilege on the sequence.
    registry
        .scalar("next_identity", "regclass -> int8", |call| next_values(call, |_| Ok(())))
        .tag(FunctionTag::NextValue)
        .internal()
        .volatile()
        .effect(Effect::Changes(State::Sequences));
    registry
        .scalar(
            "currval",
            "regclass -> int8",
            kernel!(call, |oid: i64| currval(oid, StatementContext::of(call.context))),
        )
        .tag(FunctionTag::CurrentValue)
        .volatile()
        .effect(Effect::Reads(State::Sequences));
    registry
        .scalar("lastval", "-> int8", kernel!(call, || lastval(StatementContext::of(call.context))))
        .tag(FunctionTag::LastValue)
        .volatile()
        .effect(Effect::Reads(State::Sequences));
    registry
        .scalar(
            "setval",
            "regclass, int8, bool -> int8",
            kernel!(call, |oid: i64, value: i64, called: bool| {
                setval(oid, SequencePosition { value, called }, StatementContext::of(call.context))
            }),
        )
        .defaults([Value::Bool(true)])
        .volatile()
        .effect(Effect::Changes(State::Sequences));
}

fn sequence(oid: i64, context: &StatementContext) -> Result<&Arc<Relation>> {
    let relation = context.snapshot.require(Oid(oid as u32))?;
    if relation.as_sequence().is_none() {
        bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a sequence", relation.name);
    }
    Ok(relation)
}

fn writable<'a>(oid: i64, function: &str, context: &'a StatementContext) -> Result<&'a Arc<Relation>> {
    let relation = sequence(oid, context)?;
    if !relation.temporary {
        context.require_writable(function)?;
    }
    Ok(relation)
}

fn nextval(call: &Invocation<'_>) -> Result<ArrayRef> {
    next_values(call, |sequence| {
        StatementContext::of(call.context).require_any(sequence, Privileges::USAGE | Privileges::UPDATE)
    })
}

fn next_values(call: &Invocation<'_>, authorize: impl Fn(&Arc<Relation>) -> Result<()>) -> Result<ArrayRef> {
    let draw = |oid: i64, count: usize| {
        let relation = writable(oid, "nextval()", StatementContext::of(call.context))?;
        authorize(relation)?;
        // Lock first, so that `currval` is the latest value even if several threads call `nextval`.
        let mut sequence_values = StatementContext::of(call.context).backend.sequence_values.lock();
        let values = StatementContext::of(call.context).transaction.next_values(relation, count)?;
        sequence_values.values.extend(values.last().map(|&value| (relation.oid, value)));
        sequence_values.last_sequence = Some(relation.oid);
        Ok(values)
    };
    match call.arguments[0].value(0)?.as_int() {
        Some(oid) if call.arguments[0].constant => Ok(Arc::new(Int64Array::from(draw(oid, call.rows)?))),
        _ => call.map(|oid: i64| draw(oid, 1).map(|values| values.first().copied())),
    }
}

fn currval(oid: i64, context: &StatementContext) -> Result<i64> {
    let relation = sequence(oid, context)?;
    context.require_any(relation, Privileges::USAGE | Privileges::SELECT)?;
    context.backend.sequence_values.lock().values.get(&relation.oid).copied().ok_or_else(|| {
        let name = &relation.name;
        err!(
            OBJECT_NOT_IN_PREREQUISITE_STATE,
            "currval of sequence \"{name}\" is not yet defined in this session"
        )
    })
}

fn lastval(context: &StatementContext) -> Result<Value> {
    let last = context
        .backend
        .sequence_values
        .lock()
        .last_sequence
        .filter(|&oid| context.snapshot.relation(oid).is_some());
    let last = last.ok_or_else(|| {
        err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "lastval is not yet defined in this session")
    })?;
    currval(last.0.into(), context).map(Value::Int)
}

fn setval(oid: i64, position: SequencePosition, context: &StatementContext) -> Result<i64> {
    let relation = writable(oid, "setval()", context)?;
    context.require_any(relation, Privileges::UPDATE)?;
    let value = position.value;
    if let Some(sequence) =
        relation.as_sequence().filter(|sequence| !(sequence.min..=sequence.max).contains(&value))
    {
        let name = &relation.name;
        let min = sequence.min;
        let max = sequence.max;
        bail!(
            NUMERIC_VALUE_OUT_OF_RANGE,
            "setval: value {value} is out of bounds for sequence \"{name}\" ({min}..{max})"
        );
    }
    context.transaction.set_sequence_position(relation, position)?;
    if position.called {
        context.backend.sequence_values.lock().values.insert(relation.oid, value);
    }
    Ok(value)
}
