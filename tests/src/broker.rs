//! A real Mosquitto.

use std::fs::{self, File};
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::command::{Process, run, tool};
use crate::ports::free_port;
use crate::wait::{TIMEOUT, until};

pub struct Broker {
    /// An anonymous plain listener.
    pub port: u16,
    process: Option<Process>,
    folder: TempDir,
}

impl Default for Broker {
    fn default() -> Broker {
        Broker::new()
    }
}

impl Broker {
    /// Started.
    pub fn new() -> Broker {
        Broker::with("")
    }

    /// Keeps sessions and queued messages across `stop` and `start`.
    pub fn persistent() -> Broker {
        Broker::with("persistence true")
    }

    /// Started, with these lines after the first listener's. They may add more listeners.
    pub fn with(settings: &str) -> Broker {
        let mut broker = Broker {
            port: free_port(),
            process: None,
            folder: TempDir::new().unwrap(),
        };
        broker.configure(settings);
        broker.start();
        broker
    }

    /// Replaces the extra settings, for the next `start`.
    pub fn configure(&self, settings: &str) {
        // `user root` only keeps a broker that root starts from changing to a user who cannot read the test's files.
        let config = format!(
            "per_listener_settings true\nuser root\nmax_queued_messages 10000000\nset_tcp_nodelay true\n\
             persistence_location {}/\nlistener {} 127.0.0.1\nallow_anonymous true\n{settings}\n",
            self.folder.path().display(),
            self.port
        );
        fs::write(self.folder.path().join("mosquitto.conf"), config).unwrap();
    }

    pub fn start(&mut self) {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.folder.path().join("log"))
            .unwrap();
        let mut command = Command::new(tool("mosquitto"));
        command
            .arg("-c")
            .arg(self.folder.path().join("mosquitto.conf"));
        let starts = self.log().matches(" running").count();
        let mut process = Process::spawn(command.stdout(log.try_clone().unwrap()).stderr(log));
        until("Mosquitto to listen", || {
            assert!(process.is_running(), "Mosquitto exited:\n{}", self.log());
            self.log().matches(" running").count() > starts
        });
        self.process = Some(process);
    }

    /// A clean stop, in which a persistent broker saves what it has accepted.
    pub fn stop(&mut self) {
        let mut process = self.process.take().expect("a running broker");
        process.signal(Signal::TERM);
        process.wait(TIMEOUT);
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    /// Returns once the broker has accepted the message with QoS 1.
    #[track_caller]
    pub fn publish(&self, topic: &str, payload: &[u8]) {
        let args = [
            "-h",
            "127.0.0.1",
            "-p",
            &self.port.to_string(),
            "-q",
            "1",
            "-t",
            topic,
            "-s",
        ];
        run(Command::new(tool("mosquitto_pub")).args(args), payload).ok();
    }
}
