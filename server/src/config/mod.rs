//! The server's settings. A flag beats `SEINE_<KEY>`, which beats the TOML file, which beats a default
//! that follows the size of the machine or container.
//!
//! No error quotes a value or a line of the file, since any of them may be a secret in the wrong place.

mod machine;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, thread};

use seine_engine::HistoryOptions;
use seine_types::{Error, Result, bail, err};

use crate::objects::S3Settings;
use crate::serve::Keepalive;
use crate::workers::NodeSettings;

const ENVIRONMENT_PREFIX: &str = "SEINE_";
const DEFAULT_DATA: &str = "seine-data";
const DEFAULT_LISTEN: &str = "127.0.0.1:5433";
const DEFAULT_MAX_CONNECTIONS: usize = 500;
/// The shares of memory that queries and the block cache get by default. The rest is left to loads
/// and the operating system's own cache.
const QUERY_MEMORY_PERCENT: u64 = 40;
const CACHE_MEMORY_PERCENT: u64 = 35;
const MAX_THREADS: usize = 1024;
const MAX_CONNECTIONS: usize = 100_000;
const MAX_HISTORY_SIZE: usize = 1_000_000;

#[derive(Clone)]
pub(crate) struct Config {
    pub(crate) data: PathBuf,
    pub(crate) listen: String,
    /// Where to serve the console, if anywhere.
    pub(crate) http: Option<String>,
    /// The superuser's password.
    pub(crate) password: Option<String>,
    pub(crate) threads: usize,
    pub(crate) memory_limit_bytes: u64,
    pub(crate) cache_bytes: u64,
    /// Where queries spill. With none, a folder inside the data folder.
    pub(crate) scratch_dirs: Vec<PathBuf>,
    pub(crate) max_connections: usize,
    pub(crate) keepalive: Keepalive,
    /// An `s3://` URL under which segments are kept, in place of the data folder.
    pub(crate) segment_store: Option<String>,
    pub(crate) s3: S3Settings,
    /// A file that holds the time, for tests of flows.
    pub(crate) clock_file: Option<PathBuf>,
    pub(crate) tls_cert: Option<PathBuf>,
    pub(crate) tls_key: Option<PathBuf>,
    pub(crate) require_tls: bool,
    /// A filter for the log, such as `info` or `seine=debug`.
    pub(crate) log: String,
    pub(crate) log_json: bool,
    pub(crate) history: HistoryOptions,
    pub(crate) nodes: NodeSettings,
}

impl Default for Config {
    fn default() -> Self {
        let memory = machine::memory_bytes();
        Self {
            data: DEFAULT_DATA.into(),
            listen: DEFAULT_LISTEN.into(),
            http: None,
            password: None,
            threads: thread::available_parallelism().map_or(1, usize::from),
            memory_limit_bytes: memory * QUERY_MEMORY_PERCENT / 100,
            cache_bytes: memory * CACHE_MEMORY_PERCENT / 100,
            scratch_dirs: Vec::new(),
            max_connections: DEFAULT_MAX_CONNECTIONS,
            keepalive: Keepalive::default(),
            segment_store: None,
            s3: S3Settings::default(),
            clock_file: None,
            tls_cert: None,
            tls_key: None,
            require_tls: false,
            log: "info".into(),
            log_json: false,
            history: HistoryOptions::default(),
            nodes: NodeSettings::default(),
        }
    }
}

