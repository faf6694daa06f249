//! Types in the commands that the manual shows, and compares what they print. `backends_tutorial.rs` does so for the tutorial.

use std::fs;

use edge_tests::command::workspace;
use edge_tests::libmodbus::{Libmodbus, Medium, Table};
use edge_tests::manual::pages;
use edge_tests::walkthrough::Walkthrough;
use edge_tests::{address, free_port};

const ALL: &[&str] = &["sh", "console"];

/// The pages whose sessions need something set up, and that therefore have a test each.
const WITH_OWN_TEST: [&str; 7] = [
    "docs/tutorial.md",
    "docs/guides/binary-sensor.md",
    "docs/guides/modbus-meter.md",
    "docs/guides/own-firmware.md",
    "docs/guides/trackers.md",
    "docs/guides/write-a-config.md",
    "docs/guides/text-instrument.md",
];

#[test]
fn the_readmes_demo_delivers_its_readings() {
    let mut reader = Walkthrough::of("README.md");
    // Cargo has built the binary under test, and `tests/run` is what runs this.
    reader.replace("cargo run --release --", ">demo.out edge-agent");
    reader.replace("tests/run", "test -x \"$checkout\"/tests/run");
    reader.replace("$checkout", workspace().to_str().unwrap());
    reader.run(ALL);
    let printed = fs::read_to_string(reader.path("demo.out")).unwrap();
    assert!(printed.contains("50000 delivered"), "{printed}");
}

#[test]
fn the_modbus_guide_reads_a_meter_and_finds_its_word_order() {
    let registers: [(_, _, &[u16]); 2] = [
        (Table::Input, 0, &[0x8000, 0x4366]),
        (Table::Holding, 40, &[0x0001, 0xE240]),
    ];
    let meter = Libmodbus::start(Medium::Tcp, &registers);
    let mut reader = Walkthrough::of("docs/guides/modbus-meter.md");
    reader.replace("10.0.0.30:502", meter.source()["connect"].as_str().unwrap());
    assert_eq!(reader.run(ALL), 2);
}

#[test]
fn the_tracker_guide_gets_its_answers_and_one_reading() {
    let mut reader = Walkthrough::of("docs/guides/trackers.md");
    reader.replace("0.0.0.0", "127.0.0.1");
    reader.move_port(5027);
    assert_eq!(reader.run(ALL), 2);
    let readings = fs::read_to_string(reader.path("readings.jsonl")).unwrap();
    assert_eq!(readings.lines().count(), 1);
}

#[test]
fn the_text_guide_decodes_its_capture() {
    let mut reader = Walkthrough::of("docs/guides/text-instrument.md");
    reader.skip("socat -u /dev/ttyUSB0");
    assert_eq!(reader.run(ALL), 1);
}

#[test]
fn the_binary_guide_finds_its_checksum() {
    let mut reader = Walkthrough::of("docs/guides/binary-sensor.md");
    reader.skip("sudo ");
    assert_eq!(reader.run(ALL), 2);
}

#[test]
fn the_firmware_guide_builds_and_runs_its_sender() {
    let (mut reader, port) = (Walkthrough::of("docs/guides/own-firmware.md"), free_port());
    for name in ["edge_agent.h", "sender.c"] {
        fs::copy(workspace().join("codec/c").join(name), reader.path(name)).unwrap();
    }
    reader.replace("127.0.0.1:7070", &address(port));
    reader.replace("127.0.0.1 7070", &format!("127.0.0.1 {port}"));
    assert_eq!(reader.run(ALL), 1);
}

#[test]
fn the_config_guide_makes_a_valid_config_and_both_schemas() {
    let mut reader = Walkthrough::of("docs/guides/write-a-config.md");
    reader.skip("sudo ");
    assert_eq!(reader.run(ALL), 1);
    for name in ["config.schema.json", "format.schema.json"] {
        let text = fs::read_to_string(reader.path(name)).unwrap();
        let schema: edge_tests::Value = serde_json::from_str(&text).unwrap();
        assert!(schema["$schema"].is_string(), "{name}");
    }
}

#[test]
fn every_other_session_that_needs_no_service_prints_what_it_shows() {
    let (pages, mut compared) = (pages(), 0);
    for page in &pages {
        let sessions = Vec::from_iter(page.blocks_in(&["console"]));
        if sessions.is_empty() || WITH_OWN_TEST.contains(&page.name.as_str()) {
            continue;
        }
        let mut reader = Walkthrough::of(&page.name);
        // A page may use a file that another shows.
        pages.iter().for_each(|other| reader.save_files_of(other));
        if sessions.iter().any(|block| block.text.contains("$ sudo ")) {
            reader.skip("sudo ");
        }
        compared += reader.run(&["console"]);
    }
    assert!(compared >= 14, "only {compared} outputs were compared");
}
