//! `init`: a config put together from the templates in `configs/init`.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::cli::{BackendKind, InitArgs, SourceKind};

macro_rules! template {
    ($name:literal) => {
        include_str!(concat!("../../../configs/init/", $name, ".toml"))
    };
}

pub fn run(args: &InitArgs) -> Result<()> {
    let parts = [
        template!("head"),
        source(args.source),
        backend(args.backend),
    ];
    let config = parts.join("\n");
    let Some(path) = args.output.as_deref().filter(|path| *path != "-") else {
        return Ok(io::stdout().write_all(config.as_bytes())?);
    };
    let name = path.display();
    write_new(path, &config).with_context(|| format!("cannot write {name}"))?;
    writeln!(
        io::stderr(),
        "Wrote {name}. Edit it, and then run: edge-agent check --config {name}"
    )?;
    Ok(())
}

fn write_new(path: &Path, config: &str) -> Result<()> {
    let mut file = match File::create_new(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("it exists already, and `init` overwrites nothing")
        }
        created => created?,
    };
    // Half a config would stand in the way of the next attempt.
    let written = file.write_all(config.as_bytes());
    Ok(written.inspect_err(|_| _ = std::fs::remove_file(path))?)
}

fn source(kind: SourceKind) -> &'static str {
    match kind {
        SourceKind::Tcp => template!("sources/tcp"),
        SourceKind::TcpClient => template!("sources/tcp-client"),
        SourceKind::Udp => template!("sources/udp"),
        SourceKind::Serial => template!("sources/serial"),
        SourceKind::File => template!("sources/file"),
        SourceKind::Mqtt => template!("sources/mqtt"),
        SourceKind::ModbusTcp => template!("sources/modbus-tcp"),
        SourceKind::ModbusRtu => template!("sources/modbus-rtu"),
        SourceKind::Lorawan => template!("sources/lorawan"),
        SourceKind::Tracker => template!("sources/tracker"),
    }
}

fn backend(kind: BackendKind) -> &'static str {
    match kind {
        BackendKind::Mqtt => template!("backends/mqtt"),
        BackendKind::Http => template!("backends/http"),
        BackendKind::Influxdb => template!("backends/influxdb"),
        BackendKind::Victoriametrics => template!("backends/victoriametrics"),
        BackendKind::Postgres => template!("backends/postgres"),
        BackendKind::Homeassistant => template!("backends/homeassistant"),
        BackendKind::Thingsboard => template!("backends/thingsboard"),
        BackendKind::Kafka => template!("backends/kafka"),
        BackendKind::File => template!("backends/file"),
        BackendKind::Stdout => template!("backends/stdout"),
    }
}
