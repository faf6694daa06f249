//! The accounts that the commit thread and the forwarders share: how far the spool is committed,
//! how far each upstream has got, and what became of the readings behind it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use edge_codec::{Format, FormatId};
use tracing::warn;

use crate::folder::Folder;
use crate::letters::Letter;
use crate::position::{Cursor, Location, Place, Tally};
use crate::settings::{Lane, Upstream};

/// Readings too large for their upstream wait in memory for a commit. Past this, forwarders slow down.
const WAITING_LETTER_BYTES: usize = 1 << 20;
/// Past this the disk takes no writes, and they are only counted.
const MAX_WAITING_LETTER_BYTES: usize = 16 << 20;

type Wake = Box<dyn Fn() + Send + Sync>;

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

pub(crate) struct Position {
    pub upstream: Upstream,
    pub cursor: Cursor,
    wake: Option<Wake>,
}

#[derive(Default)]
pub(crate) struct Books {
    /// Committed sizes, by number.
    pub segments: BTreeMap<u64, u64>,
    pub end: Location,
    pub tally: Tally,
    pub lanes: BTreeMap<String, Position>,
    /// Also of upstreams that were removed.
    accounts: BTreeMap<String, Account>,
    pub formats: HashMap<FormatId, Arc<Format>>,
    pub spool_max_bytes: u64,
    pub positions_changed: bool,
    /// The commit thread waits for room, and so for any progress.
    pub awaits_room: bool,
    pub letters: Vec<Letter>,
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

impl Books {
    pub fn new(segments: BTreeMap<u64, u64>, end: Location, tally: Tally, positions: Vec<(Upstream, Cursor)>) -> Books {
        let lane =
            |(upstream, cursor): (Upstream, Cursor)| (upstream.name.clone(), Position { upstream, cursor, wake: None });
        Books { segments, end, tally, lanes: positions.into_iter().map(lane).collect(), ..Books::default() }
    }

    fn letter_bytes(&self) -> usize {
        self.letters.iter().map(|waiting| size_of::<Letter>() + waiting.bytes.len()).sum()
    }

    /// The bytes of the spool from this place on.
    pub fn bytes_from(&self, from: Location) -> u64 {
        let after = |(&number, &size): (&u64, &u64)| {
            if number == from.segment { size.saturating_sub(from.offset) } else { size }
        };
        self.segments.range(from.segment..).map(after).sum()
    }

    fn is_far_behind(&self, lane: &Position) -> bool {
        self.awaits_room || self.bytes_from(lane.cursor.place.record) > self.spool_max_bytes / 2
    }

    fn account(&mut self, upstream: &str) -> &mut Account {
        self.accounts.entry(upstream.into()).or_default()
    }

    fn drop_readings(&mut self, upstream: &str, reason: DropReason, count: u64) {
        if count > 0 {
            let (lane, name) = Lane::of(upstream);
            warn!(
                "upstream {name}: dropped {count} {} ({})",
                if lane == Lane::Alerts { "alerts" } else { "readings" },
                reason.label()
            );
            let dropped = self.account(upstream).dropped.entry(reason).or_default();
            *dropped = dropped.saturating_add(count);
        }
    }

    /// Counts readings that a rule has dropped, for each upstream that would have got them.
    pub fn withhold(&mut self, source: &str, count: u64) {
        for (key, _) in self.lanes.iter().filter(|(_, lane)| count > 0 && lane.upstream.takes(source)) {
            *self.accounts.entry(key.clone()).or_default().dropped.entry(DropReason::Rule).or_default() += count;
        }
    }

    pub fn positions(&self) -> Vec<(Upstream, Cursor)> {
        self.lanes.values().map(|lane| (lane.upstream.clone(), lane.cursor.clone())).collect()
    }

    /// Shows readers a commit, whose first reading was accepted at `first_ms`.
    pub fn publish(&mut self, end: Location, tally: &Tally, first_ms: u64) {
        let before = std::mem::replace(&mut self.end, end);
        self.segments.insert(end.segment, end.offset);
        for lane in self.lanes.values_mut() {
            let caught_up = lane.cursor.place >= before.into();
            if tally.since(&self.tally, &lane.upstream) > 0 {
                if caught_up {
                    lane.cursor.accepted_ms = first_ms;
                }
                lane.wake.iter().for_each(|wake| wake());
            } else if caught_up {
                // An upstream that is down must not hold on to segments that have nothing for it.
                lane.cursor.place = end.into();
                lane.cursor.tally.clone_from(tally);
            }
        }
        self.tally.clone_from(tally);
        self.wake_those_far_behind();
    }

    pub fn wake_those_far_behind(&self) {
        self.lanes.values().filter(|lane| self.is_far_behind(lane)).flat_map(|lane| &lane.wake).for_each(|wake| wake());
    }

    /// Moves every upstream that is behind `cursor` up to it, charging it for what it passes.
    pub fn skip_to(&mut self, cursor: &Cursor) {
        let mut charges = Vec::new();
        for (name, lane) in self.lanes.iter_mut().filter(|(_, lane)| lane.cursor.place < cursor.place) {
            charges.push((name.clone(), cursor.tally.since(&lane.cursor.tally, &lane.upstream)));
            lane.cursor = cursor.clone();
        }
        for (name, count) in charges {
            self.positions_changed = true;
            self.drop_readings(&name, DropReason::SpoolFull, count);
        }
    }

    /// Follows the config. `configured` are its sources. A new name starts at `oldest`.
    pub fn set_upstreams(&mut self, upstreams: &[Upstream], configured: &BTreeSet<String>, oldest: &Cursor) {
        let mut old = std::mem::take(&mut self.lanes);
        let lanes = |upstream: &Upstream| {
            [Lane::Readings, Lane::Alerts].map(|lane| Upstream { name: lane.key(&upstream.name), ..upstream.clone() })
        };
        for upstream in upstreams.iter().flat_map(lanes) {
            let fresh = || Position { upstream: upstream.clone(), cursor: oldest.clone(), wake: None };
            let mut lane = old.remove(&upstream.name).unwrap_or_else(fresh);
            let mut upstream = upstream;
            if let Some(sources) = &mut upstream.sources {
                // What was accepted for this upstream still goes to it, also if its source is renamed or gone.
                let owed = self.tally.sources_since(&lane.cursor.tally, &lane.upstream);
                sources.extend(owed.filter(|source| !configured.contains(*source)).map(String::from));
            }
            let lost = self
                .tally
                .since(&lane.cursor.tally, &lane.upstream)
                .saturating_sub(self.tally.shared_since(&lane.cursor.tally, [&lane.upstream, &upstream]));
            self.drop_readings(&upstream.name, DropReason::UpstreamRemoved, lost);
            self.positions_changed |= lost > 0;
            lane.upstream = upstream.clone();
            self.lanes.insert(upstream.name.clone(), lane);
        }
        for (name, lane) in old {
            self.positions_changed = true;
            self.drop_readings(
                &name,
                DropReason::UpstreamRemoved,
                self.tally.since(&lane.cursor.tally, &lane.upstream),
            );
        }
    }
}
