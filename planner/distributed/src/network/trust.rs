//! Turns the nodes' shared secret into mutual TLS.
//!
//! The secret is stretched into an Ed25519 key, which signs a certificate for itself. Every node that
//! has the secret makes the same certificate, shows it, and trusts no other. So the secret never
//! travels, traffic is encrypted, and there are no certificates to hand out or renew.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::{fmt, io};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::pbkdf2;
use ring::signature::{Ed25519KeyPair, KeyPair};
use tokio::net::TcpStream;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::Stream;

/// Anybody who can connect sees the certificate and can guess the secret offline, so the secret must be long.
const MIN_SECRET_BYTES: usize = 16;
const STRETCH_ROUNDS: NonZeroU32 = NonZeroU32::new(20_000).expect("it is not zero");
const SALT: &[u8] = b"seine node key";
/// The name in the certificate. It is never looked up.
const NODE_NAME: &str = "node.seine.invalid";

/// What a node needs to prove itself to others, and to check them.
#[derive(Clone)]
pub struct Trust {
    pub(super) acceptor: TlsAcceptor,
    connector: TlsConnector,
    pub(super) for_shuffle: ClientTlsConfig,
}

impl Trust {
    pub fn new(secret: &str) -> io::Result<Self> {
        if secret.len() < MIN_SECRET_BYTES {
            return Err(io::Error::other(format!("it must have at least {MIN_SECRET_BYTES} characters")));
        }
        let mut seed = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, STRETCH_ROUNDS, SALT, secret.as_bytes(), &mut seed);
        let pair =
            Ed25519KeyPair::from_seed_unchecked(&seed).map_err(|_| io::Error::other("no key fits it"))?;
        let certificate = certificate(&pair);
        let key = private_key(&seed);
        let certificate_pem = pem("CERTIFICATE", &certificate);
        let for_shuffle = ClientTlsConfig::new()
            .domain_name(NODE_NAME)
            .ca_certificate(Certificate::from_pem(&certificate_pem))
            .identity(Identity::from_pem(&certificate_pem, pem("PRIVATE KEY", &key)));
        let (server, client) =
            configure(certificate.into(), PrivateKeyDer::Pkcs8(key.into())).map_err(io::Error::other)?;
        Ok(Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into(), for_shuffle })
    }

    /// Fails with `PermissionDenied` if the other end has another secret.
    pub(super) async fn connect(&self, address: &str) -> io::Result<Stream> {
        let socket = TcpStream::connect(address).await?;
        super::configure_socket(&socket)?;
        let name = ServerName::try_from(NODE_NAME).map_err(io::Error::other)?;
        match self.connector.connect(name, socket).await {
            Ok(stream) => Ok(stream.into()),
            Err(cause) if cause.kind() == io::ErrorKind::InvalidData => Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                "refused: the two ends do not have the same node_secret",
            )),
            Err(cause) => Err(cause),
        }
    }
}

impl fmt::Debug for Trust {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Trust")
    }
}

fn configure(
    certificate: CertificateDer<'static>,
    key: PrivateKeyDer<'static>,
) -> Result<(ServerConfig, ClientConfig), Box<dyn std::error::Error + Send + Sync>> {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut roots = RootCertStore::empty();
    roots.add(certificate.clone())?;
    let roots = Arc::new(roots);
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build()?;
    let mut server = ServerConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(verifier)
        .with_single_cert(vec![certificate.clone()], key.clone_key())?;
    server.alpn_protocols = vec![b"h2".to_vec()];
    let client = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(roots)
        .with_client_auth_cert(vec![certificate], key)?;
    Ok((server, client))
}

const INTEGER: u8 = 0x02;
const BITS: u8 = 0x03;
const OCTETS: u8 = 0x04;
const OBJECT: u8 = 0x06;
const TEXT: u8 = 0x0c;
const SHORT_TIME: u8 = 0x17;
const LONG_TIME: u8 = 0x18;
const SEQUENCE: u8 = 0x30;
const SET: u8 = 0x31;
const DNS_NAME: u8 = 0x82;
const VERSION: u8 = 0xa0;
const EXTENSIONS: u8 = 0xa3;

/// One DER value, of less than 64 kB.
fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let head = match (content.len() as u16).to_be_bytes() {
        [0, short @ ..0x80] => vec![tag, short],
        [0, low] => vec![tag, 0x81, low],
        [high, low] => vec![tag, 0x82, high, low],
    };
    [head, content].concat()
}

fn ed25519() -> Vec<u8> {
    der(SEQUENCE, &[&der(OBJECT, &[&[0x2b, 0x65, 0x70]])])
}

/// In PKCS #8.
fn private_key(seed: &[u8]) -> Vec<u8> {
    der(SEQUENCE, &[&der(INTEGER, &[&[0]]), &ed25519(), &der(OCTETS, &[&der(OCTETS, &[seed])])])
}

/// An X.509 certificate that never lapses. Ed25519's signatures are not random, so each node's is the same.
fn certificate(pair: &Ed25519KeyPair) -> Vec<u8> {
    const COMMON_NAME: &[u8] = &[0x55, 0x04, 0x03];
    const OTHER_NAMES: &[u8] = &[0x55, 0x1d, 0x11];
    let host = NODE_NAME.as_bytes();
    let name =
        der(SEQUENCE, &[&der(SET, &[&der(SEQUENCE, &[&der(OBJECT, &[COMMON_NAME]), &der(TEXT, &[host])])])]);
    let hosts = der(OCTETS, &[&der(SEQUENCE, &[&der(DNS_NAME, &[host])])]);
    let signed = der(
        SEQUENCE,
        &[
            &der(VERSION, &[&der(INTEGER, &[&[2]])]),
            &der(INTEGER, &[&[1]]),
            &ed25519(),
            &name,
            &der(SEQUENCE, &[&der(SHORT_TIME, &[b"700101000000Z"]), &der(LONG_TIME, &[b"99991231235959Z"])]),
            &name,
            &der(SEQUENCE, &[&ed25519(), &der(BITS, &[&[0], pair.public_key().as_ref()])]),
            &der(EXTENSIONS, &[&der(SEQUENCE, &[&der(SEQUENCE, &[&der(OBJECT, &[OTHER_NAMES]), &hosts])])]),
        ],
    );
    der(SEQUENCE, &[&signed, &ed25519(), &der(BITS, &[&[0], pair.sign(&signed).as_ref()])])
}

fn pem(label: &str, bytes: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", STANDARD.encode(bytes))
}
