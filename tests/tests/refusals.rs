//! `on_refusal`: readings that a server will never take are set aside, and no others.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use edge_tests::device::{T0, frames, send};
use edge_tests::http_server::{HttpServer, Reply, Request};
use edge_tests::outcomes::{await_delivery, expect_set_aside, set_aside};
use edge_tests::{Agent, Value, until};

fn posting_to(server: &HttpServer) -> Agent {
    let mut agent = Agent::with_upstream(Agent::http_upstream(server.port));
    agent.upstream()["encoding"] = "flat".into();
    agent
}

/// One reading of each device.
fn report(agent: &Agent, devices: impl IntoIterator<Item = u64>) {
    send(
        agent.port,
        &frames(&Vec::from_iter(
            devices.into_iter().map(|device| (device, T0)),
        )),
    );
}

fn devices_in(post: &Request) -> Vec<u64> {
    let body: Value = serde_json::from_slice(&post.body).unwrap();
    let readings = body.get("readings").unwrap_or(&body).as_array().unwrap();
    readings
        .iter()
        .map(|reading| reading["device"].as_str().unwrap().parse().unwrap())
        .collect()
}

fn refuse_if_bad(post: &Request, status: u16, is_bad: impl Fn(u64) -> bool) -> Reply {
    match devices_in(post).into_iter().any(is_bad) {
        true => Reply::refusal(status, "out of range"),
        false => Reply::status(204),
    }
}

fn taken(server: &HttpServer) -> BTreeSet<u64> {
    server.accepted().iter().flat_map(devices_in).collect()
}

/// Of the devices below `count`, the bad ones are dead letters and the server has all others.
#[track_caller]
fn expect_parted(agent: &Agent, server: &HttpServer, count: u64, is_bad: impl Fn(u64) -> bool) {
    let (bad, good): (BTreeSet<_>, _) = (0..count).partition(|&device| is_bad(device));
    let bad = Vec::from_iter(bad.iter().map(u64::to_string));
    expect_set_aside(agent, &Vec::from_iter(bad.iter().map(String::as_str)));
    assert_eq!(taken(server), good);
}

#[test]
fn one_bad_reading_among_many_is_found_by_halving() {
    for status in [400, 422] {
        let is_bad = |device| device == 137;
        let server = HttpServer::start(move |post| refuse_if_bad(post, status, is_bad));
        let mut agent = posting_to(&server);
        agent.start();
        report(&agent, 0..300);
        expect_parted(&agent, &server, 300, is_bad);
        assert!(
            server.requests().len() < 60,
            "{} requests",
            server.requests().len()
        );
        agent.await_log("out of range");
    }
}

#[test]
fn a_run_of_fifty_bad_readings_does_not_block_those_behind_it() {
    let is_bad = |device| (20..70).contains(&device);
    let server = HttpServer::start(move |post| refuse_if_bad(post, 400, is_bad));
    let mut agent = posting_to(&server);
    agent.start();
    report(&agent, 0..100);
    expect_parted(&agent, &server, 100, is_bad);
}

#[test]
fn a_bad_reading_is_kept_until_the_server_has_taken_a_later_one() {
    let is_bad = |device| device == 1;
    let server = HttpServer::start(move |post| refuse_if_bad(post, 400, is_bad));
    let mut agent = posting_to(&server);
    agent.start();
    report(&agent, [0]);
    await_delivery(&agent);
    report(&agent, [1]);
    server.await_requests(6);
    assert_eq!(
        (
            agent.count("edge_backlog_readings", &[]),
            agent.dead_letters()
        ),
        (1, vec![])
    );
    report(&agent, [2]);
    expect_parted(&agent, &server, 3, is_bad);
}

#[test]
fn a_server_that_refuses_everything_costs_no_reading() {
    for (status, requests) in [(400, 28), (401, 3), (404, 3)] {
        let server = HttpServer::start(move |_| Reply::refusal(status, "no such database"));
        let mut agent = posting_to(&server);
        agent.start();
        report(&agent, 0..20);
        server.await_requests(requests);
        agent.await_problem(&["cloud", "no such database"]);
        assert_eq!(agent.count("edge_backlog_readings", &[]), 20);
        server.follow(|_| Reply::status(204));
        expect_parted(&agent, &server, 20, |_| false);
    }
}

