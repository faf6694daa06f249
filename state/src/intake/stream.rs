//! Sorts one stream's frames and rejected bytes into chunks.

use bytes::Bytes;
use edge_codec::{
    Arrival, Conversation, Cuts, Definition, Fault, Frame, Naming, Outcome, Output, Piece, Reading,
    Received, Rejected,
};

use crate::intake::chunk::{Chunk, Content, ROWS, Rejection, Run, Span};
use crate::intake::key::ReadingKey;
use crate::intake::origin::Origin;

/// A chunk is closed at this weight. It also bounds a record, and so what one damaged byte costs.
const CHUNK_WEIGHT: usize = 192 << 10;
const CHUNK_FRAME_BYTES: usize = 64 << 10;
const MAX_READINGS_A_FRAME: usize = 1 << 16;
/// With its prefix. Each id is kept in memory, and goes upstream with each reading.
const MAX_ID_BYTES: usize = 2048;

pub struct Intake {
    origin: Origin,
    conversation: Conversation,
    offset: u64,
    cuts: Cuts,
    chunks: Vec<Chunk>,
}

impl Intake {
    /// Begins, or resumes, a stream at `offset`.
    pub fn new(origin: Origin, offset: u64, login: Option<String>) -> Intake {
        Intake {
            origin,
            conversation: Conversation { login },
            offset,
            cuts: Cuts::default(),
            chunks: Vec::new(),
        }
    }

    /// One that goes on where this one is, without its chunks.
    pub fn successor(&self) -> Intake {
        Intake::new(
            self.origin.clone(),
            self.offset,
            self.conversation.login.clone(),
        )
    }

    pub fn login(&self) -> Option<&str> {
        self.conversation.login.as_deref()
    }

    /// A chunk with nothing in it, to carry a change to the keyed state.
    pub fn empty_chunk(&self, arrival_ns: i64) -> Chunk {
        Chunk::new(
            Content::Frames(self.origin.clone()),
            arrival_ns,
            self.conversation.login.clone(),
            self.offset,
        )
    }

    fn open_chunk(&mut self, arrival_ns: i64) -> Chunk {
        let login = &self.conversation.login;
        let usable = |chunk: &mut Chunk| {
            !is_full(chunk) && chunk.login == *login && chunk.arrival_ns == arrival_ns
        };
        self.chunks
            .pop_if(usable)
            .unwrap_or_else(|| self.empty_chunk(arrival_ns))
    }

    /// Takes what the framer gave, with what it has noted of it.
    pub fn piece_with_cuts(&mut self, piece: Piece, cuts: Cuts, arrival_ns: i64) {
        self.cuts = cuts;
        self.piece(piece, arrival_ns);
        self.cuts = Cuts::default();
    }

    /// Takes what the framer gave.
    pub(crate) fn piece(&mut self, piece: Piece, arrival_ns: i64) {
        match piece {
            Piece::Frames(run) => self.frames(run, arrival_ns),
            Piece::Rejected(rejected) => self.rejected(rejected, arrival_ns),
            Piece::Yield => {}
        }
    }

    /// Takes a run of intact frames.
    pub fn frames(&mut self, mut run: Bytes, arrival_ns: i64) {
        while !run.is_empty() {
            let mut chunk = self.open_chunk(arrival_ns);
            let used = if self.origin.source.format.keeps_frames() {
                self.fill(&mut chunk, &run)
            } else {
                self.fill_with_rows(&mut chunk, &run)
            };
            chunk.runs.push(Run {
                offset: self.offset,
                bytes: run.split_to(used),
            });
            self.offset += used as u64;
            chunk.end_offset = self.offset;
            chunk.end_login.clone_from(&self.conversation.login);
            self.chunks.push(chunk);
        }
    }

