//! The server's certificate.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use pgwire::api::auth::sasl::scram::ScramServerAuth;
use seine_types::{Error, Result, err};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{self, ServerConfig};
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};
use x509_cert::spki::ObjectIdentifier;

/// Ed25519 and Ed448. Channel binding hashes the certificate with its signature's hash function, and these
/// name none (RFC 5929, section 4.1). libpq fails a login that is offered binding with them.
const UNBINDABLE_SIGNATURES: [ObjectIdentifier; 2] =
    [ObjectIdentifier::new_unwrap("1.3.101.112"), ObjectIdentifier::new_unwrap("1.3.101.113")];

pub(crate) struct Tls {
    pub(super) config: Arc<ServerConfig>,
    /// Binds a login to the certificate, if its kind of signature allows that.
    pub(super) scram: ScramServerAuth,
    /// Clients that do not ask for TLS are refused.
    pub(super) required: bool,
}

impl Tls {
    /// Reads a certificate chain and its key, both in PEM. No error quotes a path or a line, since either
    /// could be the key itself.
    pub(crate) fn load(certificate: &Path, key: &Path, required: bool) -> Result<Self> {
        let read = |setting: &str, path: &Path| {
            fs::read(path)
                .map_err(|cause| Error::io(format_args!("read the file that \"{setting}\" names"), &cause))
        };
        let pem = read("tls_cert", certificate)?;
        let chain = CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>().unwrap_or_default();
        let leaf =
            chain.first().ok_or_else(|| err!(CONFIG_FILE_ERROR, "\"tls_cert\" has no certificate in PEM"))?;
        let parsed = Certificate::from_der(leaf).ok();
        let key = PrivateKeyDer::from_pem_slice(&read("tls_key", key)?)
            .map_err(|_| err!(CONFIG_FILE_ERROR, "\"tls_key\" has no unencrypted private key in PEM"))?;

        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
        )]
        let builder = ServerConfig::builder().with_no_client_auth();
        let key = builder.crypto_provider().key_provider.load_private_key(key);
        let certified = key.map(|key| CertifiedKey::new(chain, key));
        let certified = certified.and_then(|certified| require_match(certified, parsed.as_ref()));
        let certified = certified.map_err(|cause| {
            err!(CONFIG_FILE_ERROR, "could not use \"tls_cert\" with \"tls_key\": {cause}")
        })?;
        let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(certified)));
        config.alpn_protocols = vec![b"postgresql".to_vec()];

        let mut scram = ScramServerAuth::new();
        let is_unbindable =
            parsed.is_some_and(|leaf| UNBINDABLE_SIGNATURES.contains(&leaf.signature_algorithm().oid));
        if is_unbindable || scram.configure_certificate(&pem).is_err() {
            tracing::warn!("logins cannot use channel binding with this certificate");
        }
        Ok(Self { config: Arc::new(config), scram, required })
    }

    /// The same certificate, for the console.
    pub(crate) fn for_http(&self) -> Arc<ServerConfig> {
        let mut config = ServerConfig::clone(&self.config);
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Arc::new(config)
    }
}

/// Checks that the key is the certificate's. rustls can do so only for X.509 version 3, while the recipe in
/// PostgreSQL's manual makes version 1.
fn require_match(certified: CertifiedKey, leaf: Option<&Certificate>) -> Result<CertifiedKey, rustls::Error> {
    let named = leaf.and_then(|leaf| leaf.tbs_certificate().subject_public_key_info().to_der().ok());
    match named.zip(certified.key.public_key()) {
        Some((named, own)) if named == own.as_ref() => {}
        Some(_) => return Err(rustls::InconsistentKeys::KeyMismatch.into()),
        None => certified.keys_match()?,
    }
    Ok(certified)
}