impl Config {
    /// Reads the file, if there is one, and then the environment.
    pub(crate) fn load(file: Option<&Path>) -> Result<Self> {
        let mut config = Self::default();
        if let Some(path) = file {
            for (key, value) in read_file(path)? {
                config.set(&key, &value).map_err(|cause| in_source(&cause, &path.display().to_string()))?;
            }
        }
        if ["SEINE_PASSWORD", "SEINE_PASSWORD_FILE"].iter().all(|name| env::var_os(name).is_some()) {
            bail!(CONFIG_FILE_ERROR, "SEINE_PASSWORD and SEINE_PASSWORD_FILE are both set; choose one");
        }
        for (name, value) in env::vars_os() {
            let name = name.to_string_lossy();
            let value = value.to_string_lossy();
            if let Some(key) = name.strip_prefix(ENVIRONMENT_PREFIX)
                && !is_service_variable(&name, &value)
            {
                let outcome = config.set(&key.to_lowercase(), &value);
                outcome.map_err(|cause| in_source(&cause, &format!("the environment variable {name}")))?;
            }
        }
        Ok(config)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let invalid = |wanted: &str| err!(CONFIG_FILE_ERROR, "\"{key}\" must be {wanted}");
        let count = |max: usize| {
            let number = value.parse().ok().filter(|number| (1..=max).contains(number));
            number.ok_or_else(|| invalid(&format!("a number from 1 to {max}")))
        };
        let size = || parse_size(value).ok_or_else(|| invalid("a size such as 256MB"));
        // As in PostgreSQL, 0 asks for the default.
        let keepalive = |default: u32, max: u32| match value {
            "0" => Ok(default),
            _ => count(max as usize).map(|number| number as u32),
        };
        let usual = Keepalive::default();
        match key {
            "listen" | "http" | "scheduler" | "node_listen" if value.contains(['@', '/']) => {
                return Err(invalid("HOST:PORT"));
            }
            "data" => self.data = value.into(),
            "listen" => self.listen = value.into(),
            "http" => self.http = Some(value.to_owned()).filter(|address| !address.is_empty()),
            "password" if value.is_empty() => bail!(CONFIG_FILE_ERROR, "\"password\" must not be empty"),
            "password" => self.password = Some(value.into()),
            "password_file" => self.set("password", &read_secret(value)?)?,
            "threads" => self.threads = count(MAX_THREADS)?,
            "memory_limit" => self.memory_limit_bytes = size()?,
            "cache_size" => self.cache_bytes = size()?,
            "scratch_dirs" => {
                self.scratch_dirs =
                    value.split(',').map(str::trim).filter(|d| !d.is_empty()).map(PathBuf::from).collect();
            }
            "max_connections" => self.max_connections = count(MAX_CONNECTIONS)?,
            "tcp_keepalives_idle" => {
                self.keepalive.idle_seconds = keepalive(usual.idle_seconds, Keepalive::MAX_SECONDS)?
            }
            "tcp_keepalives_interval" => {
                self.keepalive.interval_seconds = keepalive(usual.interval_seconds, Keepalive::MAX_SECONDS)?;
            }
            "tcp_keepalives_count" => self.keepalive.count = keepalive(usual.count, Keepalive::MAX_COUNT)?,
            "segment_store" => self.segment_store = Some(value.to_owned()).filter(|url| !url.is_empty()),
            _ if key.starts_with("s3_") => self.s3.set(key, value)?,
            "clock_file" => self.clock_file = Some(value.into()),
            "tls_cert" => self.tls_cert = Some(value.into()),
            "tls_key" => self.tls_key = Some(value.into()),
            "require_tls" => self.require_tls = value.parse().map_err(|_| invalid("true or false"))?,
            "log" => self.log = value.into(),
            "log_format" if ["text", "json"].contains(&value) => self.log_json = value == "json",
            "log_format" => return Err(invalid("text or json")),
            "slow_query" if value == "off" => self.history.slow_query = None,
            "slow_query" => {
                let time = parse_time(value).ok_or_else(|| invalid("off or a time such as 500ms"))?;
                self.history.slow_query = Some(time);
            }
            "history_size" if value == "0" => self.history.size = 0,
            "history_size" => self.history.size = count(MAX_HISTORY_SIZE)?,
            _ if self.nodes.set(key, value)? => {}
            _ => bail!(CONFIG_FILE_ERROR, "unknown setting \"{key}\""),
        }
        Ok(())
    }
}

