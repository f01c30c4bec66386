//! `seine load`: sends a file to a server with `COPY ... (FORMAT auto)`.
//!
//! If the table is missing, the file is first read here to choose its columns. The table is made in the
//! load's transaction, so a failed load leaves nothing behind.

use std::io::{Read, Seek};
use std::path::PathBuf;
use std::pin::pin;
use std::time::{Duration, Instant};

use bytes::Bytes;
use clap::Args;
use futures::{SinkExt, StreamExt};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use seine_files::io::InputFile;
use seine_files::{FileOption, FileOptionValue};
use seine_types::{Error, Result, bail, err, quote_identifier};
use tokio_postgres::{AsyncMessage, Client, Config, NoTls};

use crate::keepalive::Keepalive;

const MESSAGE_BYTES: u64 = 256 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const REDRAW_INTERVAL: Duration = Duration::from_millis(200);
const BAR: &str = "{msg:>8} [{wide_bar}] {bytes}/{total_bytes} {elapsed}";

#[derive(Args)]
#[command(after_help = "What no flag settles is worked out from the file, and reported.")]
pub(crate) struct Arguments {
    /// CSV or the like, which may be compressed with gzip or zstd; or Parquet
    file: PathBuf,
    /// The table to load, as SQL names it
    #[arg(long, value_name = "NAME")]
    table: String,
    /// The server. PGPASSWORD gives the password if the URL does not
    #[arg(long, default_value = "postgresql://seine@127.0.0.1:5433/seine")]
    url: String,
    /// The columns to load into an existing table [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Vec<String>,
    /// The separator; \t for a tab, or none for one column
    #[arg(long, value_name = "CHARACTER")]
    delimiter: Option<String>,
    /// The character that encloses a field, or none [default: "]
    #[arg(long, value_name = "CHARACTER")]
    quote: Option<String>,
    /// The character before a quote inside a quoted field
    #[arg(long, value_name = "CHARACTER")]
    escape: Option<String>,
    /// Such as UTF8, WIN1250 or Shift_JIS
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// Whether a row names the columns
    #[arg(long, value_parser = ["true", "false"], num_args = 0..=1, default_missing_value = "true")]
    header: Option<String>,
    /// How many lines lie above the table
    #[arg(long, value_name = "LINES")]
    skip: Option<String>,
    /// How many of the last rows to leave out: a number, true for one, or false
    #[arg(long, value_name = "ROWS", num_args = 0..=1, default_missing_value = "true")]
    footer: Option<String>,
    /// A spelling of missing values, such as n/a
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null: Option<String>,
    /// The decimal mark
    #[arg(long, value_parser = [".", ","])]
    decimal: Option<String>,
    /// The order of day, month and year in a date such as 03/04/2024
    #[arg(long, value_parser = ["dmy", "mdy", "ymd"])]
    date_order: Option<String>,
    /// Whether a value that does not fit its column stops the load or drops its row
    #[arg(long, value_parser = ["stop", "ignore"])]
    on_error: Option<String>,
}

impl Arguments {
    /// Each of COPY's options that a flag can give.
    fn options(&self) -> [(&'static str, Option<&str>); 12] {
        [
            ("format", Some("auto")),
            ("delimiter", self.delimiter.as_deref().map(|text| if text == "\\t" { "\t" } else { text })),
            ("quote", self.quote.as_deref()),
            ("escape", self.escape.as_deref()),
            ("encoding", self.encoding.as_deref()),
            ("header", self.header.as_deref()),
            ("skip", self.skip.as_deref()),
            ("footer", self.footer.as_deref()),
            ("null", self.null.as_deref()),
            ("decimal", self.decimal.as_deref()),
            ("date_order", self.date_order.as_deref()),
            ("on_error", self.on_error.as_deref()),
        ]
    }

    fn given_options(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.options().into_iter().filter_map(|(name, value)| Some((name, value?)))
    }

    /// A hint names COPY's options, which are flags here.
    fn in_terms_of_flags(&self, error: Error) -> Error {
        let Some(hint) = &error.fields().hint else { return error };
        let as_flag = |hint: String, (name, _): (&str, _)| {
            hint.replace(&name.to_uppercase(), &format!("--{}", name.replace('_', "-")))
        };
        let hint =
            self.options().into_iter().skip(1).fold(hint.replace("COPY t (a, b)", "--columns a,b"), as_flag);
        error.hint(hint)
    }
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|cause| Error::io("start", &cause))?;
    runtime.block_on(load(arguments)).map_err(|error| arguments.in_terms_of_flags(error))
}

async fn load(arguments: &Arguments) -> Result<()> {
    let started = Instant::now();
    let table = table_name(&arguments.table)?;
    let input = InputFile::open(&arguments.file)?.rereadable(&std::env::temp_dir())?;
    let style = ProgressStyle::with_template(BAR).map_err(|cause| err!(INTERNAL_ERROR, "{cause}"))?;
    let bar = ProgressBar::new(input.length.unwrap_or(0)).with_finish(ProgressFinish::AndClear);
    bar.set_style(style.progress_chars("=> "));
    bar.enable_steady_tick(REDRAW_INTERVAL);
    let client = connect(&arguments.url, bar.clone()).await?;

    let exists = client.query_one("SELECT pg_catalog.to_regclass($1) IS NOT NULL", &[&table]).await;
    let exists: bool = exists.and_then(|row| row.try_get(0)).map_err(from_client)?;
    let definition = if exists { None } else { Some(define(arguments, &table, &input, &bar)?) };
    client.batch_execute("BEGIN").await.map_err(from_client)?;
    if let Some(definition) = &definition {
        client.batch_execute(definition).await.map_err(from_client)?;
    }
    let rows = send(&client, &copy_statement(arguments, &table), &input, &bar).await?;
    client.batch_execute("COMMIT").await.map_err(from_client)?;

    bar.finish_and_clear();
    definition.inspect(|definition| println!("{definition}"));
    let noun = if rows == 1 { "row" } else { "rows" };
    println!("Loaded {rows} {noun} into {table} in {:.1} s", started.elapsed().as_secs_f64());
    Ok(())
}

