//! The command line. These comments are the help text and the manual page.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use tracing::level_filters::LevelFilter;

const EXAMPLES: &str = "\
Getting started:
  edge-agent demo                          see the whole pipeline, with nothing to set up
  edge-agent run                           with no config: listen on 127.0.0.1:7070 and print readings
  edge-agent simulate --to 127.0.0.1:7070  send it some
  edge-agent init --help                   choose a source and a backend, and get a config for them
  edge-agent check --config config.toml    find a config's mistakes
  edge-agent schema > config.schema.json   let your editor complete and check a config
  edge-agent formats native > my.toml      start a format for your own sensor

Exit status: 0 done, 1 failed, 2 wrong usage, 78 invalid config or format file.";

const SCHEMA_EXAMPLE: &str = "\
Example:
  edge-agent schema config > config.schema.json

Taplo and Even Better TOML then use it for a config that begins with this line:
  #:schema ./config.schema.json";

/// Collects readings from sensors, meters and trackers, drops repeats, keeps them on disk and forwards them upstream.
#[derive(Parser)]
#[command(name = "edge-agent", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(flatten)]
    pub config: ConfigArgs,
    /// The least severe log lines to show: error, warn, info or debug
    #[arg(
        long,
        global = true,
        env = "EDGE_AGENT_LOG",
        default_value = "info",
        value_name = "LEVEL"
    )]
    pub log_level: LevelFilter,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args, Clone, Default)]
pub struct ConfigArgs {
    /// The config file [default: /etc/edge-agent/config.toml]
    #[arg(long, global = true, env = "EDGE_AGENT_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Overrides one key of the config, as in --set spool.max_size=200MiB
    #[arg(long, global = true, value_name = "KEY=VALUE", value_parser = key_and_value)]
    pub set: Vec<(String, String)>,
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.trim().into(), value.trim().into()))
}

#[derive(Subcommand)]
pub enum Command {
    /// Runs the agent
    ///
    /// SIGTERM and SIGINT stop it cleanly within 5 s, and SIGHUP reloads the config. If no config is named and the
    /// default file is absent, it listens on 127.0.0.1:7070 and prints readings, with a temporary data folder.
    Run {
        /// Read the file sources to their end, deliver everything, and exit. Other sources are not started
        #[arg(long)]
        until_drained: bool,
        /// Keep the last config that ran in this folder, and run that if the config is invalid at a start
        #[arg(long, value_name = "DIR")]
        fallback: Option<PathBuf>,
    },
    /// Runs the real pipeline on simulated sensors that repeat and reorder frames
    Demo {
        /// Shows several kinds of sensor on the web page at this address, until it is stopped
        #[arg(long, value_name = "ADDRESS")]
        web: Option<std::net::SocketAddr>,
    },
    /// Plays a fleet of devices against a tcp source
    Simulate(SimulateArgs),
    /// Prints or writes a commented config for a source and a backend, as a starting point for your own
    #[command(
        override_usage = "edge-agent init --source <KIND> --backend <KIND> [--output <FILE>]",
        after_help = "Example:\n  edge-agent init --source modbus-tcp --backend influxdb --output config.toml"
    )]
    Init(InitArgs),
    /// Prints a JSON Schema, with which an editor completes and checks a config or a format file
    #[command(after_help = SCHEMA_EXAMPLE)]
    Schema {
        /// The kind of file that it describes
        #[arg(value_enum, default_value_t = SchemaKind::Config)]
        kind: SchemaKind,
    },
    /// Validates the config and the files it names, changes nothing, and prints the pipeline
    Check {
        /// Also try each upstream, without sending a reading
        #[arg(long)]
        connect: bool,
    },
    /// Decodes a capture into one reading a line, without dedup or config
    #[command(
        after_help = "Example:\n  echo '42 4D 00 1C ...' | edge-agent decode --format plantower --hex --explain"
    )]
    Decode(DecodeArgs),
    /// Polls a modbus source once, with no agent running, and prints its readings
    Poll {
        source: String,
        /// Also print the requests, the raw words, and how each value would read in the other orders
        #[arg(long)]
        explain: bool,
    },
    /// Lists the built-in formats, or prints one as a starting point for your own
    Formats { name: Option<String> },
    /// Shows whether data is flowing, and if not, why
    Status {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
        /// Refresh every second
        #[arg(long)]
        watch: bool,
    },
    /// Lists the known devices, with their newest reading and how long they have been silent
    Devices {
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
        /// Only those not heard for this long, as in --silent 10m
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        silent: Option<Duration>,
    },
    /// Prints readings as they are accepted. It never slows intake
    Tap {
        /// Only this source's
        #[arg(long, value_name = "NAME")]
        source: Option<String>,
        /// Only this device's
        #[arg(long, value_name = "ID")]
        device: Option<String>,
    },
    /// Makes the running agent read its config again, and waits until that is applied or refused
    Reload,
    /// Holds one source or upstream until it is resumed or the agent restarts
    Pause { name: String },
    /// Releases a paused source or upstream
    Resume { name: String },
    /// Sends readings that are still on disk to an upstream again, with the same identities
    Resend(ResendArgs),
    /// Copies dedup state, positions and undelivered readings of the running agent to a new folder
    Savepoint { dir: PathBuf },
    /// Stops the running agent, and returns once it has exited
    Stop(StopArgs),
    /// Fills an empty data folder from a savepoint
    Restore { dir: PathBuf },
    /// Shows what was rejected, or decodes it again
    #[command(subcommand)]
    DeadLetters(DeadLetters),
    /// Prints the undelivered readings of a stopped agent, one a line
    Export {
        /// Also print the undelivered alerts
        #[arg(long)]
        alerts: bool,
    },
    /// Writes manual pages and shell completions, for packaging
    #[command(hide = true)]
    Manuals { dir: PathBuf },
}

