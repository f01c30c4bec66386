//! `seine demo`: a server on generated data, and a tour of the main job with timings.
//!
//! The tour is an ordinary client. Every statement that it shows went over the wire as shown.

mod guide;
mod samples;
mod tour;

use std::net::TcpListener;

use clap::Args;
use rand::distr::{Alphanumeric, SampleString};
use seine_types::{Error, Result, bail};

use crate::config::Config;
use crate::serve::Server;
use guide::Guide;
use samples::Sizes;

const PASSWORD_LENGTH: usize = 12;
const ANY_FREE_PORT: &str = "127.0.0.1:0";
const CONSOLE: &str = "127.0.0.1:5480";
const MAX_SCALE: f64 = 100.0;

#[derive(Args)]
pub(crate) struct Arguments {
    /// Stop after the tour, instead of serving until Ctrl-C
    #[arg(long)]
    exit: bool,
    /// The size of the sample data, where 1 is about 10 million rows [default: 1, or 0.01 in a debug build]
    #[arg(long, value_name = "FACTOR")]
    scale: Option<f64>,
    /// Where to listen [default: 127.0.0.1:5433, or a free port if that is taken]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Where to serve the console [default: 127.0.0.1:5480, or a free port if that is taken]
    #[arg(long, value_name = "HOST:PORT")]
    http: Option<String>,
}

pub(crate) fn run(arguments: Arguments) -> Result<()> {
    let scale = arguments.scale.unwrap_or(if cfg!(debug_assertions) { 0.01 } else { 1.0 });
    if !(scale > 0.0 && scale <= MAX_SCALE) {
        bail!(INVALID_PARAMETER_VALUE, "--scale must be more than 0 and at most {MAX_SCALE}");
    }
    let folder = tempfile::Builder::new().prefix("seine-demo-").tempdir();
    let folder = folder.map_err(|cause| Error::io("make a temporary folder", &cause))?;
    let mut config = Config::load(None, &[])?;
    config.data = folder.path().join("data");
    match arguments.listen {
        Some(listen) => config.listen = listen,
        None if TcpListener::bind(&config.listen).is_err() => config.listen = ANY_FREE_PORT.into(),
        None => {}
    }
    let console = || if TcpListener::bind(CONSOLE).is_ok() { CONSOLE } else { ANY_FREE_PORT }.into();
    config.http = Some(arguments.http.or(config.http).unwrap_or_else(console));
    let password = Alphanumeric.sample_string(&mut rand::rng(), PASSWORD_LENGTH);
    config.password = Some(password.clone());

    let server = Server::start(&config)?;
    let url = format!("postgresql://seine:{password}@{}/seine", server.address);
    println!(
        "Seine is running on {}, with {} threads and a temporary data folder.",
        server.address, config.threads
    );
    if cfg!(debug_assertions) {
        println!("This is a debug build. For true timings: cargo run --release -- demo");
    }
    match take_tour(&url, &Sizes::at(scale)) {
        Ok(Ending::Finished) if !arguments.exit => server.announce_and_run(|server| {
            println!("\nThe server is still running, with the cluster ads and the tables fish and water:\n");
            println!("    psql {url}\n");
            if let Some(http) = &server.http {
                println!(
                    "The console shows these queries' plans. Log in as seine, with the password {password}:\n"
                );
                println!("    {}\n", http.url);
            }
            println!("Ctrl-C stops it and deletes the sample data.");
        }),
        ending => {
            let stopped = server.stop();
            ending.and(stopped)
        }
    }
}

enum Ending {
    Finished,
    Interrupted,
}

/// Ctrl-C ends the tour rather than the process, so that the data folder is still deleted.
fn take_tour(url: &str, sizes: &Sizes) -> Result<Ending> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|cause| Error::io("start the client", &cause))?.block_on(async {
        tokio::select! {
            toured = async { tour::run(&Guide::connect(url).await?, sizes).await } => toured.map(|()| Ending::Finished),
            _ = tokio::signal::ctrl_c() => Ok(Ending::Interrupted),
        }
    })
}