/// Whether Kubernetes set a variable to describe a Service. For one named `seine-http` these are
/// `SEINE_HTTP_SERVICE_HOST`, `SEINE_HTTP_SERVICE_PORT`, the same with a port's name, `SEINE_HTTP_PORT`, and
/// `SEINE_HTTP_PORT_8080_TCP` with its `_PROTO`, `_PORT` and `_ADDR`. A user's `SEINE_PORT=5433` is not one.
fn is_service_variable(name: &str, value: &str) -> bool {
    let is_port = |text: &str| text.parse::<u16>().is_ok();
    let is_protocol = |text: &str| ["tcp", "udp", "sctp"].contains(&text.to_lowercase().as_str());
    let words: Vec<_> = name.split('_').collect();
    match words[..] {
        [.., "SERVICE", "HOST"] => value.parse::<IpAddr>().is_ok(),
        _ if words.windows(2).any(|pair| pair == ["SERVICE", "PORT"]) && is_port(value) => true,
        [.., "PORT", port, protocol] | [.., "PORT", port, protocol, "PROTO" | "PORT" | "ADDR"]
            if is_port(port) && is_protocol(protocol) =>
        {
            true
        }
        [.., "PORT"] => value.split_once("://").is_some_and(|(scheme, _)| is_protocol(scheme)),
        _ => false,
    }
}

fn in_source(cause: &Error, source: &str) -> Error {
    err!(CONFIG_FILE_ERROR, "{cause} (in {source})")
}

/// A file's text, without the line break that editors add.
fn read_secret(path: &str) -> Result<String> {
    let text = fs::read_to_string(path)
        .map_err(|cause| Error::io("read the file that \"password_file\" names", &cause))?;
    Ok(text.trim_end_matches(['\r', '\n']).to_owned())
}

/// Gives each value as the environment would spell it.
fn read_file(path: &Path) -> Result<BTreeMap<String, String>> {
    let text =
        fs::read_to_string(path).map_err(|e| Error::io(format_args!("read {}", path.display()), &e))?;
    // The parser's first line gives the position and its last the fault. Those between quote the file.
    let invalid = |cause: ::config::ConfigError| {
        let text = cause.to_string();
        let mut lines = text.lines().filter(|line| !line.is_empty() && !line.contains(" | "));
        let position = lines.next().unwrap_or_default();
        err!(CONFIG_FILE_ERROR, "{}: {position}: {}", path.display(), lines.next_back().unwrap_or_default())
    };
    let source = ::config::File::from_str(&text, ::config::FileFormat::Toml);
    let mut values = BTreeMap::new();
    for (key, value) in ::config::Source::collect(&source).map_err(invalid)? {
        let items = value.clone().into_array().unwrap_or_else(|_| vec![value]);
        let items: Result<Vec<_>, _> = items.into_iter().map(::config::Value::into_string).collect();
        let items = items
            .map_err(|_| err!(CONFIG_FILE_ERROR, "unknown section \"{key}\" (in {})", path.display()))?;
        values.insert(key, items.join(","));
    }
    Ok(values)
}

/// Units are powers of 1,024, as in PostgreSQL.
fn parse_size(text: &str) -> Option<u64> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let shift = match text[number.len()..].to_ascii_lowercase().as_str() {
        "" | "b" => 0,
        "kb" | "kib" => 10,
        "mb" | "mib" => 20,
        "gb" | "gib" => 30,
        "tb" | "tib" => 40,
        _ => return None,
    };
    number.trim().parse::<u64>().ok()?.checked_mul(1 << shift)
}

/// A bare number is of milliseconds, as in PostgreSQL.
pub(crate) fn parse_time(text: &str) -> Option<Duration> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit_seconds = match &text[number.len()..] {
        "" | "ms" => 1e-3,
        "s" => 1.0,
        "min" => 60.0,
        "h" => 3600.0,
        _ => return None,
    };
    Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * unit_seconds).ok()
}
