//! The commit thread. It gives the [`CommitLoop`] events and the time, and carries out its actions.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::Thread;
use std::time::{Duration, Instant};

use edge_state::{Action, Checkpoint, CommitLoop, Error, Event, StoreStats};
use tokio::sync::{oneshot, watch};

use super::submission::{Admitted, Submission};
use crate::process::{allocator, code_pages};

/// Rules recurse. Only what they use is ever touched.
const STACK_BYTES: usize = 16 << 20;
/// Waking a thread costs more than admitting a small chunk. So while chunks keep coming and no commit is near, the
/// thread naps for this long, and takes them all at once.
pub(super) const NAP: Duration = Duration::from_millis(40);

pub(super) type Loop = CommitLoop<Box<Submission>>;
/// It is given the uptime.
type Call = Box<dyn FnOnce(&mut Loop, Duration) + Send>;

pub(super) enum Request {
    Event(Event<Box<Submission>>),
    Call(Call),
    /// The sender is dropped when all is saved.
    Close(oneshot::Sender<()>),
}

/// The way to the thread.
#[derive(Clone)]
pub(super) struct Requests {
    pub queue: mpsc::Sender<Request>,
    pub thread: Thread,
}

impl Requests {
    pub fn send(&self, request: Request) {
        self.send_without_hurry(request);
        self.thread.unpark();
    }

    /// It does not end a nap.
    pub fn send_without_hurry(&self, request: Request) {
        let _ = self.queue.send(request);
    }
}

/// What other threads can see without asking.
pub(super) struct Shared {
    pub epoch: Instant,
    /// Chunks that were submitted and have no receipt yet.
    pub unconfirmed: AtomicU64,
    pub store_stats: Mutex<StoreStats>,
    /// The uptime, in milliseconds, until which the write budget is used up.
    pub over_budget_until_ms: AtomicU64,
    /// The uptime, in milliseconds, before which a waiting sender causes no commit.
    pub spaced_until_ms: AtomicU64,
    /// Why senders are held back, if they are.
    pub held_back_reason: watch::Sender<Option<String>>,
}

pub(super) struct Worker {
    pub commit_loop: Loop,
    pub shared: Arc<Shared>,
    pub queue: mpsc::Sender<Request>,
    pub inbox: mpsc::Receiver<Request>,
    pub latency: metrics::Histogram,
}

/// Passes on a result of the store, unless it says that the process must end.
pub fn exit_if_fatal<T>(result: Result<T, Error>) -> Result<T, Error> {
    if let Err(error @ Error::Fatal { .. }) = &result {
        tracing::error!("{error}; stopping, since nothing can be confirmed any more");
        std::process::exit(1);
    }
    result
}

impl Worker {
    pub fn spawn(self) -> std::io::Result<Requests> {
        let queue = self.queue.clone();
        let run = AssertUnwindSafe(move || exit_if_fatal(self.run()));
        // A process without this thread would take connections and never confirm anything.
        let thread = std::thread::Builder::new()
            .name("commit".into())
            .stack_size(STACK_BYTES);
        let handle =
            thread.spawn(move || catch_unwind(run).unwrap_or_else(|_| std::process::exit(1)))?;
        let thread = handle.thread().clone();
        Ok(Requests { queue, thread })
    }

    fn run(mut self) -> Result<(), Error> {
        let (epoch, mut _closing) = (self.shared.epoch, None);
        // When the last two chunks were taken.
        let mut taken = [None; 2];
        loop {
            let now = epoch.elapsed();
            let is_busy = taken[0].is_some_and(|at| now < at + NAP / 2);
            // Only with a commit on its way is the next wake early enough for any chunk that comes.
            let may_nap = is_busy && self.commit_loop.store().has_pending();
            let first = match self.commit_loop.next_wake(now) {
                Some(at) if at <= now => None,
                Some(at) if may_nap && at > now + 2 * NAP => {
                    std::thread::park_timeout(NAP);
                    None
                }
                Some(at) => self.inbox.recv_timeout(at - now).ok(),
                None => self.inbox.recv().ok(),
            };
            let now = epoch.elapsed();
            for request in first.into_iter().chain(self.inbox.try_iter()) {
                if let Request::Event(Event::Submit(_)) = request {
                    taken = [taken[1], Some(now)];
                }
                match request {
                    Request::Event(event) => self.commit_loop.handle(event, now)?,
                    Request::Call(call) => call(&mut self.commit_loop, now),
                    Request::Close(done) => {
                        _closing = Some(done);
                        self.commit_loop.handle(Event::Close, now)?;
                    }
                }
            }
            let began = epoch.elapsed();
            let action = self.commit_loop.step(began)?;
            self.publish();
            match action {
                Some(Action::Confirm { receipts, wrote }) => {
                    if wrote {
                        self.latency.record(epoch.elapsed() - began);
                    }
                    self.confirm(receipts);
                }
                Some(Action::WriteCheckpoint(checkpoint)) => self.write_in_background(checkpoint),
                Some(Action::Closed) => return Ok(()),
                Some(_) => unreachable!("an action that the commit thread does not carry out"),
                None => {}
            }
        }
    }

    fn publish(&self) {
        *self
            .shared
            .store_stats
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = self.commit_loop.store().stats();
        let until_ms = self.commit_loop.over_budget_until().as_millis() as u64;
        self.shared.over_budget_until_ms.store(until_ms, SeqCst);
        let until_ms = self.commit_loop.spaced_until().as_millis() as u64;
        self.shared.spaced_until_ms.store(until_ms, SeqCst);
        let held_back_reason = self.commit_loop.held_back_reason();
        if self.shared.held_back_reason.borrow().as_deref() != held_back_reason {
            self.shared
                .held_back_reason
                .send_replace(held_back_reason.map(String::from));
        }
    }

    fn confirm(&self, chunks: Vec<Admitted>) {
        // The counts come first: whoever has an ack may look at the metrics.
        chunks.iter().for_each(Admitted::count);
        self.shared
            .unconfirmed
            .fetch_sub(chunks.len() as u64, SeqCst);
        chunks.into_iter().for_each(Admitted::confirm);
    }

    fn write_in_background(&self, checkpoint: Checkpoint) {
        let requests = Requests {
            queue: self.queue.clone(),
            thread: std::thread::current(),
        };
        let failure = checkpoint.abandoned();
        let write = move || {
            requests.send(Request::Event(Event::CheckpointWritten(checkpoint.write())));
            allocator::trim();
            code_pages::release();
        };
        if std::thread::Builder::new()
            .name("checkpoint".into())
            .spawn(write)
            .is_err()
        {
            let _ = self
                .queue
                .send(Request::Event(Event::CheckpointWritten(failure)));
        }
    }
}
