//! Every setting, with its kind, its default and its effect.

use super::values::{self, Kind};
use super::{ByteaOutput, Distributed, IntervalStyle, Settings, Severity, SpatialStrategy};
use crate::collation::DEFAULT_LOCALE;
use crate::{Result, bail};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    User,
    Superuser,
    /// SHOW reads it, and only the server sets it.
    Fixed,
}

/// Is given the value as SHOW spells it.
type Apply = fn(&mut Settings, &str) -> Result<()>;

#[derive(Debug)]
pub struct Definition {
    pub name: &'static str,
    pub kind: Kind,
    pub default: &'static str,
    pub description: &'static str,
    pub access: Access,
    /// The protocol tells the client of each change.
    pub(super) reported: bool,
    pub(super) apply: Apply,
}

impl Definition {
    pub(super) fn position(name: &str) -> Option<usize> {
        DEFINITIONS.iter().position(|definition| definition.name.eq_ignore_ascii_case(name))
    }

    pub fn find(name: &str) -> Option<&'static Self> {
        Self::position(name).map(|position| &DEFINITIONS[position])
    }

    pub fn needs_superuser(name: &str) -> bool {
        Self::find(name).is_some_and(|definition| definition.access == Access::Superuser)
    }

    /// Whether SET takes several values for it, and whether it then quotes each as a name.
    pub fn list(&self) -> (bool, bool) {
        (matches!(self.kind, Kind::Names | Kind::DateStyle), matches!(self.kind, Kind::Names))
    }

    const fn reported(self) -> Self {
        Self { reported: true, ..self }
    }

    const fn for_superusers(self) -> Self {
        Self { access: Access::Superuser, ..self }
    }

    const fn applies(self, apply: Apply) -> Self {
        Self { apply, ..self }
    }
}

const fn setting(
    name: &'static str,
    kind: Kind,
    default: &'static str,
    description: &'static str,
) -> Definition {
    Definition {
        name,
        kind,
        default,
        description,
        access: Access::User,
        reported: false,
        apply: |_, _| Ok(()),
    }
}

const fn fixed(name: &'static str, kind: Kind, value: &'static str, description: &'static str) -> Definition {
    Definition { access: Access::Fixed, ..setting(name, kind, value, description) }
}

/// A setting that tools send and that cannot change an answer here.
const fn inert(name: &'static str, kind: Kind, default: &'static str) -> Definition {
    setting(name, kind, default, "Accepted for PostgreSQL's clients; has no effect.")
}

macro_rules! store {
    ($field:ident, |$text:ident| $value:expr) => {
        |settings, $text| {
            settings.$field = $value;
            Ok(())
        }
    };
}

/// Refuses the value of a switch that would change results in a way that is not built.
macro_rules! only {
    ($name:literal, $value:literal, $description:literal) => {
        setting($name, Kind::Bool, $value, $description).applies(|_, text| match text {
            $value => Ok(()),
            _ => bail!(FEATURE_NOT_SUPPORTED, "{} = {text} is not supported", $name),
        })
    };
}

/// These locales have the same names and symbols.
const C_LOCALE: Kind = Kind::Choice(&[DEFAULT_LOCALE, "C.utf8", "C", "POSIX"]);
const COUNT: Kind = Kind::Integer(0, i32::MAX as i64);
const MAX_THREADS: i64 = 1024;
const MAX_BATCH_ROWS: i64 = 16_384;
const ISOLATION: Kind =
    Kind::Choice(&["serializable", "repeatable read", "read committed", "read uncommitted"]);
const LEVELS: Kind = Kind::Choice(&[
    "debug5", "debug4", "debug3", "debug2", "debug1", "debug", "log", "info", "notice", "warning", "error",
]);

