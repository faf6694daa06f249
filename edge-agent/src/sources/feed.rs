//! One partition's way to the commit thread.

use edge_state::{Chunk, Urgency};
use tokio::sync::watch;
use tracing::warn;

use super::backlog::Backlog;
use super::context::Context;
use super::stats::Partition;
use crate::commit::counters::Counts;
use crate::commit::submission::{QueuePermit, Receipt, Submission};

/// A partition with more under way is replaying, and must leave the express queue to others.
const MAX_EXPRESS_CHUNKS: u64 = 64;

pub struct Feed<'a> {
    context: &'a Context,
    pub partition: Option<Partition>,
    pub receipts: watch::Sender<Receipt>,
    /// The chunks submitted so far.
    pub submitted: u64,
    /// The number of the last one that went to the bulk queue.
    last_bulk: u64,
    backlog: Backlog,
    /// The chunks that were confirmed when the sender's round began.
    round_began: u64,
    warned: bool,
}

impl<'a> Feed<'a> {
    pub fn new(context: &'a Context, partition: Option<Partition>) -> Feed<'a> {
        Feed {
            context,
            partition,
            receipts: watch::Sender::default(),
            submitted: 0,
            last_bulk: 0,
            backlog: Backlog::default(),
            round_began: 0,
            warned: false,
        }
    }

    /// Cancel-safe.
    pub async fn reserve(&self, chunk: &Chunk) -> QueuePermit {
        let confirmed = self.receipts.borrow().chunks;
        let may_overtake =
            confirmed >= self.last_bulk && self.submitted - confirmed < MAX_EXPRESS_CHUNKS;
        self.context
            .committer
            .reserve(chunk.weight(), may_overtake)
            .await
    }

    fn is_catching_up(&mut self, readings: u64, newest_ns: Option<i64>) -> bool {
        let receipt = *self.receipts.borrow();
        if std::mem::replace(&mut self.round_began, receipt.chunks) != receipt.chunks {
            let waited_for = receipt.at.filter(|_| receipt.chunks == self.submitted);
            self.backlog.end_round(waited_for.map(|at| at.elapsed()));
        }
        self.backlog.note_chunk(readings, newest_ns);
        self.backlog.is_catching_up()
    }

    pub fn send(&mut self, chunk: Chunk, permit: QueuePermit, mut urgency: Urgency) {
        let newest_ns = chunk.newest_time();
        if urgency == Urgency::Awaited && self.is_catching_up(chunk.readings(), newest_ns) {
            urgency = Urgency::CatchingUp;
        }
        if let Some(partition) = &self.partition {
            partition.heard(newest_ns);
            partition
                .has_readings
                .fetch_or(chunk.readings() > 0, std::sync::atomic::Ordering::Relaxed);
            if let (false, Some(fault)) = (self.warned, chunk.faults().next()) {
                self.warned = true;
                let (source, origin) = (&self.context.source.name, chunk.partition());
                let fault = chunk
                    .refusal
                    .as_ref()
                    .map_or(fault.to_string(), ToString::to_string);
                warn!(
                    "source {source}: rejected bytes from {origin}: {fault}; see `edge-agent dead-letters list`"
                );
            }
        }
        self.submitted += 1;
        if !permit.express {
            self.last_bulk = self.submitted;
        }
        let (counters, receipts) = (self.context.stats.counters.clone(), self.receipts.clone());
        self.context.committer.submit(Submission {
            chunk,
            permit,
            counters,
            receipts,
            urgency,
        });
    }

    /// Waits for room, which holds the sender back.
    pub async fn submit(&mut self, chunk: Chunk, urgency: Urgency) {
        let permit = self.reserve(&chunk).await;
        self.send(chunk, permit, urgency);
    }

    /// For a sender that cannot be held back. Returns false if the chunk had to be discarded.
    pub async fn submit_or_discard(&mut self, chunk: Chunk, urgency: Urgency) -> bool {
        let mut held_back = self.context.committer.held_back_reason();
        let paused = self.context.controls().paused;
        // Under mere load the kernel's buffer takes up the wait.
        let permit = tokio::select! {
            biased;
            () = std::future::ready(()), if paused => None,
            permit = tokio::task::coop::unconstrained(self.reserve(&chunk)) => Some(permit),
            _ = held_back.wait_for(Option::is_some) => None,
        };
        let Some(permit) = permit else {
            let reason = if paused {
                "it is paused"
            } else {
                "nothing can be written"
            };
            warn!(
                "source {}: discarding readings, since {reason}",
                self.context.source.name
            );
            let (discarded, ignored) = (
                chunk.readings() + chunk.faults().count() as u64,
                chunk.ignored(),
            );
            self.context.stats.counters.lock().add(&Counts {
                discarded,
                ignored,
                ..Counts::default()
            });
            return false;
        };
        self.send(chunk, permit, urgency);
        true
    }

    /// Waits until this many chunks are durable. Cancel-safe.
    pub async fn committed(&self, chunks: u64) {
        let _ = self
            .receipts
            .subscribe()
            .wait_for(|receipt| receipt.chunks >= chunks)
            .await;
    }
}
