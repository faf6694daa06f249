//! Any text is either a format or an error that names the file.
#![no_main]

use edge_codec::Format;

libfuzzer_sys::fuzz_target!(|text: &str| {
    match Format::parse("fuzzed.toml", text) {
        Ok(format) => drop(format.explain(&text.as_bytes()[..text.len().min(64)])),
        Err(error) => assert!(error.to_string().starts_with("fuzzed.toml:"), "{error}"),
    }
});
