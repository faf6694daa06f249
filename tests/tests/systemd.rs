//! The notification protocol and the journal's prefixes, against a socket and a file in place of systemd.

use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;

use edge_tests::device::{Device, frames, series};
use edge_tests::{Agent, TIMEOUT, free_port, json, until};

/// Its upstream is down.
fn supervised() -> (Agent, UnixDatagram) {
    let mut agent = Agent::new(free_port());
    let socket = UnixDatagram::bind(agent.path("notify")).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    agent.env.push((
        "NOTIFY_SOCKET".into(),
        agent.path("notify").display().to_string(),
    ));
    (agent, socket)
}

fn next_line(socket: &UnixDatagram) -> Option<String> {
    let mut buffer = [0; 4096];
    let size = socket.recv(&mut buffer).ok()?;
    Some(
        String::from_utf8_lossy(&buffer[..size])
            .lines()
            .next()?
            .into(),
    )
}

#[test]
fn readiness_reloads_and_the_stop_are_announced_without_an_upstream() {
    let (mut agent, socket) = supervised();
    let next_state = || {
        std::iter::from_fn(|| next_line(&socket))
            .find(|line| !line.starts_with("STATUS="))
            .unwrap()
    };
    agent.start();
    assert_eq!(next_state(), "READY=1");
    until("the outage in the status line", || {
        next_line(&socket).unwrap().contains("cloud")
    });
    for (mode, code) in [("off", 0), ("nonsense", 78)] {
        agent.config["dedup"] = json!({"mode": mode});
        agent.reload().exits(code);
        assert_eq!([next_state(), next_state()], ["RELOADING=1", "READY=1"]);
    }
    agent.stop();
    assert_eq!(next_state(), "STOPPING=1");
}

#[test]
fn the_watchdog_is_fed_through_an_outage_and_a_full_spool() {
    let (mut agent, socket) = supervised();
    agent.config["spool"] = json!({"max_size": "1MiB"});
    agent.write_config();
    // As systemd does, the shell names the process that the watchdog is for.
    let (run, mut shell) = (agent.command(&["run"]), std::process::Command::new("sh"));
    shell
        .args([
            "-c",
            "WATCHDOG_USEC=400000 WATCHDOG_PID=$$ exec \"$@\"",
            "sh",
        ])
        .arg(run.get_program())
        .args(run.get_args());
    agent.spawn(shell);
    let (sender, lines) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        std::iter::from_fn(|| next_line(&socket)).try_for_each(|line| sender.send(line))
    });
    agent.await_ready();
    let device = Device::start(agent.port, frames(&series(100, 0..600)));
    agent.await_metric("edge_intake_blocked", &[], 1);
    lines.try_iter().for_each(drop);
    let mut beats = 0;
    until("five more beats", || {
        beats += lines.try_iter().filter(|line| line == "WATCHDOG=1").count();
        beats >= 5
    });
    agent.config["spool"]["max_size"] = "16MiB".into();
    agent.reload().ok();
    device.finish();
}

#[test]
fn log_lines_carry_their_level_only_when_stderr_is_the_journal() {
    for is_journal in [true, false] {
        let mut agent = Agent::new(free_port());
        let log = agent.write("agent.log", "").metadata().unwrap();
        agent.env.push((
            "JOURNAL_STREAM".into(),
            format!("{}:{}", log.dev(), log.ino() + u64::from(!is_journal)),
        ));
        agent.start();
        agent.await_log(if is_journal {
            "<4>upstream cloud"
        } else {
            "WARN  upstream cloud"
        });
        agent.stop();
        assert_eq!(agent.log().contains("<6>edge-agent"), is_journal);
        assert!(
            agent
                .log()
                .lines()
                .all(|line| line.starts_with('<') == is_journal)
        );
    }
}
