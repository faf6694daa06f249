//! Fills a payload with readings from the spool.

use std::io::Write;
use std::time::{Duration, SystemTime};

use edge_codec::{JsonWriter, write_json_string};
use edge_state::{Letter, Progress, Reader, Stored, StreamId};

use crate::compress::Compressor;
use crate::link::Failure;
use crate::settings::Settings;

/// However well it compresses, a batch holds no more JSON than this, or than its limit if that is larger.
const MAX_PLAIN_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shape {
    /// One JSON object with a list of readings.
    Object,
    /// One reading a line.
    Lines,
}

/// Writes readings as JSON.
#[derive(Default)]
pub struct LineWriter {
    json: JsonWriter,
    /// `"gateway":"…","stream":"…"`
    identity: (Option<StreamId>, Vec<u8>),
    /// `,"source":"…",`
    source: (String, Vec<u8>),
}

impl LineWriter {
    /// Appends one line: the reading with `gateway` and `stream`.
    pub fn write(&mut self, out: &mut Vec<u8>, stored: &Stored) {
        out.push(b'{');
        self.write_identity(out, stored);
        out.push(b',');
        self.write_members(out, stored);
        out.extend_from_slice(b"}\n");
    }

    fn write_identity(&mut self, out: &mut Vec<u8>, stored: &Stored) {
        let ((cached, text), stream) = (&mut self.identity, stored.stream());
        if cached.replace(stream) != Some(stream) {
            *text = b"\"gateway\":".to_vec();
            write_json_string(text, stored.gateway());
            let _ = write!(text, ",\"stream\":\"{stream}\"");
        }
        out.extend_from_slice(text);
    }

    #[inline]
    fn write_members(&mut self, out: &mut Vec<u8>, stored: &Stored) {
        let (cached, text) = &mut self.source;
        if cached != stored.source() || text.is_empty() {
            stored.source().clone_into(cached);
            *text = b",\"source\":".to_vec();
            write_json_string(text, cached);
            text.push(b',');
        }
        out.extend_from_slice(b"\"seq\":");
        out.extend_from_slice(itoa::Buffer::new().format(stored.seq).as_bytes());
        out.extend_from_slice(text);
        self.json.write(out, &stored.reading, stored.naming(), stored.arrival_ns());
    }
}

/// What comes next in the spool's order.
pub(crate) enum Formed {
    /// `full` if more readings were waiting.
    Batch {
        payload: Vec<u8>,
        progress: Progress,
        full: bool,
    },
    TooLarge {
        letter: Letter,
        progress: Progress,
    },
}

pub(crate) struct Batcher {
    reader: Reader,
    upstream: String,
    shape: Shape,
    writer: LineWriter,
    compressor: Compressor,
    plain: Vec<u8>,
    count: usize,
    /// The identity of the open batch's first reading.
    first: (StreamId, u64),
    /// When the open batch got its first reading.
    pub opened: Option<Duration>,
    /// JSON bytes for each byte of payload, as last seen.
    ratio: f64,
}

impl Batcher {
    pub fn new(reader: Reader, settings: &Settings, shape: Shape) -> std::io::Result<Batcher> {
        Ok(Batcher {
            reader,
            upstream: settings.name.clone(),
            shape,
            writer: LineWriter::default(),
            compressor: Compressor::new(settings.compression)?,
            plain: Vec::new(),
            count: 0,
            first: Default::default(),
            opened: None,
            ratio: 1.0,
        })
    }

    /// Drops the open batch and goes back to the upstream's position.
    pub fn rewind(&mut self) {
        self.reader.rewind();
        self.reader.rest();
        (self.plain, self.count, self.opened) = (Vec::new(), 0, None);
    }

    /// Passes records that hold nothing for this upstream. No batch may be open.
    pub fn skip_to_first_reading(&mut self) -> Result<Progress, Failure> {
        self.reader.read(|_| false)?;
        self.reader.rest();
        Ok(self.reader.progress())
    }

    /// What was passed without finding a reading. No batch may be open.
    pub fn empty_progress(&mut self) -> Progress {
        self.reader.progress()
    }

    /// Adds to the open batch, and closes it if it is full or has waited for `max_delay`.
    /// A batch aims at `target_bytes`. A reading that is larger goes alone, up to `max_bytes`.
    pub fn form(
        &mut self,
        sizes: (usize, usize),
        now: Duration,
        max_delay: Duration,
    ) -> Result<Option<Formed>, Failure> {
        let (target_bytes, max_bytes) = sizes;
        let mut plain_bytes = ((target_bytes as f64 * self.ratio) as usize).min(MAX_PLAIN_BYTES.max(target_bytes));
        loop {
            let full = self.fill(plain_bytes)?;
            if self.count == 0 {
                self.opened = None;
                return Ok(None);
            }
            if now < *self.opened.get_or_insert(now) + max_delay && !full {
                return Ok(None);
            }
            if self.shape == Shape::Object {
                self.plain.extend_from_slice(b"]}");
            }
            let (count, size) = (std::mem::take(&mut self.count), self.plain.len());
            let payload = self.compressor.compress(&mut self.plain)?;
            if !matches!(self.compressor, Compressor::None) && (full || payload.len() > target_bytes) {
                // The margin makes a second try rare.
                self.ratio = 0.95 * size as f64 / payload.len() as f64;
            }
            if payload.len() <= if count == 1 { max_bytes } else { target_bytes } {
                self.opened = None;
                return Ok(Some(Formed::Batch { payload, progress: self.reader.progress(), full }));
            }
            self.reader.retake();
            if count == 1
                && let Some(formed) = self.give_up_first()?
            {
                self.opened = None;
                return Ok(Some(formed));
            }
            plain_bytes = (size as f64 * 0.9 * target_bytes as f64 / payload.len() as f64) as usize;
        }
    }

    /// Returns whether a reading was left for the next batch.
    fn fill(&mut self, max_bytes: usize) -> Result<bool, Failure> {
        let Batcher { reader, shape, writer, plain, count, first, .. } = self;
        let closing_bytes = if *shape == Shape::Object { 2 } else { 0 };
        Ok(reader.read(|stored| {
            let before = plain.len();
            if *count == 0 {
                *first = (stored.stream(), stored.seq);
            }
            match shape {
                Shape::Lines => writer.write(plain, stored),
                Shape::Object if stored.stream() != first.0 => return false,
                Shape::Object => {
                    if *count == 0 {
                        plain.push(b'{');
                        writer.write_identity(plain, stored);
                        plain.extend_from_slice(b",\"readings\":[{");
                    } else {
                        plain.extend_from_slice(b",{");
                    }
                    writer.write_members(plain, stored);
                    plain.push(b'}');
                }
            }
            let fits = *count == 0 || plain.len() + closing_bytes <= max_bytes;
            if fits {
                *count += 1;
            } else {
                plain.truncate(before);
            }
            fits
        })?)
    }

    /// `None` if a full spool has taken the reading away meanwhile: the next one is not to blame.
    fn give_up_first(&mut self) -> Result<Option<Formed>, Failure> {
        let now_ns = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as i64);
        let mut letter = None;
        self.reader.read(|stored| {
            let same = (stored.stream(), stored.seq) == self.first;
            if same {
                letter = Some(stored.too_large_for(&self.upstream, now_ns));
            }
            same
        })?;
        Ok(letter.map(|letter| Formed::TooLarge { letter, progress: self.reader.progress() }))
    }
}
