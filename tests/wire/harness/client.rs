//! A blocking client for the simple protocol.
//!
//! Drivers hide what the tests compare: type oids without catalog queries, command tags and notices.

use std::io::{self, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;
use std::{fmt, mem};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use socket2::{SockFilter, SockRef};

/// A server that is silent for this long is taken to hang.
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);
const COPY_CHUNK_BYTES: usize = 64 * 1024;
/// The SQLSTATE given to a connection that broke or hung.
const CONNECTION_FAILURE: &str = "08006";
const TEXT_OID: u32 = 25;

/// Values as the server prints them; `None` is NULL.
pub type Row = Vec<Option<String>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    pub type_oid: u32,
    pub type_modifier: i32,
}

/// The result of a query's last statement. COPY TO STDOUT gives one column, and a row for each line.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    /// As in `INSERT 0 2`.
    pub tag: String,
    /// As in `NOTICE: table "t" does not exist, skipping`.
    pub notices: Vec<String>,
}

impl Reply {
    /// A line for each row, with ` | ` between values, as scripts show them.
    pub fn lines(&self) -> Vec<String> {
        let show = |value: &Option<String>| match value.as_deref() {
            None => "NULL".to_owned(),
            Some(text) if text.trim().is_empty() => format!("(empty){text}").replace('\n', "\\n"),
            Some(text) => text.replace('\n', "\\n").replace('\r', "\\r"),
        };
        let line = |row: &Row| match row.is_empty() {
            true => "(no columns)".to_owned(),
            false => row.iter().map(show).collect::<Vec<_>>().join(" | "),
        };
        self.rows.iter().map(line).collect()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Failure {
    pub severity: String,
    pub state: String,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    pub context: Option<String>,
    /// In characters of the query, from 1.
    pub position: Option<usize>,
}

impl Failure {
    /// Whether the connection is of no more use.
    pub fn is_fatal(&self) -> bool {
        self.severity == "FATAL"
    }

    pub fn parse(mut body: Bytes) -> Self {
        let mut failure = Self::default();
        while let field @ 1.. = body.get_u8() {
            let value = read_string(&mut body);
            match field {
                b'S' => failure.severity = value,
                b'C' => failure.state = value,
                b'M' => failure.message = value,
                b'D' => failure.detail = Some(value),
                b'H' => failure.hint = Some(value),
                b'W' => failure.context = Some(value),
                b'P' => failure.position = value.parse().ok(),
                _ => {}
            }
        }
        failure
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error ({}) {}", self.state, self.message)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        let message = format!("the connection broke or hung: {error}");
        Self { severity: "FATAL".into(), state: CONNECTION_FAILURE.into(), message, ..Self::default() }
    }
}

pub struct Client {
    stream: BufReader<TcpStream>,
    outgoing: BytesMut,
    /// The process id and secret that cancel this session's queries.
    cancel_key: (i32, i32),
}

impl Client {
    pub fn connect(address: SocketAddr, user: &str, password: &str, database: &str) -> Result<Self, Failure> {
        Self::connect_with(address, user, password, database, &[])
    }

    /// The `settings` become the session's defaults.
    pub(super) fn connect_with(
        address: SocketAddr,
        user: &str,
        password: &str,
        database: &str,
        settings: &[(&str, &str)],
    ) -> Result<Self, Failure> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
        let mut client =
            Self { stream: BufReader::new(stream), outgoing: BytesMut::new(), cancel_key: (0, 0) };
        let parameters = [("user", user), ("database", database), ("TimeZone", "UTC")];
        frontend::startup_message(
            parameters.into_iter().chain(settings.iter().copied()),
            &mut client.outgoing,
        )?;
        let mut scram = ScramSha256::new(password.as_bytes(), ChannelBinding::unsupported());
        loop {
            let (kind, mut body) = client.exchange()?;
            match kind {
                b'R' => client.authenticate(&mut scram, body)?,
                b'K' => client.cancel_key = (body.get_i32(), body.get_i32()),
                b'E' => return Err(Failure::parse(body)),
                b'Z' => return Ok(client),
                _ => {}
            }
        }
    }

    /// Drops every packet that arrives from now on, as if the client's machine were gone. It needs Linux.
    pub fn vanish(&self) {
        /// `BPF_RET | BPF_K`: keeps as many of a packet's bytes as its operand says.
        const RETURN: u16 = 0x06;
        SockRef::from(self.stream.get_ref()).attach_filter(&[SockFilter::new(RETURN, 0, 0, 0)]).unwrap();
    }

    fn authenticate(&mut self, scram: &mut ScramSha256, mut request: Bytes) -> io::Result<()> {
        const OK: i32 = 0;
        const SASL: i32 = 10;
        const SASL_CONTINUE: i32 = 11;
        const SASL_FINAL: i32 = 12;
        match request.get_i32() {
            OK => Ok(()),
            SASL => frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), &mut self.outgoing),
            SASL_CONTINUE => {
                scram.update(&request)?;
                frontend::sasl_response(scram.message(), &mut self.outgoing)
            }
            SASL_FINAL => scram.finish(&request),
            other => Err(io::Error::other(format!("unexpected authentication request {other}"))),
        }
    }

    /// Runs one or more statements.
    pub fn query(&mut self, sql: &str) -> Result<Reply, Failure> {
        self.copy_in(sql, &[])
    }

    /// Like [`Client::query`], with `data` for a COPY FROM STDIN.
    pub fn copy_in(&mut self, sql: &str, data: &[u8]) -> Result<Reply, Failure> {
        frontend::query(sql, &mut self.outgoing)?;
        let (mut current, mut notices) = (Reply::default(), Vec::new());
        let mut outcome = Ok(Reply::default());
        loop {
            let (kind, mut body) = self.exchange()?;
            match kind {
                b'T' => current.columns = (0..body.get_u16()).map(|_| read_column(&mut body)).collect(),
                b'D' => current.rows.push((0..body.get_u16()).map(|_| read_value(&mut body)).collect()),
                b'C' => outcome = Ok(Reply { tag: read_string(&mut body), ..mem::take(&mut current) }),
                b'G' => {
                    for chunk in data.chunks(COPY_CHUNK_BYTES) {
                        frontend::CopyData::new(chunk)?.write(&mut self.outgoing);
                    }
                    frontend::copy_done(&mut self.outgoing);
                }
                b'H' => {
                    current.columns =
                        vec![Column { name: "line".into(), type_oid: TEXT_OID, type_modifier: -1 }];
                }
                b'd' => {
                    let text = String::from_utf8_lossy(&body);
                    current.rows.extend(text.lines().map(|line| vec![Some(line.to_owned())]));
                }
                b'N' => {
                    let notice = Failure::parse(body);
                    notices.push(format!("{}: {}", notice.severity, notice.message));
                }
                b'E' => match Failure::parse(body) {
                    failure if failure.is_fatal() => return Err(failure),
                    failure => outcome = Err(failure),
                },
                b'Z' => return outcome.map(|reply| Reply { notices, ..reply }),
                _ => {}
            }
        }
    }

    /// Runs statements that must succeed, and gives the last one's rows as [`Reply::lines`].
    #[track_caller]
    pub fn run(&mut self, sql: &str) -> Vec<String> {
        match self.query(sql) {
            Ok(reply) => reply.lines(),
            Err(failure) => panic!("{failure}\nin: {sql}"),
        }
    }

    /// The one line of a query that must give one row.
    #[track_caller]
    pub fn one(&mut self, sql: &str) -> String {
        let mut lines = self.run(sql);
        assert_eq!(lines.len(), 1, "expected one row from: {sql}");
        lines.remove(0)
    }

    /// The error of a statement that must fail.
    #[track_caller]
    pub fn fail(&mut self, sql: &str) -> Failure {
        match self.query(sql) {
            Ok(reply) => panic!("expected an error, got {}\nin: {sql}", reply.tag),
            Err(failure) => failure,
        }
    }

    /// A function for another thread, which cancels whatever this session is running.
    pub fn canceller(&self) -> impl Fn() + Send + use<> {
        let address = self.stream.get_ref().peer_addr().unwrap();
        let mut request = BytesMut::new();
        frontend::cancel_request(self.cancel_key.0, self.cancel_key.1, &mut request);
        move || TcpStream::connect(address).unwrap().write_all(&request).unwrap()
    }

    /// Queues any message, which the next [`Client::exchange`] sends.
    pub fn queue(&mut self, kind: u8, body: &[u8]) {
        self.queue_header(kind, body.len());
        self.outgoing.put_slice(body);
    }

    /// Sends what is waiting, and reads nothing.
    pub fn send(&mut self) -> io::Result<()> {
        self.stream.get_mut().write_all(&self.outgoing.split())
    }

    pub fn queue_header(&mut self, kind: u8, body_bytes: usize) {
        self.outgoing.put_u8(kind);
        self.outgoing.put_u32((body_bytes + size_of::<u32>()) as u32);
    }

    /// Sends what is waiting, then reads one message.
    pub fn exchange(&mut self) -> io::Result<(u8, Bytes)> {
        self.send()?;
        let mut header = [0; 5];
        self.stream.read_exact(&mut header)?;
        let mut body = vec![0; (&header[1..]).get_u32() as usize - size_of::<u32>()];
        self.stream.read_exact(&mut body)?;
        Ok((header[0], body.into()))
    }
}

fn read_string(body: &mut Bytes) -> String {
    let length = body.iter().position(|&byte| byte == 0).expect("a string ends with a zero");
    String::from_utf8_lossy(&body.split_to(length + 1)[..length]).into_owned()
}

fn read_column(body: &mut Bytes) -> Column {
    let name = read_string(body);
    let (_table, _number, type_oid) = (body.get_u32(), body.get_i16(), body.get_u32());
    let (_size, type_modifier, _format) = (body.get_i16(), body.get_i32(), body.get_i16());
    Column { name, type_oid, type_modifier }
}

fn read_value(body: &mut Bytes) -> Option<String> {
    let length = usize::try_from(body.get_i32()).ok()?;
    Some(String::from_utf8_lossy(&body.split_to(length)).into_owned())
}
