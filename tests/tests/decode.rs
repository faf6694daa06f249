//! Writing a format: `decode`, `formats`, and replaying what a wrong one rejected.

use edge_tests::checker::key;
use edge_tests::device::{T0, frame, frames, offer, send, series};
use edge_tests::{Agent, Outcome, TIMEOUT, cli, json};

/// The native format under another name, with one piece of its text replaced.
fn native_with(right: &str, wrong: &str) -> String {
    let text = cli(&["formats", "native"], b"").ok().stdout;
    assert!(text.contains(right));
    text.replace(right, wrong)
}

fn decode_with(format: &str, input: &[u8]) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("mine.toml");
    std::fs::write(&path, format).unwrap();
    cli(&["decode", "--format", path.to_str().unwrap()], input)
}

#[test]
fn decode_prints_every_reading_without_dedup_seq_or_source() {
    let reading = json!({
        "device": "7", "message": "reading", "time": "2026-03-01T08:00:00Z", "fields": {"values": [21.5, 40.25, 1013.0]},
    });
    let lines = cli(&["decode", "--format", "native"], &frame((7, T0)).repeat(2))
        .ok()
        .json_lines();
    assert_eq!(lines, [reading.clone(), reading]);
}

#[test]
fn hex_input_ignores_case_white_space_and_colons() {
    let data = frame((0xAB, T0));
    let pairs: Vec<_> = data.iter().map(|byte| format!("{byte:02X}")).collect();
    let text = format!(
        "{}\r\n\t{} {}\n",
        pairs.join(":"),
        pairs.join(" "),
        hex::encode(&data)
    );
    let lines = cli(&["decode", "--format", "native", "--hex"], text.as_bytes())
        .ok()
        .json_lines();
    assert_eq!(lines.iter().map(key).collect::<Vec<_>>(), [(0xAB, T0); 3]);
    cli(&["decode", "--format", "native", "--hex"], b"ED 6G")
        .exits(1)
        .says("hex");
}

#[test]
fn decode_says_where_and_why_and_fails_only_if_no_frame_was_well_formed() {
    let mut damaged = frame((2, T0));
    damaged[25] ^= 1;
    let input = [
        b"junk",
        &frame((1, T0))[..],
        &damaged,
        &frame((3, T0)),
        b"\xED\x6E\xFF\xFF",
        &frame((4, T0)),
    ]
    .concat();
    let outcome = cli(&["decode", "--format", "native"], &input).ok();
    assert_eq!(outcome.json_lines().len(), 3);
    for (line, (place, why)) in
        outcome
            .stderr
            .lines()
            .zip([(0, "sync"), (41, "checksum"), (115, "length")])
    {
        assert!(
            line.starts_with(&format!("byte {place}:")) && line.contains(why),
            "{line}"
        );
    }
    outcome.says("3 rejections");
    cli(&["decode", "--format", "native"], &damaged)
        .exits(1)
        .says("checksum");
    cli(&["decode", "--format", "native"], b"").exits(1);
}

#[test]
fn device_names_frames_that_carry_no_id() {
    let mut input = [&[0x42, 0x4D, 0, 28][..], &[0; 28]].concat();
    (input[13], input[31]) = (12, 0x42 + 0x4D + 28 + 12);
    let reading = cli(
        &["decode", "--format", "plantower", "--device", "roof"],
        &input,
    )
    .ok()
    .json();
    assert_eq!(
        (&reading["device"], &reading["fields"]["pm2_5_ug_m3"]),
        (&json!("roof"), &json!(12))
    );
}

#[test]
fn explain_shows_the_fields_and_both_checksums() {
    let (intact, explain) = (
        frame((1, T0)),
        ["decode", "--format", "native", "--explain"],
    );
    cli(&explain, &intact)
        .ok()
        .says("sync")
        .says("device")
        .says("values")
        .says("41 ac 00 00");
    let mut damaged = intact.clone();
    damaged[33..].copy_from_slice(&[0xDE, 0xAD, 0xBE, 0xEF]);
    let text = cli(&explain, &damaged).exits(1).stdout.to_lowercase();
    assert!(
        text.contains("deadbeef") && text.contains(&hex::encode(&intact[33..])),
        "{text}"
    );
}

