//! The settings of the server and of the other commands. Each field of [`Config`] is a key.
//!
//! A flag beats `SEINE_<KEY>`, which beats the TOML file, which beats a default that follows the size of the
//! machine or container. No error quotes a value or a line of the file, since any of them may be a secret in
//! the wrong place.

mod layers;
mod machine;
mod values;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use seine_engine::HistoryOptions;
use seine_files::object_store::S3Settings;
use seine_types::{Error, Result, bail};
use serde::Deserialize;

use crate::keepalive::Keepalive;

const DEFAULT_DATA: &str = "seine-data";
const DEFAULT_LISTEN: &str = "127.0.0.1:5433";
const DEFAULT_MAX_CONNECTIONS: usize = 500;
const DEFAULT_NODE_TIMEOUT: Duration = Duration::from_secs(15);
/// The shares of memory that queries and the block cache get by default. The rest is left to loads
/// and the operating system's own cache.
const QUERY_MEMORY_PERCENT: u64 = 40;
const CACHE_MEMORY_PERCENT: u64 = 35;
const MAX_THREADS: usize = 1024;
const MAX_CONNECTIONS: usize = 100_000;
const MAX_HISTORY_SIZE: usize = 1_000_000;
const MAX_S3_TIMEOUT_SECONDS: usize = 3600;
const MAX_KEEPALIVE_SECONDS: usize = Keepalive::MAX_SECONDS as usize;
const MAX_KEEPALIVE_COUNT: usize = Keepalive::MAX_COUNT as usize;

/// A key, and the value that the command line gave it, if any.
pub(crate) type Flag = (&'static str, Option<String>);

/// It has no `Debug`, so that its secrets cannot be logged.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    pub(crate) data: PathBuf,
    #[serde(deserialize_with = "values::address")]
    pub(crate) listen: String,
    /// Where to serve the console, if anywhere.
    #[serde(deserialize_with = "values::address_or_none")]
    pub(crate) http: Option<String>,
    /// The superuser's password.
    pub(crate) password: Option<String>,
    password_file: Option<PathBuf>,
    #[serde(deserialize_with = "values::number::<_, 1, MAX_THREADS>")]
    pub(crate) threads: usize,
    #[serde(rename = "memory_limit", deserialize_with = "values::size")]
    pub(crate) memory_limit_bytes: u64,
    #[serde(rename = "cache_size", deserialize_with = "values::size")]
    pub(crate) cache_bytes: u64,
    /// Where queries spill. With none, a folder inside the data folder.
    #[serde(deserialize_with = "values::paths")]
    pub(crate) scratch_dirs: Vec<PathBuf>,
    #[serde(deserialize_with = "values::number::<_, 1, MAX_CONNECTIONS>")]
    pub(crate) max_connections: usize,
    /// As in PostgreSQL, 0 in any of these three asks for the default.
    #[serde(deserialize_with = "values::number::<_, 0, MAX_KEEPALIVE_SECONDS>")]
    tcp_keepalives_idle: usize,
    #[serde(deserialize_with = "values::number::<_, 0, MAX_KEEPALIVE_SECONDS>")]
    tcp_keepalives_interval: usize,
    #[serde(deserialize_with = "values::number::<_, 0, MAX_KEEPALIVE_COUNT>")]
    tcp_keepalives_count: usize,
    /// A file that holds the time, for trying out a flow's rules.
    pub(crate) clock_file: Option<PathBuf>,

    pub(crate) tls_cert: Option<PathBuf>,
    pub(crate) tls_key: Option<PathBuf>,
    #[serde(deserialize_with = "values::boolean")]
    pub(crate) require_tls: bool,

    /// A filter for the log, such as `info` or `seine=debug`.
    pub(crate) log: String,
    #[serde(rename = "log_format", deserialize_with = "values::is_json")]
    pub(crate) log_json: bool,
    #[serde(deserialize_with = "values::time_or_off")]
    slow_query: Option<Duration>,
    #[serde(deserialize_with = "values::number::<_, 0, MAX_HISTORY_SIZE>")]
    history_size: usize,

    /// An `s3://` URL under which segments are kept, in place of the data folder.
    #[serde(deserialize_with = "values::text_or_none")]
    pub(crate) segment_store: Option<String>,
    #[serde(deserialize_with = "values::endpoint")]
    s3_endpoint: Option<String>,
    #[serde(deserialize_with = "values::region")]
    s3_region: Option<String>,
    #[serde(deserialize_with = "values::header_text")]
    s3_access_key_id: Option<String>,
    #[serde(deserialize_with = "values::header_text")]
    s3_secret_access_key: Option<String>,
    #[serde(deserialize_with = "values::header_text")]
    s3_session_token: Option<String>,
    #[serde(deserialize_with = "values::boolean")]
    s3_instance_credentials: bool,
    #[serde(deserialize_with = "values::some_number::<_, 1, MAX_S3_TIMEOUT_SECONDS>")]
    s3_timeout_seconds: Option<usize>,

    // Every build takes the keys of distributed mode, so that one file can serve all nodes.
    #[serde(deserialize_with = "values::address_with_port")]
    pub(crate) scheduler: Option<String>,
    pub(crate) node_secret: Option<String>,
    pub(crate) node_secret_file: Option<PathBuf>,
    #[serde(deserialize_with = "values::address_or_none")]
    pub(crate) node_listen: Option<String>,
    #[serde(deserialize_with = "values::name")]
    pub(crate) node_name: Option<String>,
    #[serde(deserialize_with = "values::some_number::<_, 1, MAX_THREADS>")]
    pub(crate) slots: Option<usize>,
    /// How long the scheduler waits for a silent node before it counts as lost.
    #[serde(deserialize_with = "values::node_timeout")]
    pub(crate) node_timeout: Duration,
}

