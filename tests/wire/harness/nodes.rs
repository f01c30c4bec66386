//! A scheduler, a server that uses it, and workers, as processes on loopback.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::process::Process;
use super::seine::{command, printed_port};
use super::{Client, Seine};
use crate::concurrency::wait_for;

const SECRET: &str = "a secret that only the tests know";

/// A scheduler or a worker.
pub struct Node {
    // Declared before the folder, so that it ends before its files go.
    process: Process,
    folder: TempDir,
    pub address: String,
}

impl Node {
    pub const SECRET: &str = SECRET;

    /// `seine` with these arguments and the tests' secret.
    pub fn command(arguments: &[&str]) -> Command {
        let mut command = command();
        command.args(arguments).env("SEINE_NODE_SECRET", SECRET);
        command
    }

    pub fn start(mut command: Command) -> Self {
        let folder = tempfile::Builder::new().prefix("seine-test-node-").tempdir().unwrap();
        let (stdout, log) = (folder.path().join("stdout"), folder.path().join("log"));
        command.env("SEINE_SCRATCH_DIRS", folder.path().join("scratch"));
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&log).unwrap());
        let mut process = Process::spawn(&mut command, Signal::KILL).expect("could not run seine");
        let port = process.wait_until(|| printed_port(&fs::read_to_string(&stdout).ok()?));
        let port = port.unwrap_or_else(|| panic!("a node did not start:\n{:?}", fs::read_to_string(log)));
        Self { process, folder, address: format!("127.0.0.1:{port}") }
    }

    /// A worker that stays silent for `timeout` counts as lost.
    pub fn scheduler(listen: &str, timeout: &str) -> Self {
        let mut command = Self::command(&["scheduler", "--listen", listen]);
        command.env("SEINE_NODE_TIMEOUT", timeout);
        Self::start(command)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    pub fn scratch_folder(&self) -> PathBuf {
        self.folder.path().join("scratch")
    }

    /// Its connections stay open and fall silent, as if its cable were pulled.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.process.id() as i32).unwrap(), signal).unwrap();
    }

    pub fn kill(self) {}

    /// Asks for an orderly shutdown, and waits for it.
    pub fn stop(mut self) -> ExitStatus {
        self.process.end(Signal::TERM).unwrap()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if thread::panicking() {
            println!("The log of the node at {}:\n{}", self.address, self.log());
        }
    }
}

pub struct Distributed {
    pub server: Seine,
    pub scheduler: Node,
}

impl Distributed {
    /// It has no worker yet, and never takes a silent one for lost.
    pub fn start() -> Self {
        Self::with_timeout("1h")
    }

    pub fn with_timeout(timeout: &str) -> Self {
        let scheduler = Node::scheduler("127.0.0.1:0", timeout);
        let server = Seine::start_with(&[("scheduler", &scheduler.address), ("node_secret", SECRET)]);
        Self { server, scheduler }
    }

    /// Returns once it has joined.
    pub fn worker(&self, name: &str, slots: usize) -> Node {
        self.worker_on(&self.server.data_folder(), name, slots)
    }

    pub fn worker_on(&self, data: &Path, name: &str, slots: usize) -> Node {
        let mut command = Node::command(&["worker", "--scheduler", &self.scheduler.address, "--name", name]);
        command.args(["--slots", &slots.to_string(), "--data"]).arg(data);
        let worker = Node::start(command);
        let mut client = self.server.connect();
        wait_for(&mut client, &format!("SELECT count(*) FROM sys.nodes WHERE node = '{name}'"), "1");
        worker
    }

    /// A session in which whatever can run on workers does.
    pub fn forced(&self) -> Client {
        let mut client = self.server.connect();
        client.run("SET seine.distributed = on");
        client
    }
}
