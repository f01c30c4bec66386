//! Merges the file, the environment and the flags.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;
use std::{env, fs};

use config::{ConfigError, Environment, File, FileFormat, Map, Source, Value, ValueKind};
use seine_types::{Error, Result, bail, err};

use super::{Config, Flag};

const ENVIRONMENT_PREFIX: &str = "SEINE_";
/// Each secret's key, and the key that names a file of it. Within one layer the file wins.
const SECRETS: [(&str, &str); 2] = [("password", "password_file"), ("node_secret", "node_secret_file")];

pub(super) fn merge(file: Option<&Path>, flags: &[Flag]) -> Result<Config> {
    let mut builder = config::Config::builder();
    if let Some(path) = file {
        let text = fs::read_to_string(path)
            .map_err(|cause| Error::io(format_args!("read {}", path.display()), &cause))?;
        let source = File::from_str(&text, FileFormat::Toml);
        let values = source.collect().map_err(|cause| syntax_error(path, &cause))?;
        for (key, value) in BTreeMap::from_iter(values) {
            check(&key, value, &path.display().to_string())?;
        }
        builder = builder.add_source(source);
    }

    let variables = variables();
    if variables.contains_key("password") && variables.contains_key("password_file") {
        bail!(CONFIG_FILE_ERROR, "SEINE_PASSWORD and SEINE_PASSWORD_FILE are both set; choose one");
    }
    for (key, value) in &variables {
        let origin = format!("the environment variable {ENVIRONMENT_PREFIX}{}", key.to_uppercase());
        check(key, value.as_str().into(), &origin)?;
    }
    // A secret in the environment also beats a file of it that the TOML file names.
    for (secret, secret_file) in SECRETS {
        if variables.contains_key(secret) && !variables.contains_key(secret_file) {
            builder = builder.set_override(secret_file, ValueKind::Nil).map_err(unexpected)?;
        }
    }
    builder = builder.add_source(Environment::default().source(Some(Map::from_iter(variables))));

    for (key, value) in flags {
        let Some(value) = value.as_deref() else { continue };
        check(key, value.into(), "the command line")?;
        builder = builder.set_override(key, value).map_err(unexpected)?;
    }
    builder.build().and_then(config::Config::try_deserialize).map_err(unexpected)
}

/// Deserialises one setting by itself, so that the error can say where it came from, and so that a bad value
/// is refused even if a higher layer hides it.
fn check(key: &str, value: Value, origin: &str) -> Result<()> {
    if matches!(value.kind, ValueKind::Table(_)) {
        bail!(CONFIG_FILE_ERROR, "unknown section \"{key}\" (in {origin})");
    }
    let problem = match Value::from(Map::from([(key.to_owned(), value)])).try_deserialize::<Config>() {
        Ok(_) => return Ok(()),
        Err(ConfigError::At { error, .. }) => format!("\"{key}\" must be {error}"),
        Err(ConfigError::Type { expected, .. }) => format!("\"{key}\" must be {expected}"),
        Err(_) => format!("unknown setting \"{key}\""),
    };
    bail!(CONFIG_FILE_ERROR, "{problem} (in {origin})")
}

/// Every setting has passed [`check`] by now. The library's message is left out because it may quote a value.
fn unexpected(_: ConfigError) -> Error {
    err!(INTERNAL_ERROR, "could not merge the settings")
}

/// The parser's first line gives the position and its last the fault. Those between quote the file.
fn syntax_error(path: &Path, cause: &ConfigError) -> Error {
    let text = cause.to_string();
    let mut lines = text.lines().filter(|line| !line.is_empty() && !line.contains(" | "));
    let position = lines.next().unwrap_or_default();
    err!(CONFIG_FILE_ERROR, "{}: {position}: {}", path.display(), lines.next_back().unwrap_or_default())
}

/// The values of the `SEINE_` variables that are settings, by key.
fn variables() -> BTreeMap<String, String> {
    let settings = env::vars_os().filter_map(|(name, value)| {
        let name = name.to_string_lossy();
        let value = value.to_string_lossy();
        let key = name.strip_prefix(ENVIRONMENT_PREFIX)?.to_lowercase();
        (!is_service_variable(&name, &value)).then(|| (key, value.into_owned()))
    });
    settings.collect()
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