    /// Adds frames until the chunk is full or the login changes, and returns their size.
    fn fill(&mut self, chunk: &mut Chunk, run: &Bytes) -> usize {
        let source = &*self.origin.source;
        let has_plain_keys = source.device_prefix.is_empty() && source.dedup_also.is_empty();
        let mut used = 0;
        while let Some(bytes) = source.format.frames(&run[used..]).next() {
            let place = used..used + bytes.len();
            if used == 0 {
                let expected = (run.len().min(CHUNK_FRAME_BYTES) / bytes.len()).min(2048) + 1;
                chunk.keys.all.reserve(expected);
            }
            used = place.end;
            chunk.run_bytes += bytes.len();
            let received = self
                .conversation
                .receive(&source.format, bytes)
                .and_then(|received| match received {
                    Received::Readings(frame) if frame.reading_count() > MAX_READINGS_A_FRAME => {
                        Err(Fault::TooLarge)
                    }
                    Received::Readings(frame) => {
                        add_keys(chunk, &self.origin, frame.readings()).map(|()| received)
                    }
                    Received::Ignored if source.keep_unmatched => Err(Fault::Unmatched),
                    _ => Ok(received),
                });
            let offset = self.offset + place.start as u64;
            match received {
                Ok(Received::Readings(frame)) if frame.reading_count() > 0 => {
                    let (rest, readings) = (&run[used..], frame.reading_count() as u32);
                    chunk.spans.push(Span {
                        run: chunk.runs.len() as u32,
                        bytes: place.start as u32..place.end as u32,
                        readings,
                        frames: 1,
                    });
                    chunk.frame_bytes += bytes.len();
                    frame.write_reply(&mut chunk.replies);
                    if has_plain_keys && frame.alike_keys(rest).next().is_some() {
                        used += add_alike(chunk, frame, rest);
                    }
                }
                Ok(Received::Readings(frame) | Received::Control(frame)) => {
                    chunk.ignored += 1;
                    frame.write_reply(&mut chunk.replies);
                    if chunk.login != self.conversation.login {
                        chunk.logins.push(offset..offset + bytes.len() as u64);
                    }
                }
                Ok(Received::Ignored) => {
                    chunk.ignored += 1;
                    chunk.unmatched += 1;
                }
                Err(fault) => reject(
                    chunk,
                    Rejection {
                        fault,
                        offset,
                        bytes: run.slice(place),
                        continued: false,
                        unfinished: false,
                    },
                ),
            }
            if is_full(chunk) || chunk.login != self.conversation.login {
                return used;
            }
        }
        run.len()
    }

    /// As `fill`, for a format whose frames are decoded once.
    fn fill_with_rows(&mut self, chunk: &mut Chunk, run: &Bytes) -> usize {
        let (source, mut output, mut used) = (&*self.origin.source, Output::default(), 0);
        let (definition, mut arrival) = (chunk.definition(), Arrival::at(chunk.arrival_ns));
        arrival.max_row_bytes = source.max_row_bytes;
        let mut rest = &run[..];
        while let Some(cut) =
            self.cuts
                .next_of(&source.format, &mut rest, self.offset + used as u64 == 0)
        {
            let place = used..used + cut.bytes().len();
            let offsets = self.offset + place.start as u64..self.offset + place.end as u64;
            (used, chunk.run_bytes) = (place.end, chunk.run_bytes + place.len());
            output.rows.clear();
            output.replies.clear();
            let decoded =
                source
                    .format
                    .decode(cut, &mut self.conversation.login, arrival, &mut output);
            let outcome = decoded.and_then(|outcome| match outcome {
                Outcome::Readings(1..) => {
                    add_rows(chunk, &self.origin, &definition, &output.rows)?;
                    Ok(outcome)
                }
                Outcome::Unmatched if source.keep_unmatched => Err(Fault::Unmatched.into()),
                _ => Ok(outcome),
            });
            match outcome {
                Ok(Outcome::Filler) => {}
                Ok(Outcome::Unmatched) => {
                    (chunk.ignored, chunk.unmatched) = (chunk.ignored + 1, chunk.unmatched + 1)
                }
                Ok(Outcome::Readings(count)) => {
                    let rows = chunk.spans.len();
                    chunk.frames_of_rows.resize(rows, offsets.clone());
                    chunk.ignored += u64::from(count == 0);
                    chunk.replies.extend_from_slice(&output.replies);
                    chunk
                        .logins
                        .extend((chunk.login != self.conversation.login).then_some(offsets));
                }
                Ok(other) => unreachable!("{other:?}"),
                Err(refusal) => {
                    let (fault, offset, bytes) = (refusal.fault, offsets.start, run.slice(place));
                    reject(
                        chunk,
                        Rejection {
                            fault,
                            offset,
                            bytes,
                            continued: false,
                            unfinished: false,
                        },
                    );
                    chunk.refusal.get_or_insert(refusal);
                }
            }
            if is_full(chunk) || chunk.login != self.conversation.login {
                return used;
            }
        }
        run.len()
    }

