//! A real PostgreSQL with the database `plant`, which the user `edge` owns. Over TCP it demands SCRAM.

use std::fs::{self, File};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, geteuid, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::agent::Agent;
use crate::certificate::self_signed;
use crate::command::{Outcome, Process, run, workspace};
use crate::ports::{address, free_port};
use crate::wait::{TIMEOUT, holds_within, until};

/// Of every user.
pub const PASSWORD: &str = "pa55 wörd";
/// The server refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    pub port: u16,
    /// Its certificate, if it demands TLS.
    pub ca_file: Option<PathBuf>,
    process: Option<Process>,
    folder: TempDir,
}

impl Postgres {
    pub fn plain() -> Postgres {
        Postgres::create(false)
    }

    pub fn demanding_tls() -> Postgres {
        Postgres::create(true)
    }

    fn create(tls: bool) -> Postgres {
        let mut server = Postgres {
            port: free_port(),
            ca_file: None,
            process: None,
            folder: TempDir::new().unwrap(),
        };
        let folder = server.folder.path().to_owned();
        hand_over(&folder);
        let options = "-D data -U admin -A trust -E UTF8 --no-locale --no-sync";
        run(server.program("initdb").args(options.split(' ')), b"").ok();
        let mut settings = format!(
            "listen_addresses = '127.0.0.1'\nport = {}\nunix_socket_directories = '{}'\ntimezone = UTC\n\
             shared_buffers = 16MB\ndynamic_shared_memory_type = mmap\npassword_encryption = 'scram-sha-256'\n",
            server.port,
            folder.display()
        );
        if tls {
            let [certificate, key] = self_signed(&folder.join("data"), "server");
            hand_over(&certificate);
            hand_over(&key);
            settings += "ssl = on\nssl_cert_file = 'server.pem'\n";
            server.ca_file = Some(certificate);
        }
        let kind = if tls { "hostssl" } else { "host" };
        let access = format!("local all all trust\n{kind} all all 127.0.0.1/32 scram-sha-256\n");
        fs::write(folder.join("data/postgresql.conf"), settings).unwrap();
        fs::write(folder.join("data/pg_hba.conf"), access).unwrap();
        server.start();
        let setup =
            format!("CREATE USER edge PASSWORD '{PASSWORD}'; CREATE DATABASE plant OWNER edge;");
        server.psql("postgres", &setup).ok();
        server
    }

    /// Debian keeps the server's programs off the path.
    fn program(&self, name: &str) -> Command {
        let roots = [PathBuf::from("/"), workspace().join("target/tools")];
        let versions = roots
            .iter()
            .flat_map(|root| root.join("usr/lib/postgresql").read_dir())
            .flatten()
            .flatten();
        let path = versions
            .map(|version| version.path().join("bin"))
            .filter(|bin| bin.join("initdb").is_file())
            .max();
        let mut command = Command::new(
            path.expect("PostgreSQL is missing: tests/run backends installs it")
                .join(name),
        );
        command.current_dir(self.folder.path());
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub fn start(&mut self) {
        let path = self.folder.path().join("log");
        let log = File::create(&path).unwrap();
        let mut process = Process::spawn(self.program("postgres").args(["-D", "data"]).stderr(log));
        until("PostgreSQL to answer", || {
            assert!(
                process.is_running(),
                "PostgreSQL exited:\n{}",
                fs::read_to_string(&path).unwrap()
            );
            self.psql("postgres", "SELECT 1").code == 0
        });
        self.process = Some(process);
    }

    /// SIGKILL, also for its children, which would else finish what they are doing.
    pub fn kill(&mut self) {
        let process = self.process.take().expect("a running server");
        process.signal(Signal::STOP);
        let parent = format!("PPid:\t{}\n", process.0.id());
        let status =
            |pid: i32| fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        let children: Vec<i32> = (fs::read_dir("/proc").unwrap().flatten())
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .filter(|&pid| status(pid).contains(&parent))
            .collect();
        for &child in &children {
            kill_process(Pid::from_raw(child).unwrap(), Signal::KILL).unwrap();
        }
        // Their stopped parent cannot reap them. A new server refuses to start while one of them lives.
        until("the server's children to die", || {
            children
                .iter()
                .all(|&pid| status(pid).contains("State:\tZ"))
        });
    }

    fn psql(&self, database: &str, script: &str) -> Outcome {
        let options = format!(
            "-XqAt -v ON_ERROR_STOP=1 -U admin -p {} -d {database} -h",
            self.port
        );
        let mut command = self.program("psql");
        command
            .args(options.split(' '))
            .arg(self.folder.path())
            .env("PGCLIENTENCODING", "UTF8");
        run(&mut command, script.as_bytes())
    }

    /// Runs as the superuser in `plant`, and gives what is printed.
    #[track_caller]
    pub fn sql(&self, script: &str) -> String {
        self.psql("plant", script).ok().stdout.trim().into()
    }

    /// Each row of a query as an object.
    #[track_caller]
    pub fn rows(&self, query: &str) -> Vec<Value> {
        self.psql("plant", &format!("SELECT to_jsonb(r) FROM ({query}) r"))
            .ok()
            .json_lines()
    }

    /// Not yet started. Its upstream `cloud` logs in as `user` at `port`, which may be that of a proxy.
    pub fn agent(user: &str, port: u16) -> Agent {
        let agent = Agent::with_upstream(json!({
            "type": "postgres", "url": format!("postgres://{user}@{}/plant", address(port)), "password_file": "password",
            "max_delay": "20ms", "retry": {"min": "20ms", "max": "200ms"},
        }));
        agent.write("password", PASSWORD);
        agent
    }
}

fn hand_over(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

impl Drop for Postgres {
    /// SIGQUIT ends the children too, and frees the shared memory.
    fn drop(&mut self) {
        if let Some(mut process) = self.process.take()
            && process.is_running()
        {
            process.signal(Signal::QUIT);
            holds_within(TIMEOUT, || !process.is_running());
        }
    }
}
