//! From a new connection to an open session: TLS, the startup message and SCRAM.
//!
//! Until the password is proved, a client gets small messages and little time, and nothing that it
//! sends reaches the SQL layer.

use std::time::{Duration, Instant};

use bytes::BufMut;
use pgwire::api::auth::sasl::scram::ScramServerAuth;
use pgwire::error::PgWireError;
use seine_engine::session::{Login, Session};
use seine_types::{Error, Result, bail, err};

use super::wire::{Body, Patience, Wire, lost, put_string};
use super::{Context, Verifier};

const MAX_MESSAGE_BYTES: usize = 10_000;
const TIME_LIMIT: Duration = Duration::from_secs(60);

const VERSION_3: i32 = 3 << 16;
const CANCEL_REQUEST: i32 = 80_877_102;
const TLS_REQUEST: i32 = 80_877_103;
const GSS_REQUEST: i32 = 80_877_104;
/// The names of protocol extensions begin with this.
const EXTENSION_PREFIX: &str = "_pq_.";

const AUTHENTICATION_OK: i32 = 0;
const SASL: i32 = 10;
const SASL_CONTINUE: i32 = 11;
const SASL_FINAL: i32 = 12;
const SCRAM: &[u8] = b"SCRAM-SHA-256";
const SCRAM_WITH_BINDING: &[u8] = b"SCRAM-SHA-256-PLUS";

/// Gives no session for a cancel request.
pub(super) fn accept(wire: &mut Wire, context: &Context) -> Result<Option<Session>> {
    let deadline = Instant::now() + TIME_LIMIT;
    let patience = &|| match Instant::now() < deadline {
        true => Ok(()),
        false => Err(err!(QUERY_CANCELED, "canceling authentication due to timeout")),
    };
    let mut encrypted = false;
    let mut asked = Vec::new();
    let (version, body) = loop {
        let mut body = wire.read_untagged(MAX_MESSAGE_BYTES, patience)?;
        match body.i32()? {
            CANCEL_REQUEST => {
                context.engine.cancel(body.i32()? as u32, body.i32()? as u32);
                return Ok(None);
            }
            request @ (TLS_REQUEST | GSS_REQUEST) if !encrypted && !asked.contains(&request) => {
                asked.push(request);
                let tls = context.tls.as_ref().filter(|_| request == TLS_REQUEST);
                wire.send_raw(if tls.is_some() { b"S" } else { b"N" });
                wire.flush(patience)?;
                if let Some(tls) = tls {
                    wire.start_tls(tls.config.clone())?;
                    encrypted = true;
                }
            }
            version => break (version, body),
        }
    };
    let login = read_startup(wire, version, body)?;
    let scram = match &context.tls {
        Some(tls) if encrypted => tls.scram.clone(),
        Some(tls) if tls.required => {
            let error = err!(INVALID_AUTHORIZATION_SPECIFICATION, "this server requires TLS");
            return Err(error.hint("Connect with sslmode=require."));
        }
        _ => ScramServerAuth::new(),
    };
    let stored = context.engine.verifier(&login.user).and_then(|text| Verifier::parse(&text));
    let verifier = stored.unwrap_or_else(|| Verifier::decoy(&login.user, &context.decoy_key));
    authenticate(wire, &scram, verifier, &login.user, patience)?;
    Session::open(&context.engine, &login).map(Some)
}

