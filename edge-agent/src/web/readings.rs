//! The newest readings in the spool, as `tap` writes them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use anyhow::Result;
use edge_state::{Bookmark, StoredReading};
use edge_sync::{LineWriter, unit_of_field};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::registry::Registry;

/// How much of the spool's end is searched, one try after the other until enough is found.
/// Only a question with no bookmark goes as far as the last.
const DEPTHS: [u64; 4] = [64 << 10, 512 << 10, 4 << 20, 32 << 20];
const MAX_READINGS: usize = 500;
const MAX_ANSWER_BYTES: usize = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Question {
    after: Option<Bookmark>,
    /// An empty one leaves nothing out.
    source: String,
    devices: BTreeSet<String>,
    limit: Option<usize>,
    /// Only the last of each device, source and message.
    newest_only: bool,
}

#[derive(Serialize)]
pub struct Answer {
    bookmark: Bookmark,
    /// None was left out since the question's bookmark.
    is_complete: bool,
    units: BTreeMap<String, &'static str>,
    readings: Vec<Box<RawValue>>,
}

struct Line {
    kind: [String; 3],
    json: Vec<u8>,
}

/// The last readings that the question takes.
struct Found<'a> {
    question: &'a Question,
    limit: usize,
    lines: VecDeque<Line>,
    bytes: usize,
    has_overflowed: bool,
    writer: LineWriter,
    device: String,
}

impl<'a> Found<'a> {
    fn new(question: &'a Question) -> Found<'a> {
        let (lines, bytes, has_overflowed, writer, device) = Default::default();
        Found {
            question,
            limit: question.limit.unwrap_or(MAX_READINGS).min(MAX_READINGS),
            lines,
            bytes,
            has_overflowed,
            writer,
            device,
        }
    }

    fn takes(&mut self, stored: &StoredReading) -> bool {
        let Question {
            source, devices, ..
        } = self.question;
        (source.is_empty() || source == stored.source())
            && (devices.is_empty() || {
                self.device.clear();
                stored
                    .naming()
                    .write_device(&stored.reading, &mut self.device);
                devices.contains(&self.device)
            })
    }

    fn add(&mut self, stored: &StoredReading) {
        let mut line = Line {
            kind: Default::default(),
            json: Vec::with_capacity(256),
        };
        self.writer.write(&mut line.json, stored);
        if self.question.newest_only {
            line.kind = [&self.device, stored.source(), stored.reading.message()].map(String::from);
            let older = self.lines.iter().position(|old| old.kind == line.kind);
            self.bytes -= older
                .and_then(|at| self.lines.remove(at))
                .map_or(0, |old| old.json.len());
        }
        self.bytes += line.json.len();
        self.lines.push_back(line);
        while (self.lines.len() > self.limit || self.bytes > MAX_ANSWER_BYTES)
            && let Some(oldest) = self.lines.pop_front()
        {
            self.bytes -= oldest.json.len();
            self.has_overflowed = true;
        }
    }

    fn is_enough(&self) -> bool {
        let is_found = |id: &String| self.lines.iter().any(|line| line.kind[0] == *id);
        self.has_overflowed
            || (self.question.newest_only && self.question.devices.iter().all(is_found))
    }

    fn units(&self) -> BTreeMap<String, &'static str> {
        #[derive(Deserialize)]
        struct Names {
            fields: BTreeMap<String, IgnoredAny>,
        }
        let readings = self
            .lines
            .iter()
            .flat_map(|line| serde_json::from_slice::<Names>(&line.json));
        let names = BTreeSet::from_iter(readings.flat_map(|it| it.fields.into_keys()));
        let with_unit = |name: String| unit_of_field(&name).map(|unit| (name, unit));
        names.into_iter().filter_map(with_unit).collect()
    }
}

pub fn recent(registry: &Registry, question: Question) -> Result<Answer> {
    let (after, delivery) = (
        question.after.unwrap_or_default(),
        &registry.committer.delivery_state,
    );
    let (mut found, mut bookmark, mut is_complete) = (Found::new(&question), after, false);
    for depth in &DEPTHS[..DEPTHS.len() - usize::from(question.after.is_some())] {
        found = Found::new(&question);
        (bookmark, is_complete) = after.read_recent(delivery, *depth, |stored| {
            if found.takes(stored) {
                found.add(stored);
            }
        })?;
        if is_complete || found.is_enough() {
            break;
        }
    }
    let readings = found
        .lines
        .iter()
        .map(|line| serde_json::from_slice(&line.json));
    Ok(Answer {
        bookmark,
        is_complete: is_complete && !found.has_overflowed,
        units: found.units(),
        readings: readings.collect::<Result<_, _>>()?,
    })
}
