//! Where the keys for the object store come from.
//!
//! Keys in the settings come first. Only with `s3_instance_credentials` is any service asked for some, and then
//! the `AWS_` variables that the platform sets say which, in the order that Amazon's SDKs use: a web identity
//! (EKS service accounts), a container's endpoint (ECS, EKS Pod Identity), and EC2's instance metadata.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs};

use chrono::{DateTime, TimeDelta, Utc};
use hyper::header::AUTHORIZATION;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential, AwsCredentialProvider};
use object_store::client::{HttpClient, HttpConnector, HttpRequestBody};
use object_store::{ClientOptions, RetryConfig};
use seine_types::{Result, bail, err};
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::timeout;
use url::{Host, Url};

use super::S3Settings;
use super::http::{self, Route, exchange};
use super::request::redact;

const ECS_ADDRESS: Ipv4Addr = Ipv4Addr::new(169, 254, 170, 2);
const EKS_ADDRESS: Ipv4Addr = Ipv4Addr::new(169, 254, 170, 23);
const EKS_ADDRESS_V6: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23);
/// Keys are renewed this long before they expire, but are asked for at most once in the interval.
const RENEWAL_MARGIN: TimeDelta = TimeDelta::minutes(5);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(10);
/// How long a request waits for new keys while the old ones are still good.
const RENEWAL_WAIT: Duration = Duration::from_secs(1);

pub(super) enum Credentials {
    Fixed(Arc<AwsCredential>),
    WebIdentity { provider: AwsCredentialProvider, token_file: String },
    Container(Box<ContainerEndpoint>),
    Instance(AwsCredentialProvider),
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

impl Credentials {
    /// Sends nothing.
    pub(super) fn new(settings: &S3Settings) -> Result<Self> {
        match (settings.access_key_id.clone(), settings.secret_access_key.clone()) {
            (Some(key_id), Some(secret_key)) => {
                let token = settings.session_token.clone();
                Ok(Self::Fixed(Arc::new(AwsCredential { key_id, secret_key, token })))
            }
            (None, None) if settings.instance_credentials => Self::of_platform(settings),
            _ => Err(err!(CONFIG_FILE_ERROR, "the server has no keys for the object store").hint(
                "Set both s3_access_key_id and s3_secret_access_key, or set s3_instance_credentials to true.",
            )),
        }
    }

    fn of_platform(settings: &S3Settings) -> Result<Self> {
        if let Some((token_file, role)) =
            variable("AWS_WEB_IDENTITY_TOKEN_FILE").zip(variable("AWS_ROLE_ARN"))
        {
            let endpoint = variable("AWS_ENDPOINT_URL_STS");
            let session = variable("AWS_ROLE_SESSION_NAME").unwrap_or("seine".into());
            let mut builder = AmazonS3Builder::new()
                .with_region(variable("AWS_REGION").unwrap_or(settings.region().into()))
                .with_http_connector(FixedConnector(http::client(Route::Proxied)?))
                .with_config(AmazonS3ConfigKey::WebIdentityTokenFile, &token_file)
                .with_config(AmazonS3ConfigKey::RoleArn, role)
                .with_config(AmazonS3ConfigKey::RoleSessionName, session);
            if let Some(endpoint) = endpoint {
                builder = builder.with_config(AmazonS3ConfigKey::StsEndpoint, endpoint);
            }
            return Ok(Self::WebIdentity { provider: provider(builder)?, token_file });
        }
        let relative = variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
        let relative = relative.map(|path| format!("http://{ECS_ADDRESS}{path}"));
        if let Some(url) = relative.or_else(|| variable("AWS_CONTAINER_CREDENTIALS_FULL_URI")) {
            return Ok(Self::Container(Box::new(ContainerEndpoint::new(&url)?)));
        }
        if variable("AWS_EC2_METADATA_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            bail!(
                CONFIG_FILE_ERROR,
                "the server has no keys for the object store: AWS_EC2_METADATA_DISABLED is set"
            );
        }
        let mut builder =
            AmazonS3Builder::new().with_http_connector(FixedConnector(http::client(Route::Direct)?));
        if let Some(endpoint) = variable("AWS_EC2_METADATA_SERVICE_ENDPOINT") {
            builder = builder.with_metadata_endpoint(endpoint.trim_end_matches('/'));
        }
        Ok(Self::Instance(provider(builder)?))
    }

