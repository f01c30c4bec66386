//! The secret that all nodes share.

use std::fs;

use seine_distributed::Trust;
use seine_types::{Error, Result, bail, err};

use crate::config::Config;

pub(super) fn trust(config: &Config) -> Result<Trust> {
    let secret = match (&config.node_secret_file, &config.node_secret) {
        (Some(path), _) => fs::read_to_string(path)
            .map_err(|cause| Error::io("read the file that \"node_secret_file\" names", &cause))?,
        (None, Some(secret)) => secret.clone(),
        (None, None) => {
            bail!(CONFIG_FILE_ERROR, "distributed mode needs \"node_secret\" or \"node_secret_file\"")
        }
    };
    Trust::new(secret.trim()).map_err(|cause| {
        err!(CONFIG_FILE_ERROR, "invalid \"node_secret\": {cause}")
            .hint("Make one with: openssl rand -hex 32")
    })
}
