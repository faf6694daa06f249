//! The handle through which the rest of the agent reaches the commit thread.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use anyhow::Context;
use edge_state::{
    CommitLoop, CommitTiming, DedupMode, DeliveryState, Event, Processor, Settings, Store,
    StoreStats, Urgency,
};
use tokio::sync::{Semaphore, oneshot, watch};

use super::submission::{QueuePermit, Submission};
use super::thread::{Loop, NAP, Request, Requests, Shared, Worker, exit_if_fatal};

const QUEUE_BYTES: usize = 2 << 20;
const EXPRESS_QUEUE_BYTES: usize = 2 << 20;
/// A chunk up to this weight overtakes bulk transfers, but none of its own partition.
const EXPRESS_CHUNK_BYTES: usize = 4 << 10;

#[derive(Clone)]
pub struct Committer {
    requests: Requests,
    bulk_queue: Arc<Semaphore>,
    express_queue: Arc<Semaphore>,
    /// In `newest` mode, a device's next connection must not overtake what its last one left in the queue.
    keep_order: Arc<AtomicBool>,
    shared: Arc<Shared>,
    pub delivery_state: Arc<DeliveryState>,
}

impl Committer {
    pub fn start(
        store: Store,
        timing: CommitTiming,
        latency: metrics::Histogram,
    ) -> std::io::Result<Committer> {
        let (queue, inbox) = mpsc::channel();
        let shared = Arc::new(Shared {
            epoch: Instant::now(),
            unconfirmed: AtomicU64::new(0),
            store_stats: Mutex::new(store.stats()),
            over_budget_until_ms: AtomicU64::new(0),
            spaced_until_ms: AtomicU64::new(0),
            held_back_reason: watch::Sender::new(None),
        });
        let delivery_state = store.delivery_state().clone();
        let commit_loop = CommitLoop::new(store, timing);
        let requests = Worker {
            commit_loop,
            shared: shared.clone(),
            queue,
            inbox,
            latency,
        }
        .spawn()?;
        let wake = requests.clone();
        delivery_state.on_progress(move || wake.send(Request::Event(Event::Progress)));
        Ok(Committer {
            requests,
            bulk_queue: Arc::new(Semaphore::new(QUEUE_BYTES)),
            express_queue: Arc::new(Semaphore::new(EXPRESS_QUEUE_BYTES)),
            keep_order: Arc::new(AtomicBool::new(true)),
            shared,
            delivery_state,
        })
    }

    pub fn uptime(&self) -> Duration {
        self.shared.epoch.elapsed()
    }

    pub fn store_stats(&self) -> StoreStats {
        self.shared
            .store_stats
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// A budget that has only just been refilled counts too, since a busy site uses it up again at once.
    pub fn is_over_budget(&self) -> bool {
        let until = Duration::from_millis(self.shared.over_budget_until_ms.load(SeqCst));
        !until.is_zero() && self.uptime() < until + Duration::from_secs(5)
    }

    pub fn held_back_reason(&self) -> watch::Receiver<Option<String>> {
        self.shared.held_back_reason.subscribe()
    }

    /// Waits for room in a queue. `may_overtake` if the partition has nothing under way in the bulk queue.
    pub async fn reserve(&self, weight: usize, may_overtake: bool) -> QueuePermit {
        if may_overtake
            && !self.keep_order.load(SeqCst)
            && weight <= EXPRESS_CHUNK_BYTES
            && let Ok(permit) = self
                .express_queue
                .clone()
                .try_acquire_many_owned(weight as u32)
        {
            return QueuePermit {
                express: true,
                _permit: Some(permit),
            };
        }
        // A nap must not hold a sender back.
        if self.bulk_queue.available_permits() < QUEUE_BYTES / 2 + weight {
            self.requests.thread.unpark();
        }
        let permit = self
            .bulk_queue
            .clone()
            .acquire_many_owned(weight.min(QUEUE_BYTES) as u32)
            .await;
        QueuePermit {
            express: false,
            _permit: permit.ok(),
        }
    }

    pub fn is_settled(&self) -> bool {
        self.shared.unconfirmed.load(SeqCst) == 0
    }

    pub fn submit(&self, submission: Submission) {
        self.shared.unconfirmed.fetch_add(1, SeqCst);
        submission.counters.lock().unconfirmed += 1;
        let spaced_until = Duration::from_millis(self.shared.spaced_until_ms.load(SeqCst));
        let can_wait = match submission.urgency {
            Urgency::None => true,
            Urgency::Awaited => self.uptime() + NAP < spaced_until,
            _ => false,
        };
        let request = Request::Event(Event::Submit(Box::new(submission)));
        if can_wait {
            self.requests.send_without_hurry(request);
        } else {
            self.requests.send(request);
        }
    }

    fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Loop, Duration) -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (answer, answered) = oneshot::channel();
        let call = move |commit_loop: &mut Loop, now| drop(answer.send(work(commit_loop, now)));
        self.requests.send(Request::Call(Box::new(call)));
        answered
    }

    /// Runs `work` on the commit thread, also while the spool is full.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Store) -> T + Send + 'static,
    ) -> anyhow::Result<T> {
        self.ask(|commit_loop, now| work(commit_loop.store_mut(now)))
            .await
            .context("the agent is stopping")
    }

    /// As `call`, from a thread of its own.
    pub fn call_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Store) -> T + Send + 'static,
    ) -> anyhow::Result<T> {
        self.ask(|commit_loop, now| work(commit_loop.store_mut(now)))
            .blocking_recv()
            .context("the agent is stopping")
    }

    pub async fn configure(
        &self,
        settings: Settings,
        timing: CommitTiming,
        rules: Option<Box<dyn Processor>>,
    ) -> anyhow::Result<()> {
        let (keep_order, is_newest) = (
            self.keep_order.clone(),
            settings.dedup_mode == DedupMode::Newest,
        );
        let configure = move |commit_loop: &mut Loop, now| {
            let store = commit_loop.store_mut(now);
            exit_if_fatal(store.configure(settings))?;
            store.set_processor(rules);
            commit_loop.set_timing(timing);
            keep_order.store(is_newest, SeqCst);
            Ok(())
        };
        self.ask(configure).await?
    }

    /// From now on every chunk is committed at once.
    pub fn hurry(&self) {
        self.requests.send(Request::Event(Event::Hurry));
    }

    /// Commits, saves positions and, if there is time, checkpoints.
    pub async fn close(&self, by: Instant) {
        let (done, closed) = oneshot::channel();
        self.requests.send(Request::Close(done));
        let _ = tokio::time::timeout_at(by.into(), closed).await;
    }
}
