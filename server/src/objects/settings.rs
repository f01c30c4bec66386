//! How to reach the object store, and who to be there.

use std::fmt;
use std::time::Duration;

use seine_types::{Result, bail, err};
use url::Url;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_TIMEOUT_SECONDS: u64 = 3600;
const DEFAULT_REGION: &str = "us-east-1";

#[derive(Clone, Default)]
pub(crate) struct S3Settings {
    pub(super) endpoint: Option<String>,
    region: Option<String>,
    pub(super) access_key_id: Option<String>,
    pub(super) secret_access_key: Option<String>,
    pub(super) session_token: Option<String>,
    pub(super) instance_credentials: bool,
    timeout: Option<Duration>,
}

impl S3Settings {
    /// Takes a key that starts with `s3_`. No error quotes the value, which may be a secret in the wrong place.
    pub(crate) fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let invalid = |wanted: &str| err!(CONFIG_FILE_ERROR, "\"{key}\" must be {wanted}");
        let text = Some(value.to_owned()).filter(|value| !value.is_empty());
        // These go into a request's headers.
        if !value.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(invalid("ASCII without spaces or line breaks"));
        }
        match key {
            "s3_endpoint" => {
                let is_plain = |url: Url| {
                    ["http", "https"].contains(&url.scheme())
                        && url.username().is_empty()
                        && url.password().is_none()
                        && url.query().is_none()
                        && url.fragment().is_none()
                };
                if text.is_some() && !Url::parse(value).is_ok_and(is_plain) {
                    return Err(invalid("an http:// or https:// URL without a user, a password or a query"));
                }
                self.endpoint = text;
            }
            "s3_region" if text.is_some() && !value.split('.').all(is_region) => {
                return Err(invalid("a name such as eu-west-1"));
            }
            "s3_region" => self.region = text,
            "s3_access_key_id" => self.access_key_id = text,
            "s3_secret_access_key" => self.secret_access_key = text,
            "s3_session_token" => self.session_token = text,
            "s3_instance_credentials" => {
                self.instance_credentials = value.parse().map_err(|_| invalid("true or false"))?;
            }
            "s3_timeout_seconds" => {
                let seconds =
                    value.parse().ok().filter(|seconds| (1..=MAX_TIMEOUT_SECONDS).contains(seconds));
                let seconds =
                    seconds.ok_or_else(|| invalid(&format!("a number from 1 to {MAX_TIMEOUT_SECONDS}")))?;
                self.timeout = Some(Duration::from_secs(seconds));
            }
            _ => bail!(CONFIG_FILE_ERROR, "unknown setting \"{key}\""),
        }
        Ok(())
    }

    pub(super) fn region(&self) -> &str {
        self.region.as_deref().unwrap_or(DEFAULT_REGION)
    }

    /// Without a slash at the end.
    pub(super) fn endpoint_url(&self, region: &str) -> String {
        match &self.endpoint {
            Some(endpoint) => endpoint.trim_end_matches('/').to_owned(),
            None => format!("https://s3.{region}.amazonaws.com"),
        }
    }

    pub(super) fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }
}

/// A region's name becomes part of a host name and of a header.
pub(super) fn is_region(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

impl fmt::Debug for S3Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("S3Settings").field("endpoint", &self.endpoint).finish_non_exhaustive()
    }
}
