//! When to admit, commit, save positions and checkpoint. Events and the time go in, and actions come out.
//!
//! It starts no thread and reads no clock, so the agent's commit thread and the simulation run the same code.

mod budget;
pub(crate) mod events;

use std::collections::VecDeque;
use std::time::Duration;

use tracing::{info, warn};

use self::budget::Budget;
use self::events::{Action, CommitTiming, Event, Submission, Urgency};
use crate::error::{Result, unless_fatal};
use crate::store::Store;
use crate::store::commit::Admission;

/// While chunks keep coming, a sender waits this long for others to share its fsync.
const MAX_GATHERING: Duration = Duration::from_millis(8);
const RETRY: Duration = Duration::from_millis(500);
/// Positions wait this long for a commit to carry them.
const POSITIONS_DELAY: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    Draining,
    /// A checkpoint that was under way is waited for, and then a last one.
    Saving,
    Ending,
}

/// The next commit, as far as anything waits for it.
#[derive(Clone, Copy)]
struct Waiting {
    since: Duration,
    awaited_since: Option<Duration>,
    urgency: Urgency,
}

/// All times are uptime. Every error that a method returns is fatal.
pub struct CommitLoop<S: Submission> {
    store: Store,
    timing: CommitTiming,
    phase: Phase,
    express: VecDeque<S>,
    bulk: VecDeque<S>,
    admitted: Vec<S::Receipt>,
    waiting: Option<Waiting>,
    last_commit: Option<Duration>,
    budget: Budget,
    /// The store takes nothing more before a commit.
    must_commit: bool,
    commit_failed: bool,
    just_committed: bool,
    had_event: bool,
    hurry: bool,
    /// Why senders are held back, and when to try again.
    held_back_reason: Option<String>,
    retry_at: Option<Duration>,
    timer_retry_at: Duration,
    sweep_retry_at: Duration,
    positions_due: Option<Duration>,
    checkpointing: bool,
}