// Clap lists the choices for an empty value, but not for a required option that is missing. Hence the empty defaults.
#[derive(Args)]
pub struct InitArgs {
    /// Where the readings come from
    #[arg(
        long,
        value_name = "KIND",
        ignore_case = true,
        default_value = "",
        hide_default_value = true
    )]
    pub source: SourceKind,
    /// Where they go
    #[arg(
        long,
        value_name = "KIND",
        ignore_case = true,
        default_value = "",
        hide_default_value = true
    )]
    pub backend: BackendKind,
    /// Write the config to this file, which must not exist yet [default: stdout]
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum SourceKind {
    /// Devices that connect to the gateway
    Tcp,
    /// A device or serial server that the gateway connects to
    #[value(alias = "tcp_client")]
    TcpClient,
    /// Devices that send datagrams
    Udp,
    /// A sensor or instrument on a serial port
    Serial,
    /// Files that a logger writes
    File,
    /// Devices that publish to an MQTT broker
    Mqtt,
    /// Meters and controllers, polled over Modbus TCP
    #[value(alias = "modbus")]
    ModbusTcp,
    /// The same on an RS-485 line, by Modbus RTU
    ModbusRtu,
    /// LoRaWAN sensors, through ChirpStack or The Things Stack
    Lorawan,
    /// Vehicle trackers, such as Teltonika's
    Tracker,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum BackendKind {
    /// An MQTT broker, with batches of JSON
    Mqtt,
    /// Your own HTTP service, with batches of JSON
    Http,
    /// InfluxDB 1, 2 or 3
    Influxdb,
    /// VictoriaMetrics
    Victoriametrics,
    /// PostgreSQL
    #[value(alias = "postgresql")]
    Postgres,
    /// Home Assistant, through its MQTT broker
    #[value(alias = "home-assistant")]
    Homeassistant,
    /// ThingsBoard, as a gateway
    Thingsboard,
    /// Kafka
    Kafka,
    /// A file of JSON lines
    File,
    /// The terminal, for a first look
    Stdout,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum SchemaKind {
    /// The agent's config, with any formats within it
    Config,
    /// A format file
    Format,
}

#[derive(Subcommand)]
pub enum DeadLetters {
    /// Prints each dead letter on one line: time, source, reason and bytes
    List {
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Makes the running agent decode them with today's formats. Those that decode are retired
    Replay,
}

#[derive(Args, serde::Serialize, serde::Deserialize)]
pub struct ResendArgs {
    pub upstream: String,
    /// The first reading time, as in 2026-03-01T08:00:00Z
    #[arg(long, value_name = "TIME", value_parser = nanoseconds)]
    pub from: i64,
    /// The first reading time that is left out
    #[arg(long, value_name = "TIME", value_parser = nanoseconds)]
    pub to: i64,
    /// Only this source's, even if the upstream does not take it [default: all that it takes]
    #[arg(long, value_name = "NAME")]
    pub source: Option<String>,
    /// Only this device's
    #[arg(long, value_name = "ID")]
    pub device: Option<String>,
}

fn nanoseconds(text: &str) -> Result<i64, &'static str> {
    let time: jiff::Timestamp = (text.parse()).or(Err(
        "expected a time with its zone, such as 2026-03-01T08:00:00Z",
    ))?;
    Ok(time.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into()) as i64)
}

#[derive(Args)]
pub struct StopArgs {
    /// Deliver the backlog first
    #[arg(long)]
    pub drain: bool,
    /// Give up draining after this long. The agent then stops, the backlog stays, and the exit status is 1
    #[arg(long, default_value = "60s", value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub timeout: Duration,
    /// Take a savepoint after the last reading
    #[arg(long, value_name = "DIR")]
    pub savepoint: Option<PathBuf>,
}

#[derive(Args)]
pub struct DecodeArgs {
    /// A built-in format's name, or a path ending in .toml or .js. Without it, lists the built-in formats that fit
    #[arg(long)]
    pub format: Option<String>,
    /// The format of the bytes within a LoRaWAN server's events
    #[arg(long, value_name = "FORMAT", requires = "format")]
    pub payload: Option<String>,
    /// The fPort that a .js codec is given [default: 1]
    #[arg(long, requires = "format")]
    pub port: Option<u8>,
    /// Each line is one datagram or MQTT payload
    #[arg(long)]
    pub lines: bool,
    /// The input is hex text, or a dump by xxd, hexdump -C, od -A x -t x1 or Wireshark
    #[arg(long)]
    pub hex: bool,
    /// The id for frames that carry none
    #[arg(long, value_name = "NAME")]
    pub device: Option<String>,
    /// Print each frame as annotated hex before its readings
    #[arg(long)]
    pub explain: bool,
    /// Print only the readings that this CEL expression matches, as a rule's `when` would
    #[arg(long, visible_alias = "when", value_name = "CEL")]
    pub rule: Option<String>,
    /// The source's name, as that expression sees it
    #[arg(long, value_name = "NAME", default_value = "decode", requires = "rule")]
    pub source: String,
    /// The capture [default: stdin]
    pub file: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum FrameKind {
    /// The native format, with three values
    Native,
    /// Synchrophasor frames with nine fields, as in c37118-example.toml
    C37118,
}

#[derive(Args, Clone)]
pub struct SimulateArgs {
    /// The source's address
    #[arg(long, value_name = "HOST:PORT")]
    pub to: String,
    /// How many devices there are
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=100_000_000))]
    pub devices: u64,
    /// Readings a second from all devices together; 0 is as fast as they are taken [default: one for each device]
    #[arg(long, value_parser = clap::value_parser!(u64).range(..=1_000_000_000))]
    pub rate: Option<u64>,
    /// Stop after this many distinct readings [default: run until interrupted]
    #[arg(long)]
    pub count: Option<u64>,
    /// The share of readings that are sent twice, from 0 to 1
    #[arg(long, default_value_t = 0.05, value_name = "SHARE", value_parser = share)]
    pub repeats: f64,
    /// The share of readings that are sent after newer ones, from 0 to 1
    #[arg(long, default_value_t = 0.01, value_name = "SHARE", value_parser = share)]
    pub late: f64,
    /// The same seed and start give the same frames
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// The devices' clock at the first reading, in seconds since 1970 [default: now]
    #[arg(long, value_name = "SECONDS")]
    pub start: Option<u32>,
    /// How many connections the devices share
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=60_000))]
    pub connections: u64,
    /// Follow the ack protocol: keep what is unacknowledged and resend it after reconnecting. Needs ack = true
    #[arg(long)]
    pub ack: bool,
    /// What the devices send
    #[arg(long, value_enum, default_value_t = FrameKind::Native)]
    pub frames: FrameKind,
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or("expected a number from 0 to 1")
}
