//! Which built-in formats fit a capture, which checksums, and what to try if none does.

use std::sync::Arc;

use edge_codec::{BUILTIN_FORMATS, Fault, Format, parse_hex_dump};

use super::parts::Part;
use super::walk::{Totals, Walk};
use crate::cli::DecodeArgs;

/// Only a capture's start is tried.
const SAMPLE_BYTES: usize = 256 << 10;

/// How many frames with a bad checksum are searched for the right one, and up to what size.
const GUESSING_FRAMES: usize = 16;
const GUESSING_FRAME_BYTES: usize = 64 << 10;

/// Frames that may be wrong in nothing but their checksum.
#[derive(Default)]
pub struct Suspects(pub Vec<Vec<u8>>);

impl Suspects {
    pub fn add(&mut self, frame: &[u8], fault: Fault) {
        if fault == Fault::Checksum
            && self.0.len() < GUESSING_FRAMES
            && frame.len() <= GUESSING_FRAME_BYTES
        {
            self.0.push(frame.to_vec());
        }
    }

    /// The likeliest `checksum` lines.
    pub fn guesses(&self, format: &Format, totals: &Totals) -> Vec<String> {
        // One frame in 256 passes a wrong checksum of one byte.
        if totals.frames >= totals.rejected.max(1) {
            return Vec::new();
        }
        format
            .guess_checksums(&self.0)
            .into_iter()
            .take(5)
            .collect()
    }
}

#[derive(Default)]
pub struct Sample {
    parts: Vec<Part>,
    bytes: usize,
}

impl Sample {
    pub fn is_full(&self) -> bool {
        self.bytes >= SAMPLE_BYTES
    }

    pub fn add(&mut self, part: &Part) {
        let (Part::Bytes(bytes) | Part::Message(_, bytes)) = part;
        if !self.is_full() && !bytes.is_empty() {
            self.bytes += bytes.len();
            self.parts.push(part.clone());
        }
    }

    fn totals(&self, format: Format) -> Totals {
        let mut walk = Walk::new(&Arc::new(format));
        self.parts
            .iter()
            .chain([&Part::Bytes(Vec::new())])
            .for_each(|part| drop(walk.take(part, |_, _, _| Ok(()))));
        walk.totals
    }

    /// The formats that give readings and take most of the bytes, the best first.
    pub fn fits(&self) -> Vec<(&'static str, Totals)> {
        let tried = BUILTIN_FORMATS.iter().filter_map(|builtin| {
            Some((
                builtin.name,
                self.totals(Format::builtin(builtin.name).ok()?),
            ))
        });
        let mut fits: Vec<_> = tried
            .filter(|(_, totals)| totals.readings > 0 && totals.rejected_bytes <= totals.bytes / 2)
            .collect();
        // Whatever reads a LoRaWAN server's events knows more of them than `json` does.
        fits.sort_by_key(|(name, totals)| (totals.rejected_bytes, *name == "json"));
        fits
    }

    /// A line for each of those.
    pub fn fitting_formats(&self) -> Vec<String> {
        let line = |(name, totals): &(&str, Totals)| {
            format!(
                "{name:<17} {} readings, {} frames with no reading, {} rejections",
                totals.readings, totals.ignored, totals.rejected
            )
        };
        self.fits().iter().map(line).collect()
    }

    /// What its bytes suggest.
    pub fn advice(&self, args: &DecodeArgs) -> String {
        let Some(Part::Bytes(start) | Part::Message(_, start)) = self.parts.first() else {
            return "the input is empty".into();
        };
        let text = String::from_utf8_lossy(start);
        let whole_lines = text.rsplit_once('\n').map_or(&*text, |(lines, _)| lines);
        if !args.hex && parse_hex_dump(whole_lines).is_ok_and(|bytes| !bytes.is_empty()) {
            return "the input looks like hex text: try --hex, with --lines if each line is one message".into();
        }
        let shown = &start[..start.len().min(24)];
        let is_text = shown
            .iter()
            .all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
        let shown = if is_text {
            format!("\"{}\"", shown.escape_ascii())
        } else {
            hex::encode(shown)
        };
        let check = if args.lines {
            "each line is one whole message"
        } else if is_text {
            "it is whole, and try --lines if each line is one message"
        } else {
            "a serial port's baud rate is right, and try --lines if each line is one message"
        };
        format!("the input begins {shown}; check that {check}")
    }
}