fn read_startup(wire: &mut Wire, version: i32, mut body: Body) -> Result<Login> {
    if version >> 16 != VERSION_3 >> 16 {
        let (major, minor) = (version >> 16, version & 0xffff);
        bail!(
            FEATURE_NOT_SUPPORTED,
            "unsupported frontend protocol {major}.{minor}: server supports 3.0 to 3.0"
        );
    }
    let (mut user, mut database) = (String::new(), String::new());
    let (mut settings, mut extensions) = (Vec::new(), Vec::new());
    let mut read = || body.string().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    while let Some(name) = Some(read()?).filter(|name| !name.is_empty()) {
        let value = read()?;
        match name.as_str() {
            "user" => user = value,
            "database" => database = value,
            "options" => _ = settings.splice(0..0, options(&value)?),
            "replication" if matches!(value.as_str(), "false" | "off" | "no" | "0") => {}
            "replication" => bail!(FEATURE_NOT_SUPPORTED, "replication is not supported"),
            _ if name.starts_with(EXTENSION_PREFIX) => extensions.push(name),
            _ => settings.push((name, value)),
        }
    }
    if user.is_empty() {
        bail!(INVALID_AUTHORIZATION_SPECIFICATION, "no user name specified in startup packet");
    }
    if version != VERSION_3 || !extensions.is_empty() {
        wire.send(b'v', |out| {
            out.put_i32(VERSION_3);
            out.put_u32(extensions.len() as u32);
            extensions.iter().for_each(|name| put_string(out, name.as_bytes()));
        });
    }
    let database = if database.is_empty() { user.clone() } else { database };
    let client = wire.socket().peer_addr().map_err(|_| lost())?;
    let server = wire.socket().local_addr().map_err(|_| lost())?;
    Ok(Login { user, database, settings, client, server })
}

/// Reads `-c name=value` and `--name=value`. A backslash keeps the next character, even a space.
fn options(text: &str) -> Result<Vec<(String, String)>> {
    let mut words = vec![String::new()];
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match words.last_mut() {
            Some(word) if character == '\\' => word.extend(characters.next()),
            Some(word) if !character.is_whitespace() => word.push(character),
            _ => words.push(String::new()),
        }
    }
    let mut words = words.iter().filter(|word| !word.is_empty());
    let mut settings = Vec::new();
    while let Some(word) = words.next() {
        let assignment = match word.strip_prefix("-c").or_else(|| word.strip_prefix("--")) {
            Some("") => words.next().map(String::as_str),
            other => other,
        };
        let Some((name, value)) = assignment.and_then(|assignment| assignment.split_once('=')) else {
            bail!(SYNTAX_ERROR, "invalid command-line argument for server process: {word}");
        };
        settings.push((name.replace('-', "_"), value.to_owned()));
    }
    Ok(settings)
}

fn authenticate(
    wire: &mut Wire,
    scram: &ScramServerAuth,
    verifier: Verifier,
    user: &str,
    patience: Patience<'_>,
) -> Result<()> {
    let refused = |cause: PgWireError| -> Error {
        match cause {
            PgWireError::InvalidPassword(_) => {
                err!(INVALID_PASSWORD, "password authentication failed for user \"{user}\"")
            }
            _ => err!(PROTOCOL_VIOLATION, "malformed SCRAM message"),
        }
    };
    let offered: &[&[u8]] =
        if scram.supports_channel_binding() { &[SCRAM_WITH_BINDING, SCRAM] } else { &[SCRAM] };
    let mut body = exchange(wire, SASL, &[offered.join(&0).as_slice(), &[0, 0]].concat(), patience)?;
    let (mechanism, first) = (body.string()?, body.counted()?.unwrap_or_default());
    if !offered.contains(&&*mechanism) || (mechanism == SCRAM_WITH_BINDING) != first.starts_with(b"p=") {
        bail!(PROTOCOL_VIOLATION, "client selected an invalid SASL authentication mechanism");
    }
    let (challenge, waiting) =
        scram.on_client_first_message_with_secret(&first, verifier.into_secret()).map_err(refused)?;
    let proof = exchange(wire, SASL_CONTINUE, challenge.as_bytes(), patience)?.rest();
    let signature = waiting.on_client_final_message(&proof).map_err(refused)?;
    request(wire, SASL_FINAL, signature.as_bytes());
    request(wire, AUTHENTICATION_OK, &[]);
    Ok(())
}

fn request(wire: &mut Wire, code: i32, data: &[u8]) {
    wire.send(b'R', |out| {
        out.put_i32(code);
        out.put_slice(data);
    });
}

fn exchange(wire: &mut Wire, code: i32, data: &[u8], patience: Patience<'_>) -> Result<Body> {
    request(wire, code, data);
    wire.flush(patience)?;
    match wire.read(MAX_MESSAGE_BYTES, patience)? {
        (b'p', body) => Ok(body),
        (tag, _) => bail!(PROTOCOL_VIOLATION, "expected SASL response, got message type {tag}"),
    }
}
