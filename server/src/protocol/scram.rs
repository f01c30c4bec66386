//! A stored SCRAM verifier: enough to check a password, but not to log in with.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramSecret, gen_salted_password};
use ring::{digest, hmac};

const PREFIX: &str = "SCRAM-SHA-256$";
const SALT_BYTES: usize = 16;
/// A role can store a verifier of its own making, which must not cost the server minutes to check.
const MAX_CHECKED_ITERATIONS: usize = 100_000;

#[derive(PartialEq, Eq)]
pub(crate) struct Verifier {
    iterations: usize,
    salt: Vec<u8>,
    stored_key: Vec<u8>,
    server_key: Vec<u8>,
}

impl Verifier {
    pub(crate) fn new(password: &str) -> Self {
        Self::derive(password, rand::random::<[u8; SALT_BYTES]>().to_vec(), SCRAM_ITERATIONS)
    }

    fn derive(password: &str, salt: Vec<u8>, iterations: usize) -> Self {
        let salted = gen_salted_password(password, &salt, iterations);
        let stored_key = digest::digest(&digest::SHA256, &sign(&salted, b"Client Key")).as_ref().to_vec();
        Self { iterations, salt, stored_key, server_key: sign(&salted, b"Server Key") }
    }

    /// A verifier for a user who does not exist. No password matches it, and its salt is the same at each attempt.
    pub(super) fn mock(user: &str, key: &[u8]) -> Self {
        let salt = sign(key, user.as_bytes())[..SALT_BYTES].to_vec();
        let random = || rand::random::<[u8; digest::SHA256_OUTPUT_LEN]>().to_vec();
        Self { iterations: SCRAM_ITERATIONS, salt, stored_key: random(), server_key: random() }
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (parameters, keys) = text.strip_prefix(PREFIX)?.split_once('$')?;
        let (iterations, salt) = parameters.split_once(':')?;
        let (stored_key, server_key) = keys.split_once(':')?;
        Some(Self {
            iterations: iterations.parse().ok()?,
            salt: STANDARD.decode(salt).ok()?,
            stored_key: STANDARD.decode(stored_key).ok()?,
            server_key: STANDARD.decode(server_key).ok()?,
        })
    }

    pub(crate) fn matches(&self, password: &str) -> bool {
        *self == Self::derive(password, self.salt.clone(), self.iterations)
    }

    /// Checks a cleartext password. It takes as long if there is no verifier, so timing shows no user names.
    pub(crate) fn admits(stored: Option<&str>, password: &str) -> bool {
        let stored =
            stored.and_then(Self::parse).filter(|stored| stored.iterations <= MAX_CHECKED_ITERATIONS);
        stored.unwrap_or_else(|| Self::mock("", &[])).matches(password)
    }

    pub(super) fn into_secret(self) -> ScramSecret {
        let Self { iterations, salt, stored_key, server_key } = self;
        ScramSecret::Verifier { salt, iterations, stored_key, server_key }
    }
}

impl fmt::Display for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [salt, stored_key, server_key] =
            [&self.salt, &self.stored_key, &self.server_key].map(|b| STANDARD.encode(b));
        write!(f, "{PREFIX}{}:{salt}${stored_key}:{server_key}", self.iterations)
    }
}

fn sign(key: &[u8], message: &[u8]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message).as_ref().to_vec()
}
