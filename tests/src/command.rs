//! Finding programs, and running them with a time limit.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::wait::{TIMEOUT, holds_within};

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The binary under test.
pub fn binary() -> PathBuf {
    let built = || workspace().join("target/release/edge-agent");
    let path = std::env::var_os("EDGE_AGENT").map_or_else(built, PathBuf::from);
    assert!(
        path.is_file(),
        "{} is missing: use tests/run, or set EDGE_AGENT",
        path.display()
    );
    path
}

/// The binary under test, shielded from the settings of whoever runs the tests.
pub fn edge_agent() -> Command {
    let mut command = Command::new(binary());
    for name in [
        "EDGE_AGENT_CONFIG",
        "EDGE_AGENT_LOG",
        "NOTIFY_SOCKET",
        "WATCHDOG_USEC",
        "JOURNAL_STREAM",
    ] {
        command.env_remove(name);
    }
    command
}

/// A program that `tests/run` installs.
pub fn tool(name: &str) -> PathBuf {
    let unpacked = ["usr/bin", "usr/sbin", "bin", "sbin"]
        .map(|dir| workspace().join("target/tools").join(dir));
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .chain(["/usr/sbin".into(), "/sbin".into()])
        .chain(unpacked)
        .map(|dir| dir.join(name))
        .find(|path| path.is_file())
        .unwrap_or_else(|| panic!("{name} is missing: tests/run installs it"))
}

/// A child that is killed when dropped.
pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Process {
        Process(
            command
                .spawn()
                .unwrap_or_else(|error| panic!("{command:?}: {error}")),
        )
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }

    /// The exit status, or -1 after a signal.
    #[track_caller]
    pub fn wait(&mut self, limit: Duration) -> i32 {
        assert!(
            holds_within(limit, || !self.is_running()),
            "the process still runs after {limit:?}"
        );
        self.0.wait().unwrap().code().unwrap_or(-1)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) -> Outcome {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Outcome {
        assert_eq!(
            self.code, code,
            "exit status\n{}{}",
            self.stdout, self.stderr
        );
        self
    }

    /// Requires this text on stdout or stderr.
    #[track_caller]
    pub fn says(self, text: &str) -> Outcome {
        let (out, err) = (&self.stdout, &self.stderr);
        assert!(
            out.contains(text) || err.contains(text),
            "{text:?} is not in:\n{out}{err}"
        );
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    pub fn json_lines(&self) -> Vec<Value> {
        let parse =
            |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"));
        self.stdout.lines().map(parse).collect()
    }
}

#[track_caller]
pub fn run(command: &mut Command, stdin: &[u8]) -> Outcome {
    let [mut input, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().unwrap());
    input
        .write_all(stdin)
        .and_then(|()| input.rewind())
        .unwrap();
    command
        .stdin(input)
        .stdout(stdout.try_clone().unwrap())
        .stderr(stderr.try_clone().unwrap());
    let code = Process::spawn(command).wait(2 * TIMEOUT);
    let text = |mut file: File| {
        let mut bytes = Vec::new();
        file.rewind()
            .and_then(|()| file.read_to_end(&mut bytes))
            .unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    };
    Outcome {
        code,
        stdout: text(stdout),
        stderr: text(stderr),
    }
}

/// Runs a command of the binary under test that needs no config.
#[track_caller]
pub fn cli(args: &[&str], stdin: &[u8]) -> Outcome {
    run(edge_agent().args(args), stdin)
}
