//! The edge-agent process: command line, config, sources, wiring, control socket, metrics and systemd.

// From the lowest layer to the highest. Each uses only those before it.
mod cli;
mod keys;
mod process;

mod capture;
mod commit;

mod rules;
mod sources;

mod config;

mod costs;

mod registry;

mod status;

mod control;
mod metrics;
#[cfg(feature = "web")]
mod web;

mod agent;

mod commands;

use process::{allocator, exit, log};

fn main() -> std::process::ExitCode {
    allocator::configure();
    let cli = <cli::Cli as clap::Parser>::parse();
    log::install(cli.log_level);
    exit::report(commands::dispatch(cli))
}
