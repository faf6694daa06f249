//! The format files in the documentation. `tests/tests/docs_commands.rs` compares their output with what the pages show.

use std::fs;
use std::path::{Path, PathBuf};

use edge_codec::Format;

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// The TOML blocks that begin with a file's name in a comment and have a `[frame]` table.
fn format_files(page: &str) -> impl Iterator<Item = (&str, &str)> {
    blocks(page, "toml")
        .filter(|text| {
            text.lines()
                .any(|line| line.starts_with("[frame]") || line.starts_with("[[frame]]"))
        })
        .filter_map(|text| {
            let mut words = text
                .lines()
                .next()?
                .strip_prefix('#')?
                .split([' ', ':', ',']);
            Some((words.find(|word| word.ends_with(".toml"))?, text))
        })
}

fn pages_under(path: PathBuf) -> Vec<PathBuf> {
    if path.is_dir() {
        let entries = path.read_dir().unwrap();
        return Vec::from_iter(entries.flat_map(|entry| pages_under(entry.unwrap().path())));
    }
    let is_page = path.extension().is_some_and(|extension| extension == "md");
    Vec::from_iter(is_page.then_some(path))
}

#[test]
fn every_format_file_in_the_docs_loads() {
    let mut loaded = 0;
    for path in pages_under(Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs")) {
        for (name, text) in format_files(&fs::read_to_string(&path).unwrap()) {
            Format::parse(name, text).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
            loaded += 1;
        }
    }
    assert!(loaded >= 12, "only {loaded} format files were found");
}
