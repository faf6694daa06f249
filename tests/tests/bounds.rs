//! Whatever could stall or grow meets its limit, and the rest goes on.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use edge_tests::command::Process;
use edge_tests::device::{FRAME_SIZE, T0, await_ack, connect, frame, frame_with, send, series};
use edge_tests::http_server::{HttpServer, Reply};
use edge_tests::{Agent, Broker, TIMEOUT, address, free_port, json, until, untimed};
use rustix::process::Signal;

const MIB: usize = 1 << 20;

fn start_with_descriptors(agent: &mut Agent, limit: usize) {
    agent.write_config();
    let (run, mut shell) = (agent.command(&["run"]), Command::new("sh"));
    shell
        .args(["-c", &format!("ulimit -n {limit} && exec \"$@\""), "sh"])
        .arg(run.get_program())
        .args(run.get_args());
    agent.spawn(shell);
    agent.await_ready();
}

fn peak_memory(agent: &Agent) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", agent.pid())).unwrap();
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .expect("the peak of resident memory");
    line.trim()
        .trim_end_matches(" kB")
        .parse::<usize>()
        .unwrap()
        << 10
}

#[test]
fn a_costly_rule_is_switched_off_alone_drops_nothing_and_is_back_once_changed() {
    let mut agent = Agent::with_file_upstream();
    let all_pairs = "fields.values.all(a, fields.values.all(b, a + b > 0.0))";
    agent.config["rules"]["pairs"] = json!({"when": all_pairs, "action": "drop"});
    agent.config["rules"]["cheap"] = json!({"when": "device == '30'", "action": "drop"});
    agent.start();
    let keys = series(30, 0..1);
    send(
        agent.port,
        &keys
            .iter()
            .flat_map(|&key| frame_with(key, &[1.0; 1000]))
            .collect::<Vec<_>>(),
    );
    agent.await_problem(&["rule pairs", "switched off"]);
    agent.expect(&keys[..29]);
    agent.config["rules"]["pairs"]["when"] = "fields.values.all(a, a > 0.0)".into();
    agent.reload().ok();
    send(agent.port, &frame_with((31, T0), &[1.0; 1000]));
    agent.await_metric("edge_rule_matches_total", &[("rule", "pairs")], 1);
    agent.await_no_problem();
}

#[test]
fn a_log_pipe_that_is_full_from_the_start_holds_up_neither_intake_nor_a_reload_nor_the_stop() {
    let (mut agent, (_unread, mut log)) = (Agent::with_file_upstream(), std::io::pipe().unwrap());
    rustix::io::ioctl_fionbio(&log, true).unwrap();
    assert!(
        (0..100_000).any(|_| log.write(&[b'\n'; 512]).is_err()),
        "the pipe never fills"
    );
    rustix::io::ioctl_fionbio(&log, false).unwrap();
    agent.write_config();
    let mut process = Process::spawn(agent.command(&["run"]).stdout(Stdio::null()).stderr(log));
    until("an answer", || agent.cli(&["status"]).code == 0);
    send(agent.port, &[b"noise".to_vec(), frame((1, T0))].concat());
    agent.source()["max_connections"] = 5.into();
    agent.reload().ok();
    send(agent.port, &frame((2, T0)));
    agent.expect(&[(1, T0), (2, T0)]);
    process.signal(Signal::TERM);
    assert_eq!(process.wait(TIMEOUT), 0);
}

#[test]
fn the_seventeenth_tap_is_turned_away_while_other_commands_work_and_a_place_is_freed_again() {
    let mut agent = Agent::with_file_upstream();
    agent.start();
    let tap = |name: &str| {
        let output = File::create(agent.path(name)).unwrap();
        Process::spawn(agent.command(&["tap"]).stdout(output).stderr(Stdio::null()))
    };
    let mut time = T0;
    let mut prints = |name: &str| {
        time += 1;
        send(agent.port, &frame((1, time)));
        agent.path(name).metadata().unwrap().len() > 0
    };
    let mut taps: Vec<_> = (0..16)
        .map(|number| tap(&format!("tap-{number}")))
        .collect();
    (0..16).for_each(|number| until("a tap to print", || prints(&format!("tap-{number}"))));
    agent.cli(&["tap"]).exits(1).says("16 taps");
    for command in [
        &["status"][..],
        &["devices"],
        &["reload"],
        &["dead-letters", "replay"],
    ] {
        agent.cli(command).ok();
    }
    taps.pop();
    let mut late = tap("late");
    until("a new tap to print", || {
        if !late.is_running() {
            late = tap("late");
        }
        prints("late")
    });
}

