//! The accounts that the commit thread and the forwarders share: how far the spool is committed,
//! how far each upstream has got, and what became of the readings behind it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use crate::books::Books;
use crate::folder::Folder;
use crate::letters::Letter;
use crate::position::{Cursor, Place};
use crate::settings::Lane;

/// Readings too large for their upstream wait in memory for a commit. Past this, forwarders slow down.
const WAITING_LETTER_BYTES: usize = 1 << 20;
/// Past this the disk takes no writes, and they are only counted.
const MAX_WAITING_LETTER_BYTES: usize = 16 << 20;

pub(crate) type Wake = Box<dyn Fn() + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DropReason {
    SpoolFull,
    Damaged,
    TooLarge,
    UpstreamRemoved,
    Rule,
}

impl DropReason {
    pub const ALL: [DropReason; 5] = [
        DropReason::SpoolFull,
        DropReason::Damaged,
        DropReason::TooLarge,
        DropReason::UpstreamRemoved,
        DropReason::Rule,
    ];

    pub fn label(self) -> &'static str {
        match self {
            DropReason::SpoolFull => "spool_full",
            DropReason::Damaged => "damaged",
            DropReason::TooLarge => "too_large",
            DropReason::UpstreamRemoved => "upstream_removed",
            DropReason::Rule => "rule",
        }
    }
}

/// One upstream's figures. The counts start with the process.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Account {
    pub delivered: u64,
    pub dropped: BTreeMap<DropReason, u64>,
    pub backlog: u64,
    pub backlog_age: Duration,
}

/// A stretch of the spool that an upstream is done with.
#[derive(Debug)]
pub struct Progress {
    /// The lane's key.
    pub(crate) lane: String,
    pub(crate) from: Place,
    pub(crate) to: Cursor,
    /// The readings that were found in it.
    pub(crate) readings: u64,
}

pub struct Ledger {
    pub(crate) folder: Folder,
    /// Running time at the start of this run.
    pub(crate) base_ms: u64,
    books: Mutex<Books>,
    wake_store: OnceLock<Wake>,
}

impl Ledger {
    pub(crate) fn new(folder: Folder, base_ms: u64, books: Books) -> Arc<Ledger> {
        Arc::new(Ledger { folder, base_ms, books: Mutex::new(books), wake_store: OnceLock::new() })
    }

    pub(crate) fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `wake` is called when the store has something to do because of an upstream's progress.
    pub fn on_progress(&self, wake: impl Fn() + Send + Sync + 'static) {
        let _ = self.wake_store.set(Box::new(wake));
    }

    /// `wake` is called after each commit that has something for this upstream.
    pub fn on_commit(&self, upstream: &str, wake: impl Fn() + Clone + Send + Sync + 'static) {
        for lane in [Lane::Readings, Lane::Alerts] {
            if let Some(position) = self.books().lanes.get_mut(&lane.key(upstream)) {
                position.wake = Some(Box::new(wake.clone()));
            }
        }
    }

    /// Records that the upstream has accepted these readings.
    pub fn delivered(&self, progress: Progress) {
        self.advance(progress, None);
    }

    /// Records that the one reading here can never be sent, and keeps it as a dead letter.
    pub fn too_large(&self, progress: Progress, letter: Letter) {
        self.advance(progress, Some(letter));
    }

    fn advance(&self, progress: Progress, letter: Option<Letter>) {
        let upstream = &progress.lane;
        let mut guard = self.books();
        let books = &mut *guard;
        let Some(lane) = books.lanes.get_mut(upstream).filter(|lane| lane.cursor.place < progress.to.place) else {
            return;
        };
        let passed = progress.to.tally.since(&lane.cursor.tally, &lane.upstream);
        // What a full spool took away while it was in flight has been counted already.
        let found = if lane.cursor.place > progress.from { progress.readings.min(passed) } else { progress.readings };
        lane.cursor = progress.to;
        let wake = books.awaits_room || letter.is_some() || (passed + found > 0 && !books.positions_changed);
        books.positions_changed |= passed + found > 0;
        books.drop_readings(upstream, DropReason::Damaged, passed.saturating_sub(found));
        match letter {
            None => books.account(upstream).delivered += found,
            Some(letter) => {
                books.drop_readings(upstream, DropReason::TooLarge, found);
                if books.letter_bytes() < MAX_WAITING_LETTER_BYTES {
                    books.letters.push(letter);
                }
            }
        }
        drop(guard);
        if let (true, Some(wake)) = (wake, self.wake_store.get()) {
            wake();
        }
    }

    pub fn has_letters_piling_up(&self) -> bool {
        self.books().letter_bytes() >= WAITING_LETTER_BYTES
    }

    /// Whether half of the spool lies behind this upstream's position.
    pub fn is_far_behind(&self, upstream: &str) -> bool {
        let books = self.books();
        books.lanes.get(upstream).is_some_and(|lane| books.is_far_behind(lane))
    }

    /// The figures of each upstream, also of those removed since the start.
    pub fn accounts(&self, lane: Lane, uptime: Duration) -> BTreeMap<String, Account> {
        let books = self.books();
        let mut accounts = books.accounts.clone();
        for (name, lane) in &books.lanes {
            let account = accounts.entry(name.clone()).or_default();
            account.backlog = books.tally.since(&lane.cursor.tally, &lane.upstream);
            if account.backlog > 0 {
                let now = self.running_time(uptime);
                account.backlog_age = now.saturating_sub(Duration::from_millis(lane.cursor.accepted_ms));
            }
        }
        let of_lane = accounts.into_iter().filter(|(key, _)| Lane::of(key).0 == lane);
        of_lane.map(|(key, account)| (Lane::of(&key).1.into(), account)).collect()
    }

    /// The time that the agent has run, over all its runs.
    pub fn running_time(&self, uptime: Duration) -> Duration {
        Duration::from_millis(self.base_ms) + uptime
    }
}
