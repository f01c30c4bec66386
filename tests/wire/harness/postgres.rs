//! A real PostgreSQL, the oracle: C.UTF-8, UTC, on the loopback address, and never synced to disk.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::process::Signal;
use tempfile::TempDir;

use super::Client;
use super::process::Process;

/// The major version whose answers Seine gives.
const VERSION: &str = "15";
/// Another program may take a free port before PostgreSQL binds it.
const START_ATTEMPTS: usize = 3;
const SETTINGS: [&str; 7] = [
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "fsync=off",
    "full_page_writes=off",
    "autovacuum=off",
    "jit=off",
    "timezone=UTC",
];

pub struct Postgres {
    // Declared before the folder, so that it ends before its files go.
    _process: Process,
    _folder: TempDir,
    address: SocketAddr,
    databases: AtomicU32,
}

impl Postgres {
    pub fn start() -> Self {
        let programs = programs();
        let folder = tempfile::Builder::new().prefix("seine-test-postgres-").tempdir().unwrap();
        let owner = unprivileged_owner(folder.path());
        let command = |program: &str| {
            let mut command = Command::new(programs.join(program));
            command.current_dir(folder.path()).args(["-D", "data"]);
            if let Some((user, group)) = owner {
                command.uid(user).gid(group);
            }
            command
        };

        let options =
            ["--username=seine", "--auth=trust", "--locale=C.UTF-8", "--encoding=UTF8", "--no-sync"];
        let made = command("initdb").args(options).output().expect("could not run initdb");
        assert!(made.status.success(), "initdb failed: {}", String::from_utf8_lossy(&made.stderr));

        let log = folder.path().join("log");
        for _ in 0..START_ATTEMPTS {
            let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap();
            let mut server = command("postgres");
            server.args(["-p", &address.port().to_string()]).stderr(File::create(&log).unwrap());
            server.args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
            // SIGQUIT is the immediate shutdown, which also ends the server's own children.
            let mut process = Process::spawn(&mut server, Signal::QUIT).expect("could not run postgres");
            let is_ready = |log: String| log.contains("ready to accept connections").then_some(());
            if process.wait_until(|| is_ready(fs::read_to_string(&log).ok()?)).is_some() {
                return Self { _process: process, _folder: folder, address, databases: AtomicU32::new(0) };
            }
        }
        panic!("PostgreSQL did not start:\n{}", fs::read_to_string(log).unwrap_or_default());
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Makes an empty database, and gives its name.
    pub fn create_database(&self) -> String {
        let name = format!("test_{}", self.databases.fetch_add(1, Ordering::Relaxed));
        self.connect("postgres").run(&format!("CREATE DATABASE {name} TEMPLATE template0"));
        name
    }

    /// Logs in as the superuser, who is named `seine` here too.
    pub fn connect(&self, database: &str) -> Client {
        Client::connect(self.address, "seine", "", database)
            .unwrap_or_else(|failure| panic!("could not connect to PostgreSQL: {failure}"))
    }
}

/// The folder with `initdb`: `POSTGRES_BIN`, Debian's for our version or else any, or one on the path.
fn programs() -> PathBuf {
    let debian = Path::new("/usr/lib/postgresql");
    let mut folders: Vec<PathBuf> = std::env::var_os("POSTGRES_BIN").into_iter().map(Into::into).collect();
    folders.push(debian.join(VERSION).join("bin"));
    folders
        .extend(fs::read_dir(debian).into_iter().flatten().flatten().map(|entry| entry.path().join("bin")));
    folders.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
    let found = folders.into_iter().find(|folder| folder.join("initdb").is_file());
    found.expect("PostgreSQL is missing: install the postgresql package, or set POSTGRES_BIN")
}

/// PostgreSQL refuses to run as root, so root hands its new folder to the `postgres` user.
fn unprivileged_owner(folder: &Path) -> Option<(u32, u32)> {
    if fs::metadata(folder).unwrap().uid() != 0 {
        return None;
    }
    let id = |flag| {
        let output = Command::new("id").args([flag, "postgres"]).output().unwrap();
        String::from_utf8_lossy(&output.stdout).trim().parse().expect("there is no user named postgres")
    };
    let (user, group) = (id("-u"), id("-g"));
    chown(folder, Some(user), Some(group)).unwrap();
    Some((user, group))
}