#[test]
fn a_refusal_that_passes_at_any_point_of_the_search_costs_no_reading() {
    let left = Arc::new(AtomicUsize::new(0));
    let refusals = left.clone();
    let server = HttpServer::start(move |_| {
        let is_refused = refusals.load(SeqCst) > 0;
        refusals.fetch_sub(is_refused.into(), SeqCst);
        Reply::status(if is_refused { 400 } else { 204 })
    });
    let mut agent = posting_to(&server);
    agent.start();
    for round in 0..8 {
        left.store(round as usize + 1, SeqCst);
        report(&agent, 16 * round..16 * (round + 1));
        expect_parted(&agent, &server, 16 * (round + 1), |_| false);
        assert_eq!(left.load(SeqCst), 0);
    }
}

#[test]
fn kills_in_the_middle_of_the_search_lose_nothing() {
    let is_bad = |device| [10, 11, 40].contains(&device);
    let server = HttpServer::accepting();
    let mut agent = posting_to(&server);
    // Each run ends on a request that is left unanswered: while halving, past the first suspects, and at the last one.
    let ends: [fn(&[u64]) -> bool; 3] = [
        |batch| batch.len() < 8 && batch.contains(&10),
        |batch| batch[0] == 12,
        |batch| batch[0] == 41,
    ];
    for (run, is_end) in ends.into_iter().enumerate() {
        let earlier = server.requests().len();
        server.follow(move |post| {
            if is_end(&devices_in(post)) {
                Reply::never()
            } else {
                refuse_if_bad(post, 400, is_bad)
            }
        });
        agent.start();
        if run == 0 {
            report(&agent, 0..64);
        }
        until("the search to get there", || {
            server.requests()[earlier..]
                .iter()
                .any(|post| is_end(&devices_in(post)))
        });
        agent.kill();
    }
    server.follow(move |post| refuse_if_bad(post, 400, is_bad));
    agent.start();
    await_delivery(&agent);
    agent.stop();
    assert_eq!(
        taken(&server),
        (0..64).filter(|&device| !is_bad(device)).collect()
    );
    // A crash may keep a letter twice.
    assert_eq!(
        BTreeSet::from_iter(set_aside(&agent)),
        BTreeSet::from(["10", "11", "40"].map(String::from))
    );
}

#[test]
fn bad_readings_are_found_with_several_batches_in_flight() {
    let is_bad = |device| [300, 301, 420, 590].contains(&device);
    let (busy, most_busy) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let most = most_busy.clone();
    let server = HttpServer::start(move |post| {
        most.fetch_max(busy.fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::sleep(Duration::from_millis(fastrand::u64(5..15)));
        busy.fetch_sub(1, SeqCst);
        refuse_if_bad(post, 400, is_bad)
    });
    let mut agent = posting_to(&server);
    agent.upstream()["max_in_flight"] = 8.into();
    agent.upstream()["max_message_size"] = "4KiB".into();
    agent.start();
    report(&agent, 0..700);
    expect_parted(&agent, &server, 700, is_bad);
    assert!(most_busy.load(SeqCst) > 1, "the batches never overlapped");
}

#[test]
fn json_is_retried_whole_unless_the_config_says_to_set_aside() {
    let is_bad = |device| device == 0;
    let server = HttpServer::start(move |post| refuse_if_bad(post, 400, is_bad));
    let mut agent = Agent::with_upstream(Agent::http_upstream(server.port));
    agent.start();
    report(&agent, 0..10);
    assert!(
        server
            .await_requests(6)
            .iter()
            .all(|post| devices_in(post).contains(&0))
    );
    assert_eq!(agent.count("edge_backlog_readings", &[]), 10);
    agent.upstream()["on_refusal"] = "set_aside".into();
    agent.reload().ok();
    expect_parted(&agent, &server, 10, is_bad);
}