/// Quotes each part of the name, so that it can stand in a statement.
fn table_name(written: &str) -> Result<String> {
    let name = seine_parser::qualified_name(written).map_err(|_| {
        err!(INVALID_NAME, "invalid table name: {written}")
            .hint("Put double quotes around a name with spaces or signs.")
    })?;
    let parts = [name.database, name.schema, Some(name.name)].into_iter().flatten();
    Ok(parts.map(|part| quote_identifier(&part.text).into_owned()).collect::<Vec<_>>().join("."))
}

async fn connect(url: &str, bar: ProgressBar) -> Result<Client> {
    let mut config: Config = url.parse().map_err(|_| {
        // The parser's error can quote part of the password.
        err!(INVALID_PARAMETER_VALUE, "invalid connection URL").hint(
            "Write postgresql://user:password@host:port/database, and percent-encode signs in the password.",
        )
    })?;
    if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
        config.password(password);
    }
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(CONNECT_TIMEOUT);
    }
    if config.get_keepalives_idle() == Config::new().get_keepalives_idle() {
        let Keepalive { idle_seconds, interval_seconds, count } = Keepalive::default();
        config.keepalives_idle(Duration::from_secs(idle_seconds.into()));
        config.keepalives_interval(Duration::from_secs(interval_seconds.into())).keepalives_retries(count);
    }
    let (client, mut connection) =
        config.application_name("seine load").connect(NoTls).await.map_err(from_client)?;
    tokio::spawn(async move {
        let mut messages = futures::stream::poll_fn(|context| connection.poll_message(context));
        while let Some(Ok(message)) = messages.next().await {
            if let AsyncMessage::Notice(notice) = message {
                bar.suspend(|| eprintln!("note: {}", notice.message()));
            }
        }
    });
    Ok(client)
}

/// The CREATE TABLE for the file.
fn define(arguments: &Arguments, table: &str, input: &InputFile, bar: &ProgressBar) -> Result<String> {
    if !arguments.columns.is_empty() {
        bail!(UNDEFINED_TABLE, "--columns needs an existing table, and {table} does not exist");
    }
    bar.set_message("reading");
    let option = |(name, text): (&str, &str)| FileOption {
        name: name.into(),
        position: 0,
        value: FileOptionValue::Text(text.into()),
    };
    let options: Vec<_> = arguments.given_options().map(option).collect();
    let proposal = seine_files::infer_schema(input, &options, table)?;
    proposal.notes.iter().for_each(|note| bar.suspend(|| eprintln!("note: {note}")));
    let columns: Vec<_> =
        proposal.columns.iter().map(|(name, ty)| format!("{} {ty}", quote_identifier(name))).collect();
    Ok(format!("CREATE TABLE {table} ({})", columns.join(", ")))
}

fn copy_statement(arguments: &Arguments, table: &str) -> String {
    let columns: Vec<_> = arguments.columns.iter().map(|name| quote_identifier(name.trim())).collect();
    let columns = if columns.is_empty() { String::new() } else { format!(" ({})", columns.join(", ")) };
    let options: Vec<_> = arguments
        .given_options()
        .map(|(name, text)| format!("{name} '{}'", text.replace('\'', "''")))
        .collect();
    format!("COPY {table}{columns} FROM STDIN ({})", options.join(", "))
}

/// Sends the file's bytes as they are, compressed or not, and gives the number of rows loaded.
async fn send(client: &Client, statement: &str, input: &InputFile, bar: &ProgressBar) -> Result<u64> {
    let mut sink = pin!(client.copy_in::<_, Bytes>(statement).await.map_err(from_client)?);
    (&input.file).rewind().map_err(|cause| input.failure(&cause))?;
    bar.set_message("sending");
    loop {
        let mut block = Vec::with_capacity(MESSAGE_BYTES as usize);
        let length = (&input.file)
            .take(MESSAGE_BYTES)
            .read_to_end(&mut block)
            .map_err(|cause| input.failure(&cause))?;
        if length == 0 {
            bar.set_message("loading");
            return sink.finish().await.map_err(from_client);
        }
        sink.send(block.into()).await.map_err(from_client)?;
        bar.inc(length as u64);
    }
}

fn from_client(error: tokio_postgres::Error) -> Error {
    let Some(reported) = error.as_db_error() else {
        let cause = std::error::Error::source(&error).map_or(String::new(), |cause| format!(": {cause}"));
        return err!(CONNECTION_FAILURE, "{error}{cause}");
    };
    let mut error = err!(DATA_EXCEPTION, "{}", reported.message());
    if let Some(detail) = reported.detail() {
        error = error.detail(detail);
    }
    if let Some(hint) = reported.hint() {
        error = error.hint(hint);
    }
    reported.where_().into_iter().fold(error, Error::context)
}
