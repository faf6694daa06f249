//! One function for each command.

mod check;
mod dead_letters;
mod decode;
mod demo;
mod devices;
mod fleet;
mod init;
mod manuals;
mod output;
mod poll;
mod progress;
mod run;
mod savepoint;
mod schema;
mod simulate;
mod status;
mod web_demo;

use std::io::Write;

use anyhow::Result;
use edge_codec::{BUILTIN_FORMATS, Format};

use crate::cli::{Cli, Command, ConfigArgs, DeadLetters};
use crate::control::client::Client;
use crate::control::protocol::{Reply, Request};
use crate::process::code_pages;

pub fn dispatch(cli: Cli) -> Result<()> {
    let config = &cli.config;
    if matches!(cli.command, Command::Run { .. } | Command::Demo { .. }) {
        code_pages::find();
    }
    match cli.command {
        Command::Run {
            until_drained,
            fallback,
        } => block_on(run::run(cli.config, until_drained, fallback)),
        Command::Resend(args) => relay(config, &Request::Resend(args)),
        Command::Demo { web: None } => block_on(demo::run()),
        Command::Demo { web: Some(address) } => block_on(web_demo::run(address)),
        Command::Simulate(args) => block_on(simulate::run(args)),
        Command::Init(args) => init::run(&args),
        Command::Schema { kind } => schema::print(kind),
        Command::Check { connect: false } => check::run(config).map(drop),
        Command::Check { connect: true } => block_on(check::connect(check::run(config)?)),
        Command::Decode(args) => decode::run(&args),
        Command::Poll { source, explain } => block_on(poll::run(config, &source, explain)),
        Command::Formats { name } => formats(name),
        Command::Status { json, watch } => status::run(config, json, watch),
        Command::Devices { json, silent } => devices::run(config, json, silent.unwrap_or_default()),
        Command::Tap { source, device } => relay(config, &Request::Tap { source, device }),
        Command::Reload => relay(config, &Request::Reload),
        Command::Pause { name } => relay(config, &Request::Pause { name, paused: true }),
        Command::Resume { name } => relay(
            config,
            &Request::Pause {
                name,
                paused: false,
            },
        ),
        Command::Savepoint { dir } => savepoint::savepoint(config, &dir),
        Command::Stop(args) => savepoint::stop(config, &args),
        Command::Restore { dir } => savepoint::restore(config, &dir),
        Command::DeadLetters(DeadLetters::List { json }) => dead_letters::list(config, json),
        Command::DeadLetters(DeadLetters::Replay) => relay(config, &Request::ReplayDeadLetters),
        Command::Export { alerts } => savepoint::export(config, alerts),
        Command::Manuals { dir } => manuals::write(&dir),
    }
}

/// One thread serves all sources: the heavy work is on the commit thread and the forwarders.
fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(32)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(work);
    // A name look-up or a read from a dead disk must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// Sends a request to the running agent, and prints what it answers.
fn relay(config: &ConfigArgs, request: &Request) -> Result<()> {
    let mut client = Client::connect(config)?;
    client.send(request)?;
    while let Some(Reply::Line(line)) = client.next()? {
        writeln!(std::io::stdout(), "{line}")?;
    }
    Ok(())
}

fn formats(name: Option<String>) -> Result<()> {
    let mut out = std::io::stdout();
    match name {
        Some(name) => out.write_all(Format::builtin(&name)?.text().as_bytes())?,
        None => BUILTIN_FORMATS
            .iter()
            .try_for_each(|format| writeln!(out, "{:<17} {}", format.name, format.summary()))?,
    }
    Ok(())
}
