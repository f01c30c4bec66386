//! The settings that only distributed mode has.

use std::path::PathBuf;
use std::time::Duration;

use seine_types::{Result, err};

use crate::config::parse_time;

#[cfg(feature = "distributed")]
use seine_distributed::Trust;

const MAX_SLOTS: usize = 1024;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);
const MIN_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

/// It has no `Debug`, so that the secret cannot be logged.
#[derive(Clone)]
pub(crate) struct NodeSettings {
    pub(super) scheduler: Option<String>,
    secret: Option<String>,
    secret_file: Option<PathBuf>,
    pub(super) listen: Option<String>,
    pub(super) name: Option<String>,
    pub(super) slots: Option<usize>,
    /// The scheduler's: how long a node may be silent before it counts as lost.
    pub(super) timeout: Duration,
}

impl Default for NodeSettings {
    fn default() -> Self {
        let (scheduler, secret, secret_file, listen, name, slots) = Default::default();
        Self { scheduler, secret, secret_file, listen, name, slots, timeout: DEFAULT_TIMEOUT }
    }
}

impl NodeSettings {
    /// False if the key is not one of these.
    pub(crate) fn set(&mut self, key: &str, value: &str) -> Result<bool> {
        let invalid = |wanted: &str| err!(CONFIG_FILE_ERROR, "\"{key}\" must be {wanted}");
        match key {
            "scheduler" if value.rsplit_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_err()) => {
                return Err(invalid("HOST:PORT"));
            }
            "scheduler" => self.scheduler = Some(value.into()),
            "node_secret" => (self.secret, self.secret_file) = (Some(value.into()), None),
            "node_secret_file" => (self.secret, self.secret_file) = (None, Some(value.into())),
            "node_listen" => self.listen = Some(value.into()),
            "node_name" if value.is_empty() => return Err(invalid("a name")),
            "node_name" => self.name = Some(value.into()),
            "slots" => {
                let slots = value.parse().ok().filter(|slots| (1..=MAX_SLOTS).contains(slots));
                self.slots = Some(slots.ok_or_else(|| invalid(&format!("a number from 1 to {MAX_SLOTS}")))?);
            }
            "node_timeout" => {
                let timeout = parse_time(value).filter(|time| (MIN_TIMEOUT..=MAX_TIMEOUT).contains(time));
                self.timeout = timeout.ok_or_else(|| invalid("a time from 1s to 1h"))?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    #[cfg(feature = "distributed")]
    pub(super) fn trust(&self) -> Result<Trust> {
        let secret = match (&self.secret, &self.secret_file) {
            (Some(secret), _) => secret.clone(),
            (None, Some(path)) => std::fs::read_to_string(path).map_err(|cause| {
                seine_types::Error::io("read the file that \"node_secret_file\" names", &cause)
            })?,
            (None, None) => {
                seine_types::bail!(
                    CONFIG_FILE_ERROR,
                    "distributed mode needs \"node_secret\" or \"node_secret_file\""
                )
            }
        };
        Trust::new(secret.trim()).map_err(|cause| {
            err!(CONFIG_FILE_ERROR, "invalid \"node_secret\": {cause}")
                .hint("Make one with: openssl rand -hex 32")
        })
    }
}
