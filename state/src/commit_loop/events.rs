//! What goes into the commit loop, and what comes out.

use std::time::Duration;

use crate::checkpoint::file::{Checkpoint, CheckpointOutcome};
use crate::intake::chunk::Chunk;

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct CommitTiming {
    /// Nothing waits longer than this for its commit.
    pub interval: Duration,
    /// A waiting sender gets no commit sooner than this after the last.
    pub min_interval: Duration,
    /// A day's bytes for what writing costs the flash beyond the data. While they are used up, waiting senders share
    /// fewer commits.
    pub write_budget: Option<u64>,
}

impl CommitTiming {
    pub fn new(interval: Duration, min_interval: Duration) -> CommitTiming {
        CommitTiming {
            interval,
            min_interval,
            write_budget: None,
        }
    }
}

/// How soon a chunk should be committed.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
#[non_exhaustive]
pub enum Urgency {
    /// Nobody waits for it.
    None,
    /// Its sender waits for the receipt.
    Awaited,
    /// Its sender has a backlog, and sends no more of it before the receipt. The write budget does not slow it.
    CatchingUp,
    /// Its sender loses data if it has to wait, so commits are not spaced out for it.
    Prompt,
}

/// A chunk on its way in, and whatever its sender needs to be told of the commit.
pub trait Submission {
    type Receipt;

    fn chunk(&self) -> &Chunk;
    /// Whether it may overtake those that may not.
    fn is_express(&self) -> bool;
    fn urgency(&self) -> Urgency;
    fn into_receipt(self, accepted: u64, duplicates: u64) -> Self::Receipt;
}

#[non_exhaustive]
pub enum Event<S> {
    Submit(S),
    /// An upstream has moved on, which may have made room.
    Progress,
    CheckpointWritten(CheckpointOutcome),
    /// From now on every chunk is committed at once.
    Hurry,
    /// Commit what is queued, save positions, and checkpoint.
    Close,
}

#[non_exhaustive]
pub enum Action<R> {
    /// These chunks are durable. `wrote` unless all of it was there already.
    Confirm {
        receipts: Vec<R>,
        wrote: bool,
    },
    /// To be written on any thread, and answered with [`Event::CheckpointWritten`].
    WriteCheckpoint(Checkpoint),
    Closed,
}
