//! The three kinds of node in distributed mode, which join the planner to `seine-distributed`:
//! `seine scheduler`, `seine worker`, and a server that has a `scheduler` setting.

#[cfg(feature = "distributed")]
mod commands;
#[cfg(not(feature = "distributed"))]
mod not_built;
#[cfg(feature = "distributed")]
mod remote;
#[cfg(feature = "distributed")]
mod runner;
#[cfg(feature = "distributed")]
mod secret;

use std::path::PathBuf;

use clap::Args;

#[cfg(not(feature = "distributed"))]
pub(crate) use not_built::{connect, run_scheduler, run_worker};
#[cfg(feature = "distributed")]
pub(crate) use {commands::run_scheduler, commands::run_worker, remote::connect};

const HELP: &str = "Every node needs the same secret, in SEINE_NODE_SECRET or in the file that SEINE_NODE_SECRET_FILE names.";

#[derive(Args)]
#[command(after_help = HELP)]
pub(crate) struct SchedulerArguments {
    /// Where to listen for servers and workers [default: 127.0.0.1:5434]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Args)]
#[command(after_help = HELP)]
pub(crate) struct WorkerArguments {
    /// The scheduler to join
    #[arg(long, value_name = "HOST:PORT")]
    scheduler: Option<String>,
    /// The server's data folder, unless its segments are in an object store [default: seine-data]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Where other nodes fetch its rows; port 0 takes a free one [default: 127.0.0.1:0]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// How many tasks it runs at once [default: its cores]
    #[arg(long, value_name = "N")]
    slots: Option<String>,
    /// Its name in sys.nodes [default: the host's name and the process id]
    #[arg(long)]
    name: Option<String>,
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}
