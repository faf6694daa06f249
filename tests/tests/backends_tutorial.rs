//! The tutorial, typed in from start to end against a real VictoriaMetrics.

use std::fs;

use edge_tests::walkthrough::Walkthrough;
use edge_tests::{Value, listening, until};

#[test]
fn every_step_prints_what_the_tutorial_shows_and_the_last_leaves_nothing_running() {
    let mut reader = Walkthrough::of("docs/tutorial.md");
    // `tests/run backends` has done both.
    reader.skip("sudo apt install");
    reader.skip("cargo install");
    // In place of a browser, this asks for what the page plots.
    let question = r#"{"devices":["1"],"limit":500}"#;
    let look = format!("curl -sf 127.0.0.1:9599/api/readings -d '{question}' > plotted.json");
    reader.replace("edge-agent stop", &format!("{look}\nedge-agent stop"));
    let ports = [7171, 8429, 9599].map(|port| reader.move_port(port));

    assert_eq!(reader.run(&["sh", "console"]), 7);

    let plotted = fs::read(reader.path("plotted.json")).unwrap();
    let plotted: Value = serde_json::from_slice(&plotted).unwrap();
    assert_eq!(plotted["readings"].as_array().unwrap().len(), 400);
    until("both servers to stop", || !ports.into_iter().any(listening));
}