#[test]
fn silent_connections_on_two_sources_make_room_before_a_device_that_talks() {
    let (mut agent, others) = (Agent::with_file_upstream(), [free_port(), free_port()]);
    agent.config["sources"]["east"] = Agent::tcp_source(others[0]);
    agent.config["sources"]["west"] = Agent::tcp_source(others[1]);
    start_with_descriptors(&mut agent, 160);
    let (mut talker, keys, mut silent) = (
        connect(agent.port),
        series(1, 0..30),
        Vec::<TcpStream>::new(),
    );
    for (round, &key) in keys.iter().enumerate() {
        silent.extend((0..8).map(|number| connect(others[number % 2])));
        talker.write_all(&frame(key)).unwrap();
        await_ack(&mut talker, (round + 1) * FRAME_SIZE);
    }
    send(agent.port, &frame((2, T0)));
    agent.expect(&[keys, vec![(2, T0)]].concat());
    assert_eq!(
        silent[0].read(&mut [0]).unwrap(),
        0,
        "the longest silent connection is closed"
    );
    assert!(agent.count("edge_partitions_active", &[]) <= 160 - 64);
}

#[test]
fn far_more_files_than_descriptors_are_all_read_and_followed_beside_a_listener() {
    let mut agent = Agent::with_file_upstream();
    agent.config["spool"] = json!({"commit_interval": "20ms"});
    agent.config["sources"]["logs"] = json!({"type": "file", "path": "in/*", "format": "native"});
    let mut keys = series(200, 0..1);
    keys.iter()
        .for_each(|&key| drop(agent.write(&format!("in/{}", key.0), frame(key))));
    start_with_descriptors(&mut agent, 128);
    agent.expect(&keys);
    for device in [1, 100, 200] {
        let mut file = File::options()
            .append(true)
            .open(agent.path(&format!("in/{device}")))
            .unwrap();
        file.write_all(&frame((device, T0 - 1))).unwrap();
        keys.push((device, T0 - 1));
    }
    keys.push((900, T0));
    send(agent.port, &frame((900, T0)));
    agent.expect(&keys);
    assert!(agent.count("edge_partitions_active", &[("source", "logs")]) <= 128 / 4);
    agent.await_no_problem();
}

#[test]
fn a_device_that_never_reads_its_replies_is_still_heard_and_costs_little_memory() {
    let mut agent = Agent::with_file_upstream();
    let reply = format!("reply = ['{}']\n", "5A".repeat(1000));
    agent.write("chatty.toml", untimed::format(true) + &reply);
    *agent.source() =
        json!({"type": "tcp", "listen": address(agent.port), "format": "chatty.toml"});
    agent.config["rules"]["discard"] = json!({"when": "device == '1'", "action": "drop"});
    agent.start();
    // These ask for 100 MB of replies.
    let mut deaf = connect(agent.port);
    deaf.set_write_timeout(Some(TIMEOUT)).unwrap();
    deaf.write_all(&untimed::frames([1]).repeat(100_000))
        .unwrap();
    agent.await_metric("edge_readings_accepted_total", &[], 100_000);
    let (mut other, mut answer) = (connect(agent.port), [0; 1000]);
    other
        .write_all(&untimed::frames([2]))
        .and_then(|()| other.read_exact(&mut answer))
        .unwrap();
    assert_eq!(answer, [0x5A; 1000]);
    assert!(
        peak_memory(&agent) < 64 * MIB,
        "a peak of {} MiB",
        peak_memory(&agent) / MIB
    );
}

