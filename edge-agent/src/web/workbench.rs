//! Decodes pasted bytes by a pasted format. It reads no file, runs no script and keeps nothing.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use edge_codec::{
    Definition, Explanation, Format, JsonWriter, Naming, Outcome, parse_hex_dump_within,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::capture::guess::{Sample, Suspects};
use crate::capture::parts::{Capture, Part};
use crate::capture::walk::{Event, Totals, Walk};

/// Its ending is what keeps the text from being run as a script. Errors begin with it.
const FILE_NAME: &str = "workbench.toml";
const MAX_INPUT_BYTES: usize = 16 << 10;
const MAX_TIME: Duration = Duration::from_secs(1);
/// Of what is shown: frames and stretches of rejected bytes, and the notes and readings of each.
const MAX_PIECES: usize = 50;
const MAX_NOTES: usize = 300;
const MAX_READINGS: usize = 20;

#[derive(Deserialize)]
pub struct Draft {
    format: String,
    input: String,
    /// With `None`, it is guessed from the input.
    is_hex: Option<bool>,
    is_lines: bool,
}

#[derive(Default, Serialize)]
struct Piece {
    place: String,
    hex: String,
    notes: Vec<Value>,
    rejection: Option<String>,
    reading_count: usize,
    readings: Vec<Box<RawValue>>,
    reply: String,
}

#[derive(Default, Serialize)]
pub struct Decoded {
    mistake: Option<String>,
    input_mistake: Option<String>,
    is_hex: bool,
    is_cut_short: bool,
    looked_for: String,
    totals: Totals,
    pieces: Vec<Piece>,
    checksums: Vec<String>,
    /// Built-in formats, and how many readings each would give.
    fits: Vec<(&'static str, u64)>,
}

pub fn decode(draft: Draft) -> Decoded {
    let deadline = Instant::now() + MAX_TIME;
    let dump = parse_hex_dump_within(&draft.input, MAX_INPUT_BYTES);
    let mut decoded = Decoded {
        is_hex: draft.is_hex.unwrap_or(dump.is_ok()),
        ..Decoded::default()
    };
    let parts = match (decoded.is_hex, draft.is_lines) {
        (true, false) => dump
            .map_err(|problem| anyhow!("the input is no hex text: {problem}"))
            .and_then(|bytes| parts(bytes, false, false)),
        (is_hex, is_lines) => parts(draft.input.into(), is_hex, is_lines),
    };
    let parts = parts.unwrap_or_else(|error| {
        decoded.input_mistake = Some(format!("{error:#}"));
        Vec::new()
    });
    match Format::parse(FILE_NAME, &draft.format) {
        Ok(format) => decoded.walk(&Arc::new(format), &parts, deadline),
        Err(error) => decoded.mistake = Some(error.to_string()),
    }
    let Totals {
        readings,
        bytes,
        rejected_bytes,
        ..
    } = decoded.totals;
    if (readings == 0 || rejected_bytes > bytes / 2) && Instant::now() < deadline {
        let mut sample = Sample::default();
        parts.iter().for_each(|part| sample.add(part));
        let fits = sample.fits().into_iter();
        decoded.fits = fits.map(|(name, totals)| (name, totals.readings)).collect();
    }
    decoded
}

fn parts(input: Vec<u8>, is_hex: bool, is_lines: bool) -> Result<Vec<Part>> {
    let mut capture = Capture::new(
        "the input".into(),
        Box::new(io::Cursor::new(input)),
        is_hex,
        is_lines,
    )?;
    let (mut parts, mut size) = (Vec::new(), 0);
    while !parts.last().is_some_and(Part::is_end) {
        let part = capture.next_part()?;
        let (Part::Bytes(bytes) | Part::Message(_, bytes)) = &part;
        size += bytes.len();
        ensure!(
            size <= MAX_INPUT_BYTES,
            "the workbench takes {} KiB; `edge-agent decode` takes more",
            MAX_INPUT_BYTES >> 10
        );
        parts.push(part);
    }
    Ok(parts)
}

impl Decoded {
    fn walk(&mut self, format: &Arc<Format>, parts: &[Part], deadline: Instant) {
        let (mut walk, mut suspects) = (Walk::new(format), Suspects::default());
        let mut visit = |event: Event, place: &dyn Fn() -> String, _| {
            if let Event::Rejected(rejected) = event
                && let Some(frame) = format.claimed_frame(&rejected.bytes)
            {
                suspects.add(frame, rejected.fault);
            }
            match event {
                Event::Frame {
                    outcome: Ok(Outcome::Filler),
                    ..
                } => {}
                _ if self.pieces.len() == MAX_PIECES => self.is_cut_short = true,
                _ => self.pieces.push(Piece {
                    place: place(),
                    ..piece(format, event)
                }),
            }
            match Instant::now() < deadline {
                true => Ok(()),
                false => Err(io::ErrorKind::TimedOut.into()),
            }
        };
        match parts
            .iter()
            .try_for_each(|part| walk.take(part, &mut visit))
        {
            Ok(()) => self.checksums = suspects.guesses(format, &walk.totals),
            Err(_) => self.is_cut_short = true,
        }
        (self.totals, self.looked_for) = (walk.totals, format.describe_frames());
    }
}

fn explained(explanation: Explanation) -> Piece {
    let notes = explanation.notes.into_iter().take(MAX_NOTES);
    let note = |(place, label): (std::ops::Range<usize>, _)| json!({"start": place.start, "end": place.end, "label": label});
    Piece {
        hex: hex::encode(explanation.bytes),
        notes: notes.map(note).collect(),
        ..Piece::default()
    }
}

fn piece(format: &Format, event: Event) -> Piece {
    match event {
        Event::Rejected(rejected) => {
            let frame = format.claimed_frame(&rejected.bytes).unwrap_or_default();
            let explanation = Some(frame)
                .filter(|frame| !frame.is_empty())
                .and_then(|frame| format.explanation(format.closest_cut(frame)));
            let mut piece = explanation.map(explained).unwrap_or_default();
            piece.hex += &hex::encode(&rejected.bytes[frame.len()..]);
            piece.rejection = Some(rejected.fault.to_string());
            piece
        }
        Event::Frame {
            cut,
            outcome,
            output,
            login,
            arrival_ns,
        } => {
            let naming = Naming {
                prefix: "",
                fallback: login.unwrap_or("(none in the frame)"),
            };
            let (schema, mut writer) = (
                Definition::Schema(format.schema().clone()),
                JsonWriter::default(),
            );
            let rows = if outcome.is_ok() {
                &output.rows[..]
            } else {
                &[]
            };
            let readings = schema
                .readings(rows)
                .take(MAX_READINGS)
                .flat_map(|reading| {
                    let mut members = Vec::new();
                    writer.write(&mut members, &reading, naming, arrival_ns);
                    serde_json::from_slice(&[b"{", &members[..], b"}"].concat())
                });
            Piece {
                reading_count: schema.readings(rows).count(),
                readings: readings.collect(),
                rejection: outcome.err().map(|refusal| refusal.to_string()),
                reply: hex::encode(&output.replies),
                ..format.explanation(cut).map(explained).unwrap_or_default()
            }
        }
    }
}