pub static DEFINITIONS: &[Definition] = &[
    setting("seine.use_indexes", Kind::Bool, "on", "Lets scans answer filters from indexes.")
        .applies(store!(use_indexes, |text| text == "on")),
    setting("seine.rewrites", Kind::Bool, "on", "Lets the optimizer rewrite plans for speed.")
        .applies(store!(rewrites, |text| text == "on")),
    inert("seine.skewed_keys", Kind::Bool, "off"),
    setting("seine.history", Kind::Bool, "on", "Keeps statements and their figures in sys.queries.")
        .applies(store!(history, |text| text == "on")),
    setting("seine.threads", Kind::Integer(1, MAX_THREADS), "1", "The threads that one statement may use.")
        .applies(store!(threads, |text| text.parse().unwrap_or(1))),
    setting("seine.batch_rows", Kind::Integer(1, MAX_BATCH_ROWS), "16384", "The most rows in a batch.")
        .applies(store!(batch_rows, |text| text.parse().unwrap_or(1))),
    setting(
        "seine.morsel_rows",
        Kind::Integer(1, i32::MAX as i64),
        "100000",
        "A pipeline gets another thread for each this many rows.",
    )
    .applies(store!(morsel_rows, |text| text.parse().unwrap_or(1))),
    setting(
        "seine.operator_memory",
        Kind::Kilobytes,
        "0",
        "An operator that can spill does so once it holds this much; 0 leaves that to memory_limit.",
    )
    .applies(store!(operator_memory_bytes, |text| values::bytes(text))),
    setting(
        "seine.spatial_strategy",
        Kind::Choice(&["auto", "grid", "index", "nested_loop"]),
        "auto",
        "How spatial joins search.",
    )
    .applies(store!(spatial_strategy, |text| match text {
        "grid" => SpatialStrategy::Grid,
        "index" => SpatialStrategy::Index,
        "nested_loop" => SpatialStrategy::NestedLoop,
        _ => SpatialStrategy::Auto,
    })),
    setting(
        "seine.distributed",
        Kind::Choice(&["auto", "on", "off"]),
        "auto",
        "Whether queries run on workers.",
    )
    .applies(store!(distributed, |text| match text {
        "on" => Distributed::On,
        "off" => Distributed::Off,
        _ => Distributed::Auto,
    })),
    setting(
        "seine.distributed_rows",
        Kind::Integer(-1, i32::MAX as i64),
        "-1",
        "The rows that a query must read to go to the workers, or -1 to send it if that looks faster.",
    )
    .applies(store!(distributed_rows, |text| text.parse().ok())),
    setting("application_name", Kind::Text, "", "The client's name for itself.").reported(),
    setting("bytea_output", Kind::Choice(&["escape", "hex"]), "hex", "The text form of bytea.").applies(
        store!(bytea_output, |text| if text == "hex" { ByteaOutput::Hex } else { ByteaOutput::Escape }),
    ),
    setting("client_encoding", Kind::Encoding, "UTF8", "The encoding of the client's text.")
        .applies(store!(client_encoding, |text| values::encoding(text)?))
        .reported(),
    setting("client_min_messages", LEVELS, "notice", "The least important messages that the client gets.")
        .applies(store!(client_min_messages, |text| match text {
            "error" => Severity::Error,
            "warning" => Severity::Warning,
            _ => Severity::Notice,
        })),
    setting("DateStyle", Kind::DateStyle, "ISO, MDY", "The text form of dates, and their fields' order.")
        .applies(|settings, text| {
            (settings.date_style, settings.date_order) = values::date_style(text, settings)?;
            Ok(())
        })
        .reported(),
    setting("extra_float_digits", Kind::Integer(-15, 3), "1", "Above zero, floats are printed exactly.")
        .applies(store!(extra_float_digits, |text| text.parse().unwrap_or(1))),
    setting(
        "IntervalStyle",
        Kind::Choice(&["postgres", "postgres_verbose", "sql_standard", "iso_8601"]),
        "postgres",
        "The text form of intervals.",
    )
    .applies(store!(interval_style, |text| match text {
        "postgres_verbose" => IntervalStyle::PostgresVerbose,
        "sql_standard" => IntervalStyle::SqlStandard,
        "iso_8601" => IntervalStyle::Iso8601,
        _ => IntervalStyle::Postgres,
    }))
    .reported(),
    setting("search_path", Kind::Names, "\"$user\", public", "The schemas searched for a bare name.")
        .applies(store!(search_path, |text| values::split_names(text).unwrap_or_default())),
    setting("TimeZone", Kind::TimeZone, "UTC", "The zone in which timestamptz is read and shown.")
        .applies(store!(time_zone, |text| values::time_zone(text)?.1))
        .reported(),
    setting("statement_timeout", Kind::Milliseconds, "0", "Cancels a statement that runs longer.")
        .applies(store!(statement_timeout, |text| values::timeout(text))),
    setting(
        "temp_file_limit",
        Kind::KilobytesOrUnlimited,
        "-1",
        "Fails a statement whose scratch files take more.",
    )
    .applies(store!(temp_file_bytes, |text| if text == "-1" { u64::MAX } else { values::bytes(text) as u64 }))
    .for_superusers(),
    setting("lock_timeout", Kind::Milliseconds, "0", "Cancels a statement that waits longer for a lock.")
        .applies(store!(lock_timeout, |text| values::timeout(text))),
    setting(
        "idle_in_transaction_session_timeout",
        Kind::Milliseconds,
        "0",
        "Ends a session that is idle longer inside a transaction.",
    )
    .applies(store!(idle_in_transaction_timeout, |text| values::timeout(text))),
    setting("idle_session_timeout", Kind::Milliseconds, "0", "Ends a session that is idle longer.")
        .applies(store!(idle_session_timeout, |text| values::timeout(text))),
    setting("default_transaction_isolation", ISOLATION, "read committed", "A new transaction's isolation."),
    setting("default_transaction_read_only", Kind::Bool, "off", "Makes new transactions read-only.")
        .reported(),
    inert("default_transaction_deferrable", Kind::Bool, "off"),
    setting("transaction_isolation", ISOLATION, "read committed", "This transaction's isolation."),
    setting("transaction_read_only", Kind::Bool, "off", "Whether this transaction is read-only.")
        .applies(store!(read_only, |text| text == "on")),
    inert("transaction_deferrable", Kind::Bool, "off"),
    setting("role", Kind::Text, "none", "The role whose privileges apply."),
    setting("session_authorization", Kind::Text, "", "The session's user.").reported(),
    only!("standard_conforming_strings", "on", "A backslash in a plain string is just a backslash.")
        .reported(),
    only!("array_nulls", "on", "NULL in an array's text is a null element."),
    only!("transform_null_equals", "off", "Whether = NULL means IS NULL."),
    only!("default_with_oids", "off", "Whether new tables have an oid column."),
    only!("quote_all_identifiers", "off", "Whether generated SQL quotes every name."),
    fixed("server_version", Kind::Text, "15.0", "The PostgreSQL version that Seine answers as.").reported(),
    fixed("server_version_num", COUNT, "150000", "That version as a number."),
    fixed("server_encoding", Kind::Text, "UTF8", "The encoding of stored text.").reported(),
    fixed("integer_datetimes", Kind::Bool, "on", "Timestamps are whole microseconds.").reported(),
    fixed("is_superuser", Kind::Bool, "off", "Whether the current user is a superuser.").reported(),
    fixed("in_hot_standby", Kind::Bool, "off", "Whether the server is a replica.").reported(),
    fixed("lc_collate", Kind::Text, DEFAULT_LOCALE, "Text sorts by code point."),
    fixed("lc_ctype", Kind::Text, DEFAULT_LOCALE, "The locale of case and character classes."),
    fixed("max_connections", COUNT, "500", "How many sessions may be open at once."),
    fixed("max_identifier_length", COUNT, "63", "The longest name, in bytes."),
    fixed("max_index_keys", COUNT, "32", "The most columns in one index."),
    fixed("max_function_args", COUNT, "100", "The most arguments in one call."),
    fixed("max_prepared_transactions", COUNT, "0", "Two-phase commit is not supported."),
    fixed("ssl", Kind::Bool, "off", "Whether the server offers TLS."),
    fixed("password_encryption", Kind::Text, "scram-sha-256", "How passwords are stored."),
    inert("backslash_quote", Kind::Choice(&["safe_encoding", "on", "off"]), "safe_encoding"),
    inert("check_function_bodies", Kind::Bool, "on"),
    inert("constraint_exclusion", Kind::Choice(&["partition", "on", "off"]), "partition"),
    inert("cursor_tuple_fraction", Kind::Real, "0.1"),
    inert("default_statistics_target", COUNT, "100"),
    inert("default_table_access_method", Kind::Text, "heap"),
    inert("default_tablespace", Kind::Text, ""),
    inert("default_toast_compression", Kind::Text, "pglz"),
    inert("effective_cache_size", Kind::Kilobytes, "4GB"),
    inert("enable_bitmapscan", Kind::Bool, "on"),
    inert("enable_hashagg", Kind::Bool, "on"),
    inert("enable_hashjoin", Kind::Bool, "on"),
    inert("enable_indexonlyscan", Kind::Bool, "on"),
    inert("enable_indexscan", Kind::Bool, "on"),
    inert("enable_material", Kind::Bool, "on"),
    inert("enable_mergejoin", Kind::Bool, "on"),
    inert("enable_nestloop", Kind::Bool, "on"),
    inert("enable_seqscan", Kind::Bool, "on"),
    inert("enable_sort", Kind::Bool, "on"),
    inert("escape_string_warning", Kind::Bool, "on"),
    inert("from_collapse_limit", COUNT, "8"),
    inert("geqo", Kind::Bool, "on"),
    inert("jit", Kind::Bool, "off"),
    inert("join_collapse_limit", COUNT, "8"),
    inert("lc_messages", Kind::Text, "C"),
    inert("lc_monetary", C_LOCALE, DEFAULT_LOCALE),
    inert("lc_numeric", C_LOCALE, DEFAULT_LOCALE),
    inert("lc_time", C_LOCALE, DEFAULT_LOCALE),
    inert("maintenance_work_mem", Kind::Kilobytes, "64MB"),
    inert("max_parallel_workers_per_gather", COUNT, "2"),
    inert("plan_cache_mode", Kind::Choice(&["auto", "force_generic_plan", "force_custom_plan"]), "auto"),
    inert("random_page_cost", Kind::Real, "4"),
    inert("restrict_nonsystem_relation_kind", Kind::Text, ""),
    inert("row_security", Kind::Bool, "on"),
    inert("session_replication_role", Kind::Choice(&["origin", "replica", "local"]), "origin"),
    inert("synchronize_seqscans", Kind::Bool, "on"),
    inert("synchronous_commit", Kind::Choice(&["local", "remote_write", "remote_apply", "on", "off"]), "on"),
    setting(
        "tcp_keepalives_count",
        COUNT,
        "0",
        "Unanswered probes that end a connection; 0 takes the server's setting.",
    )
    .applies(store!(tcp_keepalives_count, |text| text.parse().unwrap_or(0))),
    setting(
        "tcp_keepalives_idle",
        Kind::Seconds,
        "0",
        "Idle seconds before a keepalive probe; 0 takes the server's setting.",
    )
    .applies(store!(tcp_keepalives_idle, |text| text.parse().unwrap_or(0))),
    setting(
        "tcp_keepalives_interval",
        Kind::Seconds,
        "0",
        "Seconds between keepalive probes; 0 takes the server's setting.",
    )
    .applies(store!(tcp_keepalives_interval, |text| text.parse().unwrap_or(0))),
    inert("temp_buffers", Kind::Kilobytes, "8MB"),
    inert("transaction_timeout", Kind::Integer(0, 0), "0"),
    inert("work_mem", Kind::Kilobytes, "4MB"),
    inert("xmloption", Kind::Choice(&["content", "document"]), "content"),
];
