//! What comes of a frame.

use std::fmt::Display;
use std::ops::Range;

use crate::fault::Fault;

/// Why a frame gives nothing, with all that is known of the cause.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct Refusal {
    pub fault: Fault,
    /// It may quote the device or a script.
    detail: String,
}

const MAX_DETAIL_CHARS: usize = 300;

impl Refusal {
    #[cold]
    pub(crate) fn new(fault: Fault, detail: impl Display) -> Box<Refusal> {
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        Box::new(Refusal {
            fault,
            detail: detail
                .to_string()
                .chars()
                .take(MAX_DETAIL_CHARS)
                .map(printable)
                .collect(),
        })
    }
}

impl From<Fault> for Box<Refusal> {
    fn from(fault: Fault) -> Self {
        Refusal::new(fault, "")
    }
}

impl Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            f,
            "{}{}{}",
            self.fault,
            if self.detail.is_empty() { "" } else { ": " },
            self.detail
        )
    }
}

/// What a frame was.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Outcome {
    /// Bytes that may stand between frames.
    Filler,
    /// Well-formed, but of no declared message.
    Unmatched,
    /// Of a declared message, with this many readings. A login or heartbeat has none.
    Readings(usize),
}

/// Where decoding puts what it makes. It only appends.
#[derive(Default)]
#[non_exhaustive]
pub struct Output {
    /// Rows of the format's [`Format::definition`](crate::Format::definition).
    pub rows: Vec<u8>,
    pub replies: Vec<u8>,
    /// If set, each stretch of the frame is described here.
    pub(crate) notes: Option<Notes>,
}

/// Stretches of a frame, and what they became.
#[derive(Default)]
pub(crate) struct Notes {
    pub list: Vec<(Range<usize>, String)>,
    bytes: usize,
}

impl Notes {
    /// Every field of every sample has one, so a small frame can ask for millions.
    const MAX_BYTES: usize = 1 << 20;

    pub fn is_full(&self) -> bool {
        self.bytes > Notes::MAX_BYTES
    }

    pub fn push(&mut self, note: (Range<usize>, String)) {
        if !self.is_full() {
            self.bytes += note.1.len();
            self.list.push(note);
        }
    }
}

/// Why a message's steps end early.
pub(crate) enum Stop {
    NoMatch,
    Refused(Box<Refusal>),
}

pub(crate) type Flow<T = ()> = Result<T, Stop>;

#[cold]
pub(crate) fn refuse<T>(fault: Fault, detail: impl Display) -> Flow<T> {
    Err(Stop::Refused(Refusal::new(fault, detail)))
}
