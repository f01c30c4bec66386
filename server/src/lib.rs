//! The `seine` command. COPY is public, for programs that run a session in process.

#![expect(clippy::print_stdout, clippy::print_stderr, reason = "commands talk to the terminal")]

mod backup;
mod check;
mod config;
pub mod copy;
mod demo;
mod flows;
mod http;
mod keepalive;
mod load;
mod log;
mod process;
mod protected;
mod protocol;
mod scratch;
mod serve;
mod workers;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use seine_types::Result;

use crate::config::Config;
use crate::serve::Server;

/// An analytics server that speaks the PostgreSQL protocol.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start a server on sample data, and show the main job with timings
    Demo(demo::Arguments),
    /// Serve a data folder, making it if need be
    Serve(ServeArguments),
    /// Load a file through a server, creating the table if need be
    Load(Box<load::Arguments>),
    /// Hand out the tasks of a server's large queries to workers
    Scheduler(workers::SchedulerArguments),
    /// Run tasks for a scheduler
    Worker(workers::WorkerArguments),
    /// Verify every checksum and reference of a backup, or of a data folder that no server has open
    Check(check::Arguments),
    /// Make a data folder from a backup
    Restore(backup::RestoreArguments),
}

#[derive(Args)]
#[command(after_help = "A flag beats the environment variable SEINE_<KEY>, which beats the file.")]
struct ServeArguments {
    /// The data folder [default: seine-data]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Where to listen; port 0 takes a free one [default: 127.0.0.1:5433]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Where to serve the console, /healthz and /metrics [default: nowhere]
    #[arg(long, value_name = "HOST:PORT")]
    http: Option<String>,
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// Does what the command line says.
pub fn run() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Demo(arguments) => demo::run(arguments),
        Command::Serve(arguments) => serve(arguments),
        Command::Load(arguments) => load::run(&arguments),
        Command::Check(arguments) => check::run(arguments),
        Command::Restore(arguments) => backup::restore(arguments),
        Command::Scheduler(arguments) => workers::run_scheduler(arguments),
        Command::Worker(arguments) => workers::run_worker(arguments),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("seine: {error}");
    let fields = error.fields();
    for (label, text) in [("detail", &fields.detail), ("hint", &fields.hint), ("context", &fields.context)] {
        if let Some(text) = text {
            eprintln!("{label}: {text}");
        }
    }
    ExitCode::FAILURE
}

fn serve(arguments: ServeArguments) -> Result<()> {
    let flags = [("listen", arguments.listen), ("http", arguments.http)];
    let mut config = Config::load(arguments.config.as_deref(), &flags)?;
    config.data = arguments.data.unwrap_or(config.data);
    log::start(&config)?;

    Server::start(&config)?.announce_and_run(|server| {
        if let Some((user, password)) = &server.new_login {
            println!("The password of the superuser {user} is {password}");
            println!("It is shown only this once. To choose another, start with SEINE_PASSWORD set.");
        }
        println!("Seine is listening on {}", server.address);
        if let Some(http) = &server.http {
            println!("The console is at {}", http.url);
        }
    })
}