impl<S: Submission> CommitLoop<S> {
    pub fn new(store: Store, timing: CommitTiming) -> CommitLoop<S> {
        CommitLoop {
            store,
            timing,
            phase: Phase::Running,
            express: VecDeque::new(),
            bulk: VecDeque::new(),
            admitted: Vec::new(),
            waiting: None,
            last_commit: None,
            must_commit: false,
            commit_failed: false,
            just_committed: false,
            had_event: false,
            hurry: false,
            held_back_reason: None,
            retry_at: None,
            timer_retry_at: Duration::ZERO,
            sweep_retry_at: Duration::ZERO,
            budget: Budget::new(0),
            positions_due: None,
            checkpointing: false,
        }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// For reloads and commands, which work also while the spool is full.
    pub fn store_mut(&mut self, now: Duration) -> &mut Store {
        self.store.tick(now);
        // They may make room.
        self.retry_at = None;
        self.had_event = true;
        &mut self.store
    }

    pub fn set_timing(&mut self, timing: CommitTiming) {
        if timing.write_budget != self.timing.write_budget {
            self.budget = Budget::new(self.store.overhead_bytes());
        }
        self.timing = timing;
    }

    /// Until when the write budget is used up, so that commits are spaced out.
    pub fn over_budget_until(&self) -> Duration {
        self.budget.used_up_until
    }

    /// Before this, a chunk that is merely [`Urgency::Awaited`] causes no commit, unless `interval` is up.
    pub fn spaced_until(&self) -> Duration {
        self.allowed_from(Urgency::Awaited)
    }

    /// When `min_interval` and the write budget allow a commit of this urgency.
    fn allowed_from(&self, urgency: Urgency) -> Duration {
        let spaced =
            (self.last_commit).map_or(Duration::ZERO, |last| last + self.timing.min_interval);
        if self.hurry || urgency >= Urgency::Prompt {
            Duration::ZERO
        } else if urgency >= Urgency::CatchingUp {
            spaced
        } else {
            spaced.max(self.over_budget_until())
        }
    }

    /// Why senders are held back, if they are.
    pub fn held_back_reason(&self) -> Option<&str> {
        self.held_back_reason.as_deref()
    }

    pub fn handle(&mut self, event: Event<S>, now: Duration) -> Result<()> {
        self.had_event = true;
        match event {
            Event::Submit(submission) => {
                let queue = if submission.is_express() {
                    &mut self.express
                } else {
                    &mut self.bulk
                };
                queue.push_back(submission);
                return Ok(());
            }
            Event::Progress => {}
            Event::CheckpointWritten(outcome) => {
                self.checkpointing = false;
                let _ = unless_fatal(self.store_mut(now).finish_checkpoint(outcome))?;
            }
            Event::Hurry => self.hurry = true,
            Event::Close => (self.phase, self.hurry) = (Phase::Draining, true),
        }
        self.retry_at = None;
        Ok(())
    }

    fn has_queued(&self) -> bool {
        !self.express.is_empty() || !self.bulk.is_empty()
    }

    /// When [`CommitLoop::step`] has something to do. It should also be called after events.
    pub fn next_wake(&self, now: Duration) -> Option<Duration> {
        match self.phase {
            Phase::Running => {}
            Phase::Draining => return Some(now),
            Phase::Saving | Phase::Ending => return Some(now).filter(|_| !self.checkpointing),
        }
        if self.retry_at.is_some() {
            return self.retry_at;
        }
        let is_busy =
            self.has_queued() || self.must_commit || self.commit_failed || self.just_committed;
        if is_busy || self.store.has_waiting_letters() {
            return Some(now);
        }
        // The store counts from its last tick.
        let now = self.store.uptime();
        let checkpoint = self.store.checkpoint_due_in().map(|wait| now + wait);
        let timer = self
            .store
            .timer_due_in()
            .map(|wait| self.timer_retry_at.max(now + wait));
        let sweep = (self.store.sweep_due_in()).map(|wait| self.sweep_retry_at.max(now + wait));
        [
            self.commit_due(true),
            self.positions_due,
            checkpoint,
            timer,
            sweep,
            self.store.expiry_due_in().map(|wait| now + wait),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    fn commit_due(&self, nothing_more_came: bool) -> Option<Duration> {
        let Waiting {
            since,
            awaited_since,
            urgency,
        } = self.waiting?;
        if self.hurry || !self.store.has_pending() {
            return Some(since);
        }
        let allowed = self.allowed_from(urgency);
        let gathering = if nothing_more_came {
            Duration::ZERO
        } else {
            MAX_GATHERING
        };
        let wanted = awaited_since.map(|awaited_since| allowed.max(awaited_since + gathering));
        wanted
            .into_iter()
            .chain([since + self.timing.interval])
            .min()
    }

    /// Does one thing that is due: a commit, the start of a checkpoint, or a turn at the queues.
    pub fn step(&mut self, now: Duration) -> Result<Option<Action<S::Receipt>>> {
        self.store.tick(now);
        let nothing_more_came = !std::mem::take(&mut self.had_event) && !self.has_queued();
        let just_committed = std::mem::take(&mut self.just_committed);
        match self.phase {
            Phase::Running if self.retry_at.is_some_and(|at| now < at) => return Ok(None),
            Phase::Running => {}
            Phase::Draining if self.has_queued() && self.retry_at.is_none() => {}
            _ => return self.step_to_close(now),
        }
        self.retry_at = None;
        if self.held_back_reason.is_some() {
            self.store.note_held_back();
        }

        let checkpoint_due = self.store.checkpoint_due_in() == Some(Duration::ZERO);
        let commit_due = self.must_commit
            || self.commit_failed
            || self
                .commit_due(nothing_more_came)
                .is_some_and(|due| due <= now)
            || (checkpoint_due && self.store.has_pending())
            || (self.store.has_waiting_letters() && !(just_committed && self.has_queued()));
        if commit_due {
            return self.commit(now);
        }
        if checkpoint_due {
            return self.begin_checkpoint();
        }
        self.run_timer(now)?;
        self.admit_queued(now)?;
        self.sweep(now)?;
        self.save_positions(now)?;
        if self.store.expiry_due_in() == Some(Duration::ZERO) {
            let _ = unless_fatal(self.store.remove_spent_segments())?;
        }
        // A command's own commit may have failed.
        if self.waiting.is_none() && self.store.has_pending() {
            self.await_commit(Urgency::None, now);
        }
        // Repeats that were admitted need no room, and their senders are waiting.
        if self.retry_at.is_some() && self.waiting.is_some() {
            self.commit(now)
        } else {
            Ok(None)
        }
    }

    /// All express chunks and one other, so that events are soon looked at again.
    fn admit_queued(&mut self, now: Duration) -> Result<()> {
        while let Some(submission) = self.express.pop_front() {
            if let Some(refused) = self.admit(submission, now)? {
                self.express.push_front(refused);
                return Ok(());
            }
        }
        if let Some(submission) = self.bulk.pop_front()
            && let Some(refused) = self.admit(submission, now)?
        {
            self.bulk.push_front(refused);
        }
        Ok(())
    }

    /// Gives the submission back if it has to wait.
    fn admit(&mut self, submission: S, now: Duration) -> Result<Option<S>> {
        match unless_fatal(self.store.admit(submission.chunk()))? {
            Ok(Admission::Taken {
                accepted,
                duplicates,
            }) => {
                self.await_commit(submission.urgency(), now);
                self.admitted
                    .push(submission.into_receipt(accepted, duplicates));
                return Ok(None);
            }
            Ok(Admission::CommitFirst) => self.must_commit = true,
            Ok(Admission::Full) => self.hold_back("the spool is full".into(), now),
            Err(error) => self.hold_back(error.to_string(), now),
        }
        Ok(Some(submission))
    }

    fn await_commit(&mut self, mut urgency: Urgency, now: Duration) {
        if urgency == Urgency::None && self.store.has_pending_alarm() {
            urgency = Urgency::Awaited;
        }
        let waiting = self.waiting.get_or_insert(Waiting {
            since: now,
            awaited_since: None,
            urgency,
        });
        if urgency > waiting.urgency {
            waiting.urgency = urgency;
        }
        if urgency > Urgency::None {
            waiting.awaited_since.get_or_insert(now);
        }
    }

    fn run_timer(&mut self, now: Duration) -> Result<()> {
        let is_due =
            now >= self.timer_retry_at && self.store.timer_due_in() == Some(Duration::ZERO);
        if !is_due || self.phase != Phase::Running {
            return Ok(());
        }
        let pending_before = self.store.pending_bytes();
        match unless_fatal(self.store.run_timer())? {
            Ok(None) if self.store.pending_bytes() > pending_before => {
                self.await_commit(Urgency::Awaited, now)
            }
            Ok(None) => {}
            // It waits for the commit that is on its way, so that a timer alone never causes one.
            Ok(Some(Admission::CommitFirst)) => {
                self.await_commit(Urgency::None, now);
                self.timer_retry_at = now + RETRY;
            }
            _ => self.timer_retry_at = now + RETRY,
        }
        Ok(())
    }

    /// Closes some of the windows that have been idle.
    fn sweep(&mut self, now: Duration) -> Result<()> {
        let is_due =
            now >= self.sweep_retry_at && self.store.sweep_due_in() == Some(Duration::ZERO);
        if !is_due || self.must_commit || self.retry_at.is_some() || self.phase != Phase::Running {
            return Ok(());
        }
        match unless_fatal(self.store.sweep())? {
            Ok(None) if self.store.has_pending() => self.await_commit(Urgency::None, now),
            Ok(None) => {}
            Ok(Some(Admission::CommitFirst)) => self.must_commit = true,
            _ => self.sweep_retry_at = now + RETRY,
        }
        Ok(())
    }

    fn save_positions(&mut self, now: Duration) -> Result<()> {
        if !self.store.has_unsaved_positions() {
            self.positions_due = None;
        } else if *self.positions_due.get_or_insert(now + POSITIONS_DELAY) <= now {
            // A commit that is on its way will carry them.
            if !self.store.has_pending() {
                let _ = unless_fatal(self.store.save_positions())?;
            }
            self.positions_due = Some(now + POSITIONS_DELAY);
        }
        Ok(())
    }

    fn hold_back(&mut self, held_back_reason: String, now: Duration) {
        self.retry_at = Some(now + RETRY);
        self.store.note_held_back();
        if self.held_back_reason.as_ref() != Some(&held_back_reason) {
            warn!("holding senders back: {held_back_reason}");
            self.held_back_reason = Some(held_back_reason);
        }
    }

    fn commit(&mut self, now: Duration) -> Result<Option<Action<S::Receipt>>> {
        let wrote = self.store.has_pending();
        if let Err(error) = unless_fatal(self.store.commit())? {
            self.commit_failed = true;
            self.hold_back(format!("cannot write to the data folder: {error}"), now);
            return Ok(None);
        }
        if wrote {
            self.last_commit = Some(now);
            (self.budget).count(self.store.overhead_bytes(), self.timing.write_budget, now);
        }
        let had_failed = std::mem::take(&mut self.commit_failed);
        if (had_failed || !self.admitted.is_empty())
            && self.retry_at.is_none()
            && self.held_back_reason.take().is_some()
        {
            info!("taking data again");
        }
        (self.waiting, self.must_commit, self.just_committed) = (None, false, true);
        self.timer_retry_at = Duration::ZERO;
        Ok(Some(Action::Confirm {
            receipts: std::mem::take(&mut self.admitted),
            wrote,
        }))
    }

    fn begin_checkpoint(&mut self) -> Result<Option<Action<S::Receipt>>> {
        if self.store.checkpoint_due_in().is_some() {
            self.store.mark_version()?;
        }
        let checkpoint = self.store.begin_checkpoint();
        self.checkpointing |= checkpoint.is_some();
        Ok(checkpoint.map(Action::WriteCheckpoint))
    }

    fn step_to_close(&mut self, now: Duration) -> Result<Option<Action<S::Receipt>>> {
        match self.phase {
            Phase::Running | Phase::Draining => {
                let confirmation = self.commit(now)?;
                let queued = self.express.iter().chain(&self.bulk);
                let unconfirmed = queued
                    .map(|submission| submission.chunk().readings())
                    .sum::<u64>();
                if unconfirmed > 0 || !self.admitted.is_empty() {
                    let count = unconfirmed + self.store.pending_readings();
                    warn!(
                        "stopping with {count} readings that found no room; they were never acknowledged"
                    );
                }
                if !self.commit_failed
                    && let Err(error) = unless_fatal(self.store.close())?
                {
                    warn!(
                        "cannot save positions, so some readings will be delivered again: {error}"
                    );
                }
                self.phase = if self.commit_failed {
                    Phase::Ending
                } else {
                    Phase::Saving
                };
                Ok(confirmation)
            }
            _ if self.checkpointing => Ok(None),
            Phase::Saving => {
                self.phase = Phase::Ending;
                self.begin_checkpoint()
            }
            Phase::Ending => Ok(Some(Action::Closed)),
        }
    }
}
