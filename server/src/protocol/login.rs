//! From a new connection to an open session: TLS, the startup message and SCRAM.
//!
//! Until the password is proved, a client gets small messages and little time, and nothing that it
//! sends reaches the SQL layer.

use std::time::{Duration, Instant};

use bytes::BytesMut;
use pgwire::api::auth::sasl::scram::ScramServerAuth;
use pgwire::error::PgWireError;
use pgwire::messages::cancel::CancelRequest;
use pgwire::messages::response::{GssEncResponse, SslResponse};
use pgwire::messages::startup::{
    Authentication, GssEncRequest, NegotiateProtocolVersion, SASLInitialResponse, SslRequest, Startup,
};
use seine_engine::session::{Login, Session};
use seine_types::{Encoding, Error, Result, bail, err};

use super::decode::{self, StartupPacket};
use super::stream::{CancelCheck, MessageStream, lost};
use super::{Context, Verifier, tag};

const MAX_MESSAGE_BYTES: usize = 10_000;
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// The names of protocol extensions begin with this.
const EXTENSION_PREFIX: &str = "_pq_.";

const SCRAM: &str = "SCRAM-SHA-256";
const SCRAM_WITH_BINDING: &str = "SCRAM-SHA-256-PLUS";

/// Gives no session for a cancel request.
pub(super) fn accept(stream: &mut MessageStream, context: &Context) -> Result<Option<(Session, Login)>> {
    let deadline = Instant::now() + TIME_LIMIT;
    let check_cancel = &|| match Instant::now() < deadline {
        true => Ok(()),
        false => Err(err!(QUERY_CANCELED, "canceling authentication due to timeout")),
    };
    let mut encrypted = false;
    let mut asked_for_tls = false;
    let mut asked_for_gss = false;
    let startup = loop {
        let packet = stream.read_packet(MAX_MESSAGE_BYTES, check_cancel)?;
        if CancelRequest::is_cancel_request_packet(&packet) {
            let (session, secret) = decode::cancel_request(packet)?;
            context.engine.cancel(session, secret);
            return Ok(None);
        } else if SslRequest::is_ssl_request_packet(&packet) && !asked_for_tls {
            asked_for_tls = true;
            stream.send(&if context.tls.is_some() { SslResponse::Accept } else { SslResponse::Refuse });
            stream.flush(check_cancel)?;
            if let Some(tls) = &context.tls {
                stream.start_tls(tls.config.clone())?;
                encrypted = true;
            }
        } else if GssEncRequest::is_gss_enc_request_packet(&packet) && !asked_for_gss && !encrypted {
            asked_for_gss = true;
            stream.send(&GssEncResponse::Refuse);
            stream.flush(check_cancel)?;
        } else {
            break decode::startup(packet)?;
        }
    };
    let login = negotiate(stream, startup)?;
    let scram = match &context.tls {
        Some(tls) if encrypted => tls.scram.clone(),
        Some(tls) if tls.required => {
            let error = err!(INVALID_AUTHORIZATION_SPECIFICATION, "this server requires TLS");
            return Err(error.hint("Connect with sslmode=require."));
        }
        _ => ScramServerAuth::new(),
    };
    let stored = context.engine.verifier(&login.user).and_then(|text| Verifier::parse(&text));
    let verifier = stored.unwrap_or_else(|| Verifier::mock(&login.user, &context.mock_key));
    authenticate(stream, &scram, verifier, &login.user, check_cancel)?;
    Ok(Some((Session::open(&context.engine, &login)?, login)))
}

/// Tells the client which of the versions and extensions that it asked for are missing.
fn negotiate(stream: &mut MessageStream, startup: StartupPacket) -> Result<Login> {
    let mut user = String::new();
    let mut database = String::new();
    let mut settings = Vec::new();
    let mut extensions = Vec::new();
    for (name, value) in startup.parameters {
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
    if startup.minor_version != 0 || !extensions.is_empty() {
        stream.send(&NegotiateProtocolVersion::new(Startup::PROTOCOL_VERSION_3_0, extensions));
    }
    let database = if database.is_empty() { user.clone() } else { database };
    let client = stream.socket().peer_addr().map_err(|_| lost())?;
    let server = stream.socket().local_addr().map_err(|_| lost())?;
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
    stream: &mut MessageStream,
    scram: &ScramServerAuth,
    verifier: Verifier,
    user: &str,
    check_cancel: CancelCheck<'_>,
) -> Result<()> {
    let refused = |cause: PgWireError| -> Error {
        match cause {
            PgWireError::InvalidPassword(_) => {
                err!(INVALID_PASSWORD, "password authentication failed for user \"{user}\"")
            }
            _ => err!(PROTOCOL_VIOLATION, "malformed SCRAM message"),
        }
    };
    let offered: &[&str] =
        if scram.supports_channel_binding() { &[SCRAM_WITH_BINDING, SCRAM] } else { &[SCRAM] };
    let offer = Authentication::SASL(offered.iter().map(|&name| name.into()).collect());
    let response: SASLInitialResponse =
        decode::request(exchange(stream, &offer, check_cancel)?, Encoding::Utf8)?;
    let mechanism = response.auth_method.as_str();
    let first = response.data.unwrap_or_default();
    if !offered.contains(&mechanism) || (mechanism == SCRAM_WITH_BINDING) != first.starts_with(b"p=") {
        bail!(PROTOCOL_VIOLATION, "client selected an invalid SASL authentication mechanism");
    }
    let (challenge, waiting) =
        scram.on_client_first_message_with_secret(&first, verifier.into_secret()).map_err(refused)?;
    let proof = exchange(stream, &Authentication::SASLContinue(challenge.into()), check_cancel)?;
    let signature = waiting.on_client_final_message(&proof).map_err(refused)?;
    stream.send(&Authentication::SASLFinal(signature.into()));
    stream.send(&Authentication::Ok);
    Ok(())
}

/// Sends a request, and gives the body of the client's response.
fn exchange(
    stream: &mut MessageStream,
    request: &Authentication,
    check_cancel: CancelCheck<'_>,
) -> Result<BytesMut> {
    stream.send(request);
    stream.flush(check_cancel)?;
    match stream.read(MAX_MESSAGE_BYTES, check_cancel)? {
        (tag::PASSWORD, body) => Ok(body),
        (tag, _) => bail!(PROTOCOL_VIOLATION, "expected SASL response, got message type {tag}"),
    }
}