#[test]
fn long_topics_that_differ_only_at_their_ends_give_short_ids_that_differ() {
    let (broker, mut agent) = (Broker::new(), Agent::with_file_upstream());
    agent.write(
        "nameless.toml",
        untimed::format(true).replace("device = { at = 5, type = 'u64' }", ""),
    );
    let url = format!("mqtt://{}", address(broker.port));
    *agent.source() =
        json!({"type": "mqtt", "url": url, "topics": "in/#", "format": "nameless.toml"});
    agent.start();
    agent.await_metric("edge_partitions_active", &[], 1);
    for end in ["a", "b", "a"] {
        broker.publish(
            &format!("in/{}{end}", "ü".repeat(3000)),
            &untimed::frames([0]),
        );
    }
    let received = agent.expect_count(3);
    let ids = received.column("device");
    assert!(ids[0] == ids[2] && ids[0] != ids[1]);
    assert!(
        ids.iter()
            .all(|id| id.len() <= "plant/".len() + 1024 && id.contains('~')),
        "{ids:?}"
    );
}

#[test]
fn a_table_with_many_rows_and_many_empty_columns_takes_memory_only_for_what_it_holds() {
    let mut agent = Agent::with_file_upstream();
    // Written out as tags, the rows would take 500 MB.
    let header: String = (0..200)
        .map(|column| format!(",a_rather_long_heading_for_the_column_{column:04}"))
        .collect();
    let rows: String = (0..50_000)
        .map(|device| format!("{device},site {device}\n"))
        .collect();
    agent.write("wide.csv", format!("device,site{header}\n{rows}"));
    agent.config["lookups"]["wide"] = json!({"type": "csv", "path": "wide.csv"});
    agent.start();
    agent.reload().ok();
    send(agent.port, &frame((49_999, T0)));
    assert_eq!(
        agent.expect_count(1).readings[0]["tags"]["site"],
        "site 49999"
    );
    assert!(
        peak_memory(&agent) < 64 * MIB,
        "a peak of {} MiB",
        peak_memory(&agent) / MIB
    );
}

#[test]
fn a_replay_that_can_retire_only_the_last_of_many_letters_needs_little_memory() {
    let mut agent = Agent::with_file_upstream();
    agent.config["dead_letters"] = json!({"max_size": "128MiB"});
    agent.write("meters.toml", untimed::format(false));
    agent.source()["format"] = "meters.toml".into();
    agent.source()["unmatched"] = "keep".into();
    agent.start();
    let mebibyte = frame_with((1, i64::MAX), &[0.0; 1000]).repeat(260);
    (0..48).for_each(|_| send(agent.port, &mebibyte));
    send(agent.port, &untimed::frames([7]));
    agent.stop();
    agent.write("meters.toml", untimed::format(true));
    agent.start();
    let before = peak_memory(&agent);
    agent
        .cli(&["dead-letters", "replay"])
        .ok()
        .says(&format!("{} remain", 48 * 260));
    assert_eq!(agent.expect_count(1).column("device"), ["7"]);
    assert!(
        peak_memory(&agent) < before + 24 * MIB,
        "from {before} bytes to {}",
        peak_memory(&agent)
    );
}

#[test]
fn refused_alerts_give_way_to_readings_in_a_small_spool_and_are_counted() {
    let server =
        HttpServer::start(|request| Reply::status(if request.is_alert() { 422 } else { 200 }));
    let mut agent = Agent::with_upstream(Agent::http_upstream(server.port));
    agent.config["spool"] = json!({"max_size": "1MiB"});
    agent.config["rules"]["first"] = json!({"when": "device == '1'", "action": "alert"});
    agent.start();
    // Three times the spool's size.
    let keys = series(100, 0..30);
    let bulky = |&key| frame_with(key, &[0.0; 250]);
    send(agent.port, &keys.iter().flat_map(bulky).collect::<Vec<_>>());
    agent.await_metric("edge_backlog_readings", &[], 0);
    server.expect(&keys);
    server.follow(|_| Reply::status(200));
    agent.await_metric("edge_backlog_alerts", &[], 0);
    let dropped = agent.count("edge_alerts_dropped_total", &[]);
    assert!(
        dropped > 0 && dropped + server.alerts().len() == 30,
        "{dropped} alerts were given up"
    );
}