    pub fn rejected(&mut self, rejected: Rejected, arrival_ns: i64) {
        let Rejected {
            bytes,
            fault,
            continued,
            unfinished,
        } = rejected;
        let (mut chunk, offset) = (self.open_chunk(arrival_ns), self.offset);
        if !unfinished {
            self.offset += bytes.len() as u64;
            chunk.end_offset = self.offset;
        }
        reject(
            &mut chunk,
            Rejection {
                fault,
                offset,
                bytes,
                continued,
                unfinished,
            },
        );
        self.chunks.push(chunk);
    }

    pub fn has_full_chunk(&self) -> bool {
        self.chunks.iter().any(is_full)
    }

    /// The chunks so far, in order.
    pub fn take(&mut self) -> Vec<Chunk> {
        std::mem::take(&mut self.chunks)
    }
}

#[inline]
fn is_full(chunk: &Chunk) -> bool {
    chunk.frame_bytes >= CHUNK_FRAME_BYTES || chunk.weight() >= CHUNK_WEIGHT
}

/// Adds to the last span, which holds `frame`, those at the start of `run` that are like it. Returns their size.
#[inline(never)]
fn add_alike(chunk: &mut Chunk, frame: Frame, run: &[u8]) -> usize {
    let size = frame.bytes().len();
    let room_bytes = CHUNK_FRAME_BYTES.saturating_sub(chunk.frame_bytes);
    let room_weight = CHUNK_WEIGHT.saturating_sub(chunk.weight());
    let room = (room_bytes / size).min(room_weight / (size + size_of::<ReadingKey>()));
    let keys = frame.alike_keys(&run[..run.len().min(room * size)]);
    let frames = chunk.keys.add_plain(&frame.reading(0), keys) as u32;
    let used = frames as usize * size;
    if let Some(span) = chunk.spans.last_mut() {
        span.bytes.end += used as u32;
        (span.frames, span.readings) = (span.frames + frames, span.readings + frames);
    }
    chunk.run_bytes += used;
    chunk.frame_bytes += used;
    used
}

#[inline]
fn add_keys<'a>(
    chunk: &mut Chunk,
    origin: &Origin,
    mut readings: impl Iterator<Item = Reading<'a>>,
) -> Result<(), Fault> {
    let fallback = chunk.login.as_deref().unwrap_or(&origin.device);
    let naming = Naming {
        prefix: &origin.source.device_prefix,
        fallback,
    };
    let before = chunk.keys.all.len();
    let added = readings.try_for_each(|reading| {
        let name_bytes = chunk.keys.name_bytes();
        chunk
            .keys
            .add(&reading, naming, &origin.source.dedup_also)?;
        if chunk.keys.name_bytes() - name_bytes > MAX_ID_BYTES {
            Err(Fault::Device)
        } else {
            Ok(())
        }
    });
    added.inspect_err(|_| chunk.keys.all.truncate(before))
}

/// Adds all of a frame's rows, or none.
fn add_rows(
    chunk: &mut Chunk,
    origin: &Origin,
    definition: &Definition,
    rows: &[u8],
) -> Result<(), Fault> {
    let (before, mut rest) = ((chunk.keys.all.len(), chunk.spans.len()), rows);
    let mut start = chunk.rows.len() as u32;
    while let Some(row) = definition.first_unit(rest) {
        if let Err(fault) = add_keys(chunk, origin, std::iter::once(row.reading(0))) {
            chunk.keys.all.truncate(before.0);
            chunk.spans.truncate(before.1);
            return Err(fault);
        }
        let end = start + row.bytes().len() as u32;
        chunk.spans.push(Span {
            run: ROWS,
            bytes: start..end,
            readings: 1,
            frames: 1,
        });
        (start, rest) = (end, &rest[row.bytes().len()..]);
    }
    chunk.rows.extend_from_slice(rows);
    chunk.frame_bytes = chunk.rows.len();
    Ok(())
}

fn reject(chunk: &mut Chunk, rejection: Rejection) {
    chunk.rejected_bytes += rejection.bytes.len();
    chunk.rejections.push(rejection);
}
