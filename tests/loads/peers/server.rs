//! A peer's process and folder, which end when this is dropped.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use edge_tests::command::Process;
use edge_tests::{listening, until};
use tempfile::TempDir;

pub struct Server {
    process: Process,
    folder: TempDir,
}

impl Server {
    /// Returns once it listens. It runs in its own folder, so the config's paths can be relative.
    pub fn start(binary: &str, config: &str, port: u16) -> Server {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("peer.conf"), config).unwrap();
        let log = File::create(folder.path().join("log")).unwrap();
        let mut command = Command::new(binary);
        command
            .args(["--config", "peer.conf"])
            .current_dir(folder.path())
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        let mut server = Server {
            process: Process::spawn(&mut command),
            folder,
        };
        until(&format!("{binary} to listen"), || {
            assert!(server.process.is_running(), "{binary} exited");
            listening(port)
        });
        server
    }

    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read(self.folder.path().join("log")).unwrap_or_default();
            let end = String::from_utf8_lossy(&log[log.len().saturating_sub(3000)..]);
            eprintln!("--- the end of the peer's log ---\n{end}");
        }
    }
}
