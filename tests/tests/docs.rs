//! The manual against the real binary: its configs, command lines, links and metric names.
//! `docs_commands.rs` runs its commands.

use std::collections::{BTreeSet, HashMap};
use std::fs::read_to_string;
use std::path::Path;
use std::process::Command;

use edge_tests::command::{run, tool, workspace};
use edge_tests::http_client::get;
use edge_tests::manual::{Page, pages};
use edge_tests::{Agent, cli, device, json};

#[track_caller]
fn assert_none_wrong(checked: usize, problems: &[String]) {
    assert!(checked > 0, "found nothing to check");
    assert!(
        problems.is_empty(),
        "{} of {checked} are wrong:\n{}",
        problems.len(),
        problems.join("\n")
    );
}

/// Each `key = "text"` of a config.
fn texts(config: &str) -> Vec<(&str, &str)> {
    let parts: Vec<_> = config.split('"').collect();
    let pairs = parts
        .windows(2)
        .filter_map(|pair| Some((pair[0].trim_end().strip_suffix('=')?, pair[1])));
    pairs
        .filter_map(|(before, text)| {
            Some((
                before.trim_end().rsplit([' ', '\n', '.', '{']).next()?,
                text,
            ))
        })
        .collect()
}

/// The format of this name that the page shows or the project ships, or else any.
fn format_text(page: &Page, file: &str) -> String {
    let name = Path::new(file).file_name().unwrap().to_str().unwrap();
    let shown = page
        .blocks_in(&["toml"])
        .find(|block| block.text.starts_with(&format!("# {name}\n")));
    let shipped = |name| read_to_string(workspace().join("configs/formats").join(name));
    shown.map_or_else(
        || shipped(name).or_else(|_| shipped("native.toml")).unwrap(),
        |block| block.text.clone(),
    )
}

/// Writes the example as the agent's config, with stand-ins for what it leaves out and for the files it names.
fn complete(agent: &Agent, page: &Page, example: &str, [certificate, private_key]: &[String; 2]) {
    let mut config = example.to_owned();
    let columns = texts(example)
        .into_iter()
        .filter(|(key, _)| *key == "key")
        .map(|(_, column)| column);
    let header = Vec::from_iter(columns.chain(["device"]).collect::<BTreeSet<_>>()).join(",");
    for (key, file) in texts(example) {
        let content = match key {
            "ca_file" | "cert_file" => certificate.clone(),
            "key_file" => private_key.clone(),
            "password_file" | "file" => "secret\n".into(),
            "format" if file.ends_with(".toml") => format_text(page, file),
            "payload" if file.ends_with(".js") => "function decodeUplink() {}".into(),
            "path" if file.ends_with(".csv") => {
                format!(
                    "{header},stand_in\n{}1\n",
                    "1,".repeat(header.split(',').count())
                )
            }
            _ => continue,
        };
        // Wherever the example keeps it, the stand-in stays in the test's folder.
        let local = format!("files/{}", file.replace("..", "up"));
        agent.write(&local, content);
        config = config.replace(&format!("\"{file}\""), &format!("\"{local}\""));
    }
    if !example.contains("[sources.") {
        let lists = example
            .lines()
            .filter_map(|line| line.trim_start().strip_prefix("sources = "));
        let named: BTreeSet<_> = lists
            .flat_map(|list| list.split('"').skip(1).step_by(2))
            .collect();
        for name in if named.is_empty() {
            BTreeSet::from(["stand_in_source"])
        } else {
            named
        } {
            config += &format!(
                "[sources.{name}]\ntype = 'file'\npath = '{name}.bin'\nformat = 'native'\n"
            );
        }
    }
    if !example.contains("[upstreams.") {
        config += "[upstreams.stand_in]\ntype = 'file'\npath = '-'\n";
    }
    agent.write("config.toml", config);
}

fn certificate_and_key() -> [String; 2] {
    let folder = tempfile::tempdir().unwrap();
    let args = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=example -out cert -keyout key";
    run(
        Command::new(tool("openssl"))
            .args(args.split(' '))
            .current_dir(folder.path()),
        b"",
    )
    .ok();
    ["cert", "key"].map(|name| read_to_string(folder.path().join(name)).unwrap())
}

#[test]
fn every_config_in_the_manual_passes_check() {
    let (identity, mut checked, mut problems) = (certificate_and_key(), 0, Vec::new());
    let tables = ["[sources.", "[upstreams.", "[rules.", "[lookups."];
    for page in pages() {
        for block in page
            .blocks_in(&["toml"])
            .filter(|block| tables.iter().any(|table| block.text.contains(table)))
        {
            let agent = Agent::with_file_upstream();
            complete(&agent, &page, &block.text, &identity);
            let outcome = agent.cli(&["check"]);
            checked += 1;
            if outcome.code != 0 {
                problems.push(format!("{}:{}: {}", page.name, block.line, outcome.stderr));
            }
        }
    }
    assert_none_wrong(checked, &problems);
}

/// The arguments of each command of a shell line that runs the agent.
fn invocations(line: &str) -> Vec<Vec<String>> {
    // What is in quotes is one value, whatever it holds.
    let unquoted = |text: &str, quote| {
        text.split(quote)
            .step_by(2)
            .collect::<Vec<_>>()
            .join("VALUE")
    };
    let line = unquoted(&unquoted(line.split(" #").next().unwrap(), '\''), '"');
    let arguments = |command: &str| {
        let words: Vec<_> = command
            .split_whitespace()
            .skip_while(|word| word.contains('='))
            .collect();
        let words = match &words[..] {
            ["sudo", "-u", _, rest @ ..] | ["sudo", rest @ ..] | rest => rest,
        };
        let arguments = match words {
            ["cargo", "run", rest @ ..] => rest.splitn(2, |word| *word == "--").nth(1)?,
            [program, rest @ ..] if program.rsplit('/').next() == Some("edge-agent") => rest,
            _ => return None,
        };
        Some(
            arguments
                .iter()
                .map(|word| word.to_string())
                .collect::<Vec<_>>(),
        )
        .filter(|words| !words.is_empty())
    };
    line.split(['|', ';', '&', '(', ')'])
        .filter_map(arguments)
        .collect()
}

