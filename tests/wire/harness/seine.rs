//! The real `seine` binary, serving a temporary folder.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::{env, thread};

use rustix::process::{Resource, Rlimit, Signal, setrlimit};
use tempfile::TempDir;

use super::process::Process;
use super::{Client, Mode};

pub const PASSWORD: &str = "test-password";

/// How much of the server's log a failed test shows.
const LOG_TAIL_LINES: usize = 20;

/// The binary under test: `TEST_BINARY`, or the one built with the same profile as these tests.
pub fn binary() -> PathBuf {
    let path = env::var_os("TEST_BINARY").map(PathBuf::from).unwrap_or_else(|| {
        let tests = env::current_exe().unwrap();
        tests.ancestors().nth(2).expect("tests run from target/PROFILE/deps").join("seine")
    });
    assert!(path.is_file(), "{} is missing: run `cargo build` first", path.display());
    path
}

pub struct Seine {
    // Declared before the folder, so that it ends before its files go.
    process: Process,
    folder: TempDir,
    settings: Vec<(String, String)>,
    descriptor_limit: Option<u64>,
    address: SocketAddr,
}

impl Seine {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts with these keys set, as in `[("memory_limit", "64MB")]`.
    pub fn start_with(settings: &[(&str, &str)]) -> Self {
        Self::start_new(settings, None)
    }

    /// Starts with a hard limit on its open files.
    pub fn start_with_descriptors(limit: u64) -> Self {
        Self::start_new(&[], Some(limit))
    }

    fn start_new(settings: &[(&str, &str)], descriptor_limit: Option<u64>) -> Self {
        let folder = tempfile::Builder::new().prefix("seine-test-").tempdir().unwrap();
        let settings: Vec<_> = settings
            .iter()
            .map(|(key, value)| (format!("SEINE_{}", key.to_uppercase()), (*value).to_owned()))
            .collect();
        let (process, address) = serve(folder.path(), &settings, descriptor_limit);
        Self { process, folder, settings, descriptor_limit, address }
    }

    /// Starts on a data folder that exists, with these environment variables.
    pub fn start_on(data: &Path, variables: &[(&str, &str)]) -> Self {
        let folder = tempfile::Builder::new().prefix("seine-test-").tempdir().unwrap();
        std::os::unix::fs::symlink(data, folder.path().join("data")).unwrap();
        let settings: Vec<_> = variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let (process, address) = serve(folder.path(), &settings, None);
        Self { process, folder, settings, descriptor_limit: None, address }
    }

    /// Changes with each restart.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        format!("postgresql://seine:{PASSWORD}@{}/seine", self.address)
    }

    pub fn process_id(&self) -> u32 {
        self.process.id()
    }

    /// Whether none of its threads runs or is ready to, just now.
    pub fn is_idle(&self) -> bool {
        let threads = fs::read_dir(format!("/proc/{}/task", self.process_id())).unwrap().flatten();
        let mut states = threads.filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok());
        states.all(|state| !state.contains(") R "))
    }

    pub fn data_folder(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// Logs in as the superuser.
    pub fn connect(&self) -> Client {
        self.connect_in(Mode::Default)
    }

    pub fn connect_in(&self, mode: Mode) -> Client {
        Client::connect_with(self.address, "seine", PASSWORD, "seine", mode.settings())
            .unwrap_or_else(|failure| panic!("could not connect to Seine: {failure}"))
    }

    /// `kill -9`. The data folder stays.
    pub fn kill(&mut self) {
        self.process.end(Signal::KILL).unwrap();
    }

    /// Asks for an orderly shutdown, and waits for it.
    pub fn stop(&mut self) -> ExitStatus {
        self.process.end(Signal::TERM).unwrap()
    }

    /// Kills the server if it is running, and starts it again on the same data.
    pub fn restart(&mut self) {
        self.kill();
        (self.process, self.address) = serve(self.folder.path(), &self.settings, self.descriptor_limit);
    }

    /// The last lines that the server wrote to standard error.
    pub fn log_tail(&self) -> String {
        log_tail(self.folder.path())
    }
}

impl Drop for Seine {
    fn drop(&mut self) {
        if thread::panicking() {
            println!("Seine's log ends:\n{}", self.log_tail());
        }
    }
}

/// The binary, with none of the caller's settings.
pub(super) fn command() -> Command {
    let mut command = Command::new(binary());
    for (key, _) in env::vars_os().filter(|(key, _)| key.to_string_lossy().starts_with("SEINE_")) {
        command.env_remove(key);
    }
    command
}

fn serve(
    folder: &Path,
    settings: &[(String, String)],
    descriptor_limit: Option<u64>,
) -> (Process, SocketAddr) {
    let mut command = command();
    if let Some(limit) = descriptor_limit.map(|limit| Rlimit { current: Some(limit), maximum: Some(limit) }) {
        // SAFETY: the closure makes one system call, which is safe between fork and exec.
        unsafe {
            command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?));
        }
    }
    command.args(["serve", "--listen", "127.0.0.1:0", "--data"]).arg(folder.join("data"));
    command.env("SEINE_PASSWORD", PASSWORD).envs(settings.iter().cloned());
    command.stdout(File::create(folder.join("stdout")).unwrap());
    command.stderr(File::options().create(true).append(true).open(folder.join("log")).unwrap());

    let mut process = Process::spawn(&mut command, Signal::KILL).expect("could not run seine");
    let port = process.wait_until(|| printed_port(&fs::read_to_string(folder.join("stdout")).ok()?));
    let port = port.unwrap_or_else(|| panic!("Seine did not start:\n{}", log_tail(folder)));
    (process, (Ipv4Addr::LOCALHOST, port).into())
}

/// `None` until something follows the digits, since the line may be half written.
pub(super) fn printed_port(output: &str) -> Option<u16> {
    let (_, rest) = output.split_once("127.0.0.1:")?;
    rest.split_once(|c: char| !c.is_ascii_digit())?.0.parse().ok()
}

fn log_tail(folder: &Path) -> String {
    let log = fs::read_to_string(folder.join("log")).unwrap_or_default();
    let lines: Vec<_> = log.lines().collect();
    lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n")
}
