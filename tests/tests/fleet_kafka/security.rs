//! TLS and SASL.

use edge_tests::device;
use edge_tests::json;
use edge_tests::kafka::{PASSWORD, USER};

use super::{agent, expect, expect_refusal, feed, shared};

#[test]
fn tls_delivers_only_to_a_broker_that_the_ca_vouches_for() {
    let kafka = shared();
    kafka.create("tls", 2, &[]);
    let keys = device::series(10, 0..5);
    let [mut system, mut stranger] = [json!({}), json!({"ca_file": kafka.path("stranger.crt")})]
        .map(|tls| agent(kafka.ports[0].tls, "tls", json!({"tls": tls})));
    for agent in [&mut system, &mut stranger] {
        feed(agent, &keys);
        expect_refusal(agent, "certificate", keys.len());
    }
    stranger.upstream()["tls"]["ca_file"] = json!(kafka.path("ca.crt"));
    stranger.reload().ok();
    expect(&kafka, &stranger, "tls", &keys);
}

#[test]
fn a_broker_that_demands_a_client_certificate_gets_it() {
    let kafka = shared();
    kafka.create("mutual", 2, &[]);
    let [ca, cert, key] = ["ca.crt", "trusted.crt", "trusted.key"].map(|name| kafka.path(name));
    let tls = json!({"ca_file": ca, "cert_file": cert, "key_file": key});
    let (mut agent, keys) = (
        agent(kafka.ports[0].mutual_tls, "mutual", json!({"tls": tls})),
        device::series(10, 0..5),
    );
    feed(&mut agent, &keys);
    expect(&kafka, &agent, "mutual", &keys);
}

#[test]
fn each_sasl_mechanism_is_refused_with_a_wrong_password_and_delivers_with_the_right_one() {
    let kafka = shared();
    for sasl in ["plain", "scram-sha-256", "scram-sha-512"] {
        kafka.create(sasl, 2, &[]);
        let tls = json!({"ca_file": kafka.path("ca.crt")});
        let settings =
            json!({"tls": tls, "sasl": sasl, "username": USER, "password_file": "password"});
        let (mut agent, keys) = (
            agent(kafka.ports[0].sasl, sasl, settings),
            device::series(10, 0..5),
        );
        agent.write("password", "mistyped-secret\n");
        feed(&mut agent, &keys);
        expect_refusal(&agent, "authentication", keys.len());
        agent.write("password", format!("{PASSWORD}\n"));
        agent.reload().ok();
        expect(&kafka, &agent, sasl, &keys);
        let shown = agent.log() + &agent.status().to_string();
        assert!(
            !shown.contains(PASSWORD) && !shown.contains("mistyped-secret"),
            "{shown}"
        );
    }
}
