//! Runs the tour's statements, and shows each with its result and its time.

use std::io::{self, IsTerminal};
use std::pin::pin;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::SinkExt;
use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressStyle};
use seine_types::{Error, Result, err};
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

const ROWS_PER_MESSAGE: u64 = 8192;
const SPINNER_INTERVAL: Duration = Duration::from_millis(100);

// ANSI's styles of text.
const BOLD: &str = "1";
const DIM: &str = "2";
const GREEN: &str = "32";
const CYAN: &str = "36";

pub(super) struct Guide {
    client: Client,
    colored: bool,
}

/// A heading, then the rows.
type Table = Vec<Vec<String>>;

impl Guide {
    pub(super) async fn connect(url: &str) -> Result<Self> {
        let (client, connection) = tokio_postgres::connect(url, NoTls).await.map_err(failed)?;
        tokio::spawn(connection);
        Ok(Self { client, colored: io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none() })
    }

    fn styled(&self, style: &str, text: &str) -> String {
        if self.colored { format!("\x1b[{style}m{text}\x1b[0m") } else { text.to_owned() }
    }

    pub(super) fn heading(&self, text: &str) {
        println!("\n{}\n{}", self.styled(BOLD, text), "=".repeat(text.len()));
    }

    pub(super) fn say(&self, text: &str) {
        println!("\n{text}");
    }

    fn show_sql(&self, sql: &str) {
        println!("\n  {}", self.styled(CYAN, &format!("{sql};").replace('\n', "\n  ")));
    }

    fn show_time(&self, what: &str, elapsed: Duration) {
        let time = match elapsed.as_secs_f64() {
            seconds if seconds >= 1.0 => format!("{seconds:.2} s"),
            seconds => format!("{:.1} ms", seconds * 1e3),
        };
        println!("  {}", self.styled(GREEN, &format!("-- {what}{time}")));
    }

    /// Runs a statement without showing it.
    pub(super) async fn quietly(&self, sql: &str) -> Result<Table> {
        let mut table = Table::new();
        for message in self.client.simple_query(sql).await.map_err(failed)? {
            match message {
                SimpleQueryMessage::RowDescription(columns) => {
                    table.push(columns.iter().map(|column| column.name().to_owned()).collect());
                }
                SimpleQueryMessage::Row(row) => {
                    table.push((0..row.len()).map(|i| row.get(i).unwrap_or_default().to_owned()).collect());
                }
                _ => {}
            }
        }
        Ok(table)
    }

    /// Gives the time from sending the statement to having its last row.
    pub(super) async fn show(&self, sql: &str) -> Result<Duration> {
        self.show_sql(sql);
        let spinner = ProgressBar::new_spinner().with_style(style("  {spinner} {elapsed}"));
        spinner.enable_steady_tick(SPINNER_INTERVAL);
        let started = Instant::now();
        let table = self.quietly(sql).await;
        let elapsed = started.elapsed();
        spinner.finish_and_clear();
        show_table(&table?);
        self.show_time("", elapsed);
        Ok(elapsed)
    }

    /// Shows the plan of a query that has just been shown.
    pub(super) async fn explain(&self, sql: &str) -> Result<()> {
        self.show_sql("EXPLAIN ANALYZE ...");
        for line in self.quietly(&format!("EXPLAIN ANALYZE {sql}")).await?.iter().skip(1).flatten() {
            println!("    {}", self.styled(DIM, line));
        }
        Ok(())
    }

    /// Streams rows into a table. `write_row` is given each row's number, and adds its line of CSV.
    pub(super) async fn load(
        &self,
        table: &str,
        rows: u64,
        mut write_row: impl FnMut(u64, &mut Vec<u8>),
    ) -> Result<()> {
        let sql = format!("COPY {table} FROM STDIN (FORMAT csv)");
        self.show_sql(&sql);
        let progress = ProgressBar::new(rows).with_style(style("  {bar:40} {human_pos} of {human_len} rows"));
        let started = Instant::now();
        let mut bytes = 0;
        let mut sink = pin!(self.client.copy_in(&sql).await.map_err(failed)?);
        for first in (0..rows).step_by(ROWS_PER_MESSAGE as usize) {
            let mut lines = Vec::new();
            (first..rows.min(first + ROWS_PER_MESSAGE)).for_each(|row| write_row(row, &mut lines));
            bytes += lines.len() as u64;
            sink.send(Bytes::from(lines)).await.map_err(failed)?;
            progress.set_position(first);
        }
        let loaded = sink.finish().await.map_err(failed)?;
        progress.finish_and_clear();
        let what = format!("{} rows, {}, generated and loaded in ", HumanCount(loaded), HumanBytes(bytes));
        self.show_time(&what, started.elapsed());
        Ok(())
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
}

fn show_table(table: &Table) {
    let Some(heading) = table.first() else { return };
    let width = |column: usize| table.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths: Vec<_> = (0..heading.len()).map(width).collect();
    for (number, row) in table.iter().enumerate() {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:>width$}")).collect();
        println!("    {}", cells.join(" | "));
        if number == 0 {
            println!("    {}", widths.iter().map(|&width| "-".repeat(width)).collect::<Vec<_>>().join("-+-"));
        }
    }
}

fn failed(cause: tokio_postgres::Error) -> Error {
    let reason = cause.as_db_error().map_or_else(|| cause.to_string(), |error| error.message().to_owned());
    err!(CONNECTION_FAILURE, "the tour failed: {reason}")
}
