//! Sources and flows, on a clock that the tests move.

mod changes;
mod rules;
mod runs;
mod sources;

use std::fs::{self, File};
use std::io::Write;
use std::thread::sleep;
use std::time::{Duration, Instant, UNIX_EPOCH};

use tempfile::TempDir;

use crate::harness::{Client, Seine};

/// What does not come true in this time is taken to hang.
const PATIENCE: Duration = Duration::from_secs(120);
/// 2030-01-01T00:00:00Z, where every test's clock starts.
const START_SECONDS: u64 = 1_893_456_000;
const LOAD: &str = "COPY orders FROM SOURCE orders_in (FORMAT csv, HEADER)";

/// A server with the table `orders`, and the source `orders_in` on an empty folder.
struct Inbox {
    server: Seine,
    sql: Client,
    folder: TempDir,
    seconds: u64,
}

impl Inbox {
    fn new(settle: &str) -> Self {
        Self::with_settings(settle, &[])
    }

    fn with_settings(settle: &str, settings: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let clock = folder.path().join("clock");
        fs::write(&clock, "2030-01-01T00:00:00Z").unwrap();
        let server = Seine::start_with(&[settings, &[("clock_file", clock.to_str().unwrap())]].concat());
        let mut inbox = Self { sql: server.connect(), server, folder, seconds: 0 };
        let pattern = inbox.path("*.csv");
        inbox
            .sql
            .run("CREATE CLUSTER orders (id bigint, amount numeric(12, 2)) WITH (rows_per_member = 1000)");
        inbox.sql.run(&format!("CREATE SOURCE orders_in FROM '{pattern}' WITH (settle = '{settle}')"));
        inbox.sql.run("SELECT * FROM sys.sources");
        inbox
    }

    fn path(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().to_owned()
    }

    /// Puts a whole file in place, modified at the clock's time.
    fn drop_text(&self, name: &str, text: &str) {
        let draft = self.path(".draft");
        fs::write(&draft, text).unwrap();
        File::open(&draft)
            .unwrap()
            .set_modified(UNIX_EPOCH + Duration::from_secs(START_SECONDS + self.seconds))
            .unwrap();
        fs::rename(draft, self.path(name)).unwrap();
    }

    /// Opens, appends and closes.
    fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let mut file = File::options().create(true).append(true).open(self.path(name)).unwrap();
        file.write_all(bytes.as_ref()).unwrap();
    }

    /// A file with an order of 1.00 for each id.
    fn drop_orders(&self, name: &str, ids: impl IntoIterator<Item = u64>) {
        let lines: String = ids.into_iter().map(|id| format!("{id},1\n")).collect();
        self.drop_text(name, &format!("id,amount\n{lines}"));
    }

    /// Within the first day.
    fn advance(&mut self, seconds: u64) {
        self.seconds += seconds;
        let (hours, minutes, seconds) = (self.seconds / 3600, self.seconds / 60 % 60, self.seconds % 60);
        fs::write(self.path(".clock"), format!("2030-01-01T{hours:02}:{minutes:02}:{seconds:02}Z")).unwrap();
        fs::rename(self.path(".clock"), self.path("clock")).unwrap();
    }

    /// `kill -9`, and a new start.
    fn restart(&mut self) {
        self.server.restart();
        self.sql = self.server.connect();
    }

    /// Waits until a query gives these lines.
    #[track_caller]
    fn expect(&mut self, sql: &str, wanted: &[&str]) {
        let started = Instant::now();
        while self.sql.run(sql) != wanted {
            if started.elapsed() > PATIENCE {
                assert_eq!(self.sql.run(sql), wanted, "{sql}\n{:?}", self.sql.run("TABLE sys.flows"));
            }
            sleep(Duration::from_millis(30));
        }
    }

    /// Waits until the files are these, as in `a.csv | processed`.
    #[track_caller]
    fn expect_files(&mut self, wanted: &[&str]) {
        self.expect("SELECT regexp_replace(path, '.*/', ''), state FROM sys.files ORDER BY 1, 2", wanted);
    }

    /// Waits until the states of a flow's runs are these.
    #[track_caller]
    fn expect_runs(&mut self, flow: &str, wanted: &[&str]) {
        self.expect(
            &format!("SELECT state FROM sys.flow_runs WHERE flow_name = '{flow}' ORDER BY run_id"),
            wanted,
        );
    }

    /// Moves the clock on a second, waits until the flow's rule has been tested since, and counts its runs.
    #[track_caller]
    fn runs_after_a_test(&mut self, flow: &str) -> String {
        self.advance(1);
        self.expect(
            &format!("SELECT last_checked = now() FROM sys.flows WHERE flow_name = '{flow}'"),
            &["t"],
        );
        self.sql.one(&format!("SELECT count(*) FROM sys.flow_runs WHERE flow_name = '{flow}'"))
    }

    fn ids(&mut self) -> String {
        self.sql.one("SELECT array_agg(id ORDER BY id) FROM orders")
    }

    /// Makes the table `gate`, and gives a session that keeps writers out of it until it commits.
    fn closed_gate(&mut self) -> Client {
        self.sql.run("CREATE TABLE IF NOT EXISTS gate (a int)");
        let mut keeper = self.server.connect();
        keeper.run("BEGIN; LOCK gate");
        keeper
    }
}