/// The first argument that `--help` does not know where it stands. `helps` keeps the texts already asked for.
fn unknown_argument<'a>(
    arguments: &'a [String],
    helps: &mut HashMap<String, String>,
) -> Option<&'a str> {
    let (mut path, mut words) = (
        Vec::new(),
        arguments.iter().map(|word| word.trim_matches(['[', ']'])),
    );
    while let Some(word) = words.next() {
        let ask = || cli(&[&path[..], &["--help"]].concat(), b"").ok().stdout;
        let help = helps.entry(path.join(" ")).or_insert_with(ask);
        let (commands, options) = help.split_once("\nOptions:\n").unwrap();
        if word.starts_with('-') && word != "-" {
            let flag = word.split('=').next().unwrap();
            if !options
                .split([' ', '\n', ',', ']'])
                .any(|known| known == flag)
            {
                return Some(word);
            } else if options.contains(&format!("{word} <")) {
                words.next();
            }
        } else if let Some((_, commands)) = commands.split_once("\nCommands:\n") {
            if commands
                .lines()
                .any(|line| line.split_whitespace().next() == Some(word))
            {
                path.push(word);
            } else if word.contains(char::is_lowercase) {
                // Any other word is a placeholder such as COMMAND.
                return Some(word);
            }
        }
    }
    None
}

#[test]
fn every_command_line_in_the_manual_names_real_subcommands_and_flags() {
    let (mut helps, mut checked, mut problems) = (HashMap::new(), 0, Vec::new());
    for page in pages() {
        for arguments in page.shell_lines().iter().flat_map(|line| invocations(line)) {
            checked += 1;
            if let Some(word) = unknown_argument(&arguments, &mut helps) {
                problems.push(format!(
                    "{}: `edge-agent {}`: unknown {word}",
                    page.name,
                    arguments.join(" ")
                ));
            }
        }
    }
    assert_none_wrong(checked, &problems);
    for (line, wrong) in [
        ("sudo edge-agent dead-letters show", "show"),
        ("cat x | edge-agent run --json", "--json"),
    ] {
        assert_eq!(
            unknown_argument(&invocations(line)[0], &mut helps),
            Some(wrong),
            "a mistake would go unnoticed"
        );
    }
}

#[test]
fn every_relative_link_in_the_manual_resolves() {
    let (mut checked, mut problems) = (0, Vec::new());
    for page in pages() {
        for link in page.links() {
            checked += 1;
            if !page.resolves(&link) {
                problems.push(format!("{}: {link}", page.name));
            }
        }
    }
    assert_none_wrong(checked, &problems);
}

#[test]
fn the_readme_leads_to_the_index_and_the_index_to_every_page() {
    let index = "docs/README.md";
    let readme = Page::read(workspace(), "README.md");
    assert!(readme.links().contains(&index.into()));

    let listed = Page::read(workspace(), index).links();
    let mut names = Vec::from_iter(pages().into_iter().map(|page| page.name));
    names.retain(|name| {
        let link = name.strip_prefix("docs/");
        name != index && link.is_some_and(|link| !listed.contains(&link.into()))
    });
    assert!(names.is_empty(), "{index} lacks {names:?}");
}

fn identifiers(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .collect()
}

#[test]
fn every_metric_in_the_manual_exists() {
    let mut agent = Agent::with_file_upstream();
    agent.write("devices.csv", "device,site\n1,north\n");
    agent.config["rules"] =
        json!({"any": {"when": "device == '1'", "for": "1m", "action": "alert"}});
    agent.config["sources"]["minutes"] =
        json!({"type": "aggregate", "from": "plant", "window": "1h"});
    agent.config["lookups"] = json!({"registry": {"type": "csv", "path": "devices.csv"}});
    agent.config["metrics"]["readings"] = true.into();
    agent.start();
    let keys = device::series(2, 0..2);
    device::send(agent.port, &device::frames(&keys));
    agent.await_metric("edge_readings_accepted_total", &[], keys.len());
    let metrics_page = agent.metrics_page() + &get(agent.metrics_port, "/readings", &[]);
    let metrics = identifiers(&metrics_page);
    // The names of the C header and of the crates begin alike.
    let others = read_to_string(workspace().join("codec/c/edge_agent.h")).unwrap()
        + " edge_agent edge_codec edge_state edge_sync edge_tests";
    let others = identifiers(&others);

    let (mut checked, mut problems) = (0, Vec::new());
    for page in pages() {
        let text = read_to_string(&page.path).unwrap();
        let names = identifiers(&text)
            .into_iter()
            .filter(|word| !others.contains(word));
        for name in names.filter(|word| word.starts_with("edge_") || word.starts_with("process_")) {
            checked += 1;
            // One that ends in an underscore stands for a family.
            if !metrics
                .iter()
                .any(|metric| *metric == name || (name.ends_with('_') && metric.starts_with(name)))
            {
                problems.push(format!("{}: {name}", page.name));
            }
        }
    }
    assert_none_wrong(checked, &problems);
}
