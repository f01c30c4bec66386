//! The functions that read or change a session.

mod advisory;
mod sequences;

use std::time::{Duration, Instant};
use std::{env, thread};

use seine_functions::{Effect, FunctionRegistry, State, kernel};
use seine_tables::catalog::oids;
use seine_types::{Oid, Result, Value, bail, err};

use crate::context::{Backend, StatementContext, cancelled, terminated, variables};

/// How long a sleep goes without looking for a cancel.
const SLEEP_SLICE: Duration = Duration::from_millis(10);

pub(crate) fn declare(registry: &mut FunctionRegistry) {
    advisory::declare(registry);
    sequences::declare(registry);
    let mut fact = |name, signature, compute: fn(&StatementContext) -> Value| {
        registry
            .scalar(name, signature, kernel!(call, || Ok(compute(StatementContext::of(call.context)))))
            .stable();
    };
    fact("version", "-> text", |context| version(context).into());
    for name in ["current_user", "current_role", "user", "getpgusername"] {
        fact(name, "-> name", |context| role_name(context.backend.settings().user, context));
    }
    fact("session_user", "-> name", |context| role_name(context.backend.settings().session_user, context));
    fact("current_database", "-> name", |context| context.database_name().into());
    fact("current_schema", "-> name", |context| {
        context.listed_schemas().next().map(|schema| schema.name.as_str()).into()
    });
    fact("current_query", "-> text", |context| Value::Text(context.query.text.clone()));
    fact("pg_backend_pid", "-> int4", |context| context.session_id.into());
    // Less than one transaction begins per microsecond, so adding the start time keeps ids rising across restarts.
    fact("txid_current", "-> int8", |context| {
        (context.engine.started_micros + context.transaction.number() as i64).into()
    });
    fact("pg_my_temp_schema", "-> oid", |context| {
        context.temporary_schema().map_or(Oid(0), |schema| schema.oid).into()
    });
    fact("pg_postmaster_start_time", "-> timestamptz", |context| context.engine.started_micros.into());
    fact("pg_conf_load_time", "-> timestamptz", |context| context.engine.started_micros.into());
    fact("pg_is_in_recovery", "-> bool", |_| false.into());
    fact("pg_client_encoding", "-> name", |context| context.settings.client_encoding.name().into());
    fact("getdatabaseencoding", "-> name", |context| context.settings.get("server_encoding").ok().into());
    fact("inet_client_addr", "-> text", |context| context.backend.client.ip().to_string().into());
    fact("inet_server_addr", "-> text", |context| context.backend.server.ip().to_string().into());
    fact("inet_client_port", "-> int4", |context| i32::from(context.backend.client.port()).into());
    fact("inet_server_port", "-> int4", |context| i32::from(context.backend.server.port()).into());

    registry
        .scalar("current_schemas", "bool -> name[]", |call| {
            call.map(|implicit: bool| Ok(current_schemas(implicit, StatementContext::of(call.context))))
        })
        .stable();
    registry
        .scalar("current_setting", "text, bool -> text", |call| {
            let settings = StatementContext::of(call.context).backend.settings();
            call.map(|(name, missing_ok): (&str, bool)| match settings.get(name) {
                Err(_) if missing_ok => Ok(None),
                found => found.map(|value| Some(value.to_owned())),
            })
        })
        .defaults([Value::Bool(false)])
        .stable()
        .effect(Effect::Reads(State::Settings));
    registry
        .scalar("set_config", "text, text, bool -> text", |call| {
            call.map_with_nulls(|(name, value, is_local): (Option<&str>, Option<&str>, Option<bool>)| {
                let name = name.ok_or_else(|| err!(NULL_VALUE_NOT_ALLOWED, "SET requires parameter name"))?;
                variables::set(StatementContext::of(call.context), name, value, is_local == Some(true))?;
                Ok(StatementContext::of(call.context).backend.settings().get(name)?.to_owned())
            })
        })
        .takes_nulls()
        .volatile()
        .effect(Effect::Changes(State::Settings));
    registry
        .scalar(
            "pg_sleep",
            "float8 -> void",
            kernel!(call, |seconds: f64| sleep(seconds, StatementContext::of(call.context))),
        )
        .volatile()
        .effect(Effect::Changes(State::Clock));
    registry
        .scalar(
            "pg_cancel_backend",
            "int4 -> bool",
            kernel!(call, |id: i32| {
                signal(id, StatementContext::of(call.context), |backend| backend.interrupt(cancelled()))
            }),
        )
        .volatile();
    registry
        .scalar(
            "pg_terminate_backend",
            "int4 -> bool",
            kernel!(call, |id: i32| {
                signal(id, StatementContext::of(call.context), |backend| backend.end(terminated()))
            }),
        )
        .volatile();
}

/// Clients parse the first two words, so those must look like PostgreSQL's.
fn version(context: &StatementContext) -> String {
    let version = context.settings.get("server_version").unwrap_or_default();
    let seine = env!("CARGO_PKG_VERSION");
    let arch = env::consts::ARCH;
    let system = env::consts::OS;
    format!("PostgreSQL {version} (Seine {seine}) on {arch}-{system}, {}-bit", usize::BITS)
}

fn role_name(oid: Oid, context: &StatementContext) -> Value {
    context.snapshot.role(oid).map(|role| role.name.as_str()).into()
}

fn current_schemas(with_implied: bool, context: &StatementContext) -> Value {
    let listed = |oid: &Oid| with_implied || context.listed_schemas().any(|schema| schema.oid == *oid);
    let schemas =
        context.search_path().into_iter().filter(listed).filter_map(|oid| context.snapshot.schema(oid));
    Value::List(schemas.map(|schema| schema.name.as_str().into()).collect())
}

fn sleep(seconds: f64, context: &StatementContext) -> Result<&'static str> {
    let started = Instant::now();
    let length = Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX);
    while let Some(left) = length.checked_sub(started.elapsed()) {
        thread::sleep(left.min(SLEEP_SLICE));
        context.cancel.check()?;
    }
    Ok("")
}

/// Returns whether the session exists.
fn signal(id: i32, context: &StatementContext, send: impl Fn(&Backend)) -> Result<bool> {
    let Some(backend) = u32::try_from(id).ok().and_then(|id| context.engine.backend(id)) else {
        context.warn(err!(WARNING, "PID {id} is not a PostgreSQL backend process"));
        return Ok(false);
    };
    let may_act_as = |role| context.snapshot.has_privileges_of(context.user, role);
    let is_superusers = context.snapshot.is_superuser(backend.login);
    if !context.is_superuser()
        && (is_superusers || !(may_act_as(backend.login) || may_act_as(oids::SIGNAL_BACKEND)))
    {
        bail!(INSUFFICIENT_PRIVILEGE, "permission denied to signal process {id}");
    }
    send(&backend);
    context.cancel.check()?;
    Ok(true)
}