#[test]
fn when_every_checksum_fails_decode_names_the_algorithm_or_byte_order_that_would_pass() {
    let input = frames(&series(5, 0..1));
    decode_with(&native_with("CRC-32/ISO-HDLC", "CRC-32/BZIP2"), &input)
        .exits(1)
        .says("CRC-32/ISO-HDLC");
    let swapped = native_with(
        "\"CRC-32/ISO-HDLC\"",
        "\"CRC-32/ISO-HDLC\", byte_order = \"little\"",
    );
    decode_with(&swapped, &input)
        .exits(1)
        .says("would pass")
        .says("big");
}

#[test]
fn a_format_may_have_a_byte_order_mark_and_crlf_and_a_mistake_is_located() {
    let windows = format!("\u{feff}{}", native_with("\n", "\r\n"));
    assert_eq!(
        key(&decode_with(&windows, &frame((1, T0))).ok().json()),
        (1, T0)
    );
    let line = 1 + windows
        .lines()
        .position(|line| line.contains("u16"))
        .unwrap();
    let outcome = decode_with(&windows.replace("u16", "u17"), b"").exits(78);
    outcome
        .says(&format!("mine.toml:{line}"))
        .says("frame.length.type")
        .says("\"u17\"");
}

#[test]
fn formats_lists_the_built_in_ones_and_each_prints_as_a_valid_file() {
    for name in ["native", "ubx", "plantower", "gt06"] {
        cli(&["formats"], b"").ok().says(name);
        decode_with(&cli(&["formats", name], b"").ok().stdout, b"")
            .exits(1)
            .says("no frame");
    }
    assert_ne!(cli(&["formats", "nativ"], b"").says("native").code, 0);
}

fn mending_recovers_everything(right: &str, wrong: &str) {
    let mut agent = Agent::with_file_upstream();
    agent.write("mine.toml", native_with(right, wrong));
    agent.source()["format"] = "mine.toml".into();
    agent.start();
    let keys = series(30, 0..100);
    offer(agent.port, &frames(&keys), TIMEOUT);
    agent.await_metric("edge_partitions_active", &[], 0);
    agent.cli(&["dead-letters", "replay"]).ok();
    agent
        .cli(&["dead-letters", "list"])
        .ok()
        .says("plant")
        .says("ed6e");
    assert_eq!(agent.count("edge_readings_accepted_total", &[]), 0);
    agent.write("mine.toml", native_with(right, right));
    agent.reload().ok();
    agent
        .cli(&["dead-letters", "replay"])
        .ok()
        .says("3000 readings");
    agent.kill();
    agent.start();
    agent.expect(&keys);
    assert_eq!(agent.dead_letters().len(), 0);
}

#[test]
fn a_wrong_sync_loses_nothing_once_mended() {
    mending_recovers_everything("ED 6E", "ED 6F");
}

#[test]
fn a_wrong_length_loses_nothing_once_mended() {
    mending_recovers_everything("add = 4", "add = 8");
}

#[test]
fn a_wrong_checksum_loses_nothing_once_mended() {
    mending_recovers_everything("CRC-32/ISO-HDLC", "CRC-32/BZIP2");
}

#[test]
fn a_wrong_time_unit_loses_nothing_once_mended() {
    mending_recovers_everything("unit = \"ms\"", "unit = \"s\"");
}

#[test]
fn letters_that_are_still_no_frames_stay_and_are_listed_while_stopped() {
    let mut agent = Agent::with_file_upstream();
    agent.start();
    send(agent.port, &[b"junk", &frame((1, T0))[..]].concat());
    agent.cli(&["dead-letters", "replay"]).ok();
    agent.kill();
    let letters = agent.dead_letters();
    assert_eq!(letters.len(), 1);
    assert_eq!(
        ["source", "reason", "hex"].map(|name| &letters[0][name]),
        ["plant", "sync", "6a756e6b"]
    );
    letters[0]["time"]
        .as_str()
        .unwrap()
        .parse::<jiff::Timestamp>()
        .unwrap();
}