    /// The error says why there are none.
    pub(super) async fn get(&self) -> Result<Arc<AwsCredential>, String> {
        match self {
            Self::Fixed(credential) => Ok(credential.clone()),
            Self::WebIdentity { provider, token_file } => provider.get_credential().await.map_err(|cause| {
                redact(cause.to_string(), &[fs::read_to_string(token_file).unwrap_or_default().trim()])
            }),
            Self::Container(endpoint) => endpoint.get().await,
            Self::Instance(provider) => {
                provider.get_credential().await.map_err(|cause| redact(cause.to_string(), &[]))
            }
        }
    }
}

/// The library's providers, which cache and renew keys, come only as part of a bucket's client.
fn provider(builder: AmazonS3Builder) -> Result<AwsCredentialProvider> {
    // The request that needs the keys does the retrying.
    let no_retries = RetryConfig { max_retries: 0, ..RetryConfig::default() };
    let client = builder.with_bucket_name("unused").with_retry(no_retries).build();
    Ok(client.map_err(|cause| err!(CONFIG_FILE_ERROR, "{cause}"))?.credentials().clone())
}

/// Hands the library a client that is made already, in place of its own.
#[derive(Debug)]
struct FixedConnector(HttpClient);

impl HttpConnector for FixedConnector {
    fn connect(&self, _options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(self.0.clone())
    }
}

/// The library's provider for these is not used: unless there is a token file, it ignores a full URL and
/// asks EC2's metadata service instead.
pub(super) struct ContainerEndpoint {
    url: Url,
    http: HttpClient,
    cached: Mutex<Option<CachedKeys>>,
}

struct CachedKeys {
    credential: Arc<AwsCredential>,
    expiration: DateTime<Utc>,
    asked_at: Instant,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ContainerAnswer {
    access_key_id: String,
    secret_access_key: String,
    token: Option<String>,
    expiration: Option<DateTime<Utc>>,
}

impl ContainerEndpoint {
    fn new(url: &str) -> Result<Self> {
        // Keys may travel in the clear only within the machine.
        let is_local = |host: Host<&str>| match host {
            Host::Domain(name) => name == "localhost",
            Host::Ipv4(address) => address.is_loopback() || [ECS_ADDRESS, EKS_ADDRESS].contains(&address),
            Host::Ipv6(address) => address.is_loopback() || address == EKS_ADDRESS_V6,
        };
        let url =
            Url::parse(url).ok().filter(|url| url.scheme() == "https" || url.host().is_some_and(is_local));
        let url = url.ok_or_else(|| {
            err!(
                CONFIG_FILE_ERROR,
                "the URL of the container's credentials must use https, or be on this machine"
            )
        })?;
        Ok(Self { url, http: http::client(Route::Direct)?, cached: Mutex::default() })
    }

    async fn get(&self) -> Result<Arc<AwsCredential>, String> {
        let mut cached = self.cached.lock().await;
        let now = Utc::now();
        let Some(keys) = cached.as_mut().filter(|keys| now < keys.expiration) else {
            return Ok(cached.insert(self.fetch().await?).credential.clone());
        };
        if keys.expiration <= now + RENEWAL_MARGIN && keys.asked_at.elapsed() >= RENEWAL_INTERVAL {
            keys.asked_at = Instant::now();
            if let Ok(Ok(renewed)) = timeout(RENEWAL_WAIT, self.fetch()).await {
                *keys = renewed;
            }
        }
        Ok(keys.credential.clone())
    }

    async fn fetch(&self) -> Result<CachedKeys, String> {
        // The file is read each time, because Kubernetes rotates the token.
        let token = match variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE") {
            Some(path) => Some(fs::read_to_string(path).map_err(|cause| format!("the token file: {cause}"))?),
            None => variable("AWS_CONTAINER_AUTHORIZATION_TOKEN"),
        };
        let mut request = hyper::Request::get(self.url.as_str());
        if let Some(token) = &token {
            request = request.header(AUTHORIZATION, token.trim());
        }
        let request = request.body(HttpRequestBody::empty()).map_err(|cause| cause.to_string())?;
        let response = exchange(&self.http, request).await?;
        let answer: ContainerAnswer = serde_json::from_slice(&response.body)
            .map_err(|_| format!("the container's endpoint answered {}, without keys", response.status))?;
        let credential = AwsCredential {
            key_id: answer.access_key_id,
            secret_key: answer.secret_access_key,
            token: answer.token,
        };
        Ok(CachedKeys {
            credential: Arc::new(credential),
            expiration: answer.expiration.unwrap_or(DateTime::<Utc>::MAX_UTC),
            asked_at: Instant::now(),
        })
    }
}