impl Default for Config {
    fn default() -> Self {
        let history = HistoryOptions::default();
        Self {
            data: DEFAULT_DATA.into(),
            listen: DEFAULT_LISTEN.into(),
            http: None,
            password: None,
            password_file: None,
            threads: thread::available_parallelism().map_or(1, usize::from),
            memory_limit_bytes: *machine::MEMORY_BYTES * QUERY_MEMORY_PERCENT / 100,
            cache_bytes: *machine::MEMORY_BYTES * CACHE_MEMORY_PERCENT / 100,
            scratch_dirs: Vec::new(),
            max_connections: DEFAULT_MAX_CONNECTIONS,
            tcp_keepalives_idle: 0,
            tcp_keepalives_interval: 0,
            tcp_keepalives_count: 0,
            clock_file: None,
            tls_cert: None,
            tls_key: None,
            require_tls: false,
            log: "info".into(),
            log_json: false,
            slow_query: history.slow_query,
            history_size: history.size,
            segment_store: None,
            s3_endpoint: None,
            s3_region: None,
            s3_access_key_id: None,
            s3_secret_access_key: None,
            s3_session_token: None,
            s3_instance_credentials: false,
            s3_timeout_seconds: None,
            scheduler: None,
            node_secret: None,
            node_secret_file: None,
            node_listen: None,
            node_name: None,
            slots: None,
            node_timeout: DEFAULT_NODE_TIMEOUT,
        }
    }
}

impl Config {
    /// `--data` is not among the flags, because a path need not be UTF-8. Its command sets the field.
    pub(crate) fn load(file: Option<&Path>, flags: &[Flag]) -> Result<Self> {
        let mut config = layers::merge(file, flags)?;
        if let Some(path) = &config.password_file {
            let text = fs::read_to_string(path)
                .map_err(|cause| Error::io("read the file that \"password_file\" names", &cause))?;
            // Editors add a line break.
            config.password = Some(text.trim_end_matches(['\r', '\n']).to_owned());
        }
        if config.password.as_deref() == Some("") {
            bail!(CONFIG_FILE_ERROR, "\"password\" must not be empty");
        }
        Ok(config)
    }

    pub(crate) fn keepalive(&self) -> Keepalive {
        Keepalive::default().overridden_by(Keepalive {
            idle_seconds: self.tcp_keepalives_idle as u32,
            interval_seconds: self.tcp_keepalives_interval as u32,
            count: self.tcp_keepalives_count as u32,
        })
    }

    pub(crate) fn history(&self) -> HistoryOptions {
        HistoryOptions { size: self.history_size, slow_query: self.slow_query }
    }

    pub(crate) fn s3(&self) -> S3Settings {
        S3Settings {
            endpoint: self.s3_endpoint.clone(),
            region: self.s3_region.clone(),
            access_key_id: self.s3_access_key_id.clone(),
            secret_access_key: self.s3_secret_access_key.clone(),
            session_token: self.s3_session_token.clone(),
            instance_credentials: self.s3_instance_credentials,
            timeout: self.s3_timeout_seconds.map(|seconds| Duration::from_secs(seconds as u64)),
        }
    }
}
