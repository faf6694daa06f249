//! What the ledger holds under its lock, and the entries that the commit thread makes in it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use edge_codec::{Format, FormatId};
use tracing::warn;

use crate::ledger::{Account, DropReason, Wake};
use crate::letters::Letter;
use crate::position::{Cursor, Location, Tally};
use crate::settings::{Lane, Upstream};

pub(crate) struct Position {
    pub upstream: Upstream,
    pub cursor: Cursor,
    pub wake: Option<Wake>,
}

#[derive(Default)]
pub(crate) struct Books {
    /// Committed sizes, by number.
    pub segments: BTreeMap<u64, u64>,
    pub end: Location,
    pub tally: Tally,
    pub lanes: BTreeMap<String, Position>,
    /// Also of upstreams that were removed.
    pub accounts: BTreeMap<String, Account>,
    pub formats: HashMap<FormatId, Arc<Format>>,
    pub spool_max_bytes: u64,
    pub positions_changed: bool,
    /// The commit thread waits for room, and so for any progress.
    pub awaits_room: bool,
    pub letters: Vec<Letter>,
}

impl Books {
    pub fn new(segments: BTreeMap<u64, u64>, end: Location, tally: Tally, positions: Vec<(Upstream, Cursor)>) -> Books {
        let lane =
            |(upstream, cursor): (Upstream, Cursor)| (upstream.name.clone(), Position { upstream, cursor, wake: None });
        Books { segments, end, tally, lanes: positions.into_iter().map(lane).collect(), ..Books::default() }
    }

    pub fn letter_bytes(&self) -> usize {
        self.letters.iter().map(|waiting| size_of::<Letter>() + waiting.bytes.len()).sum()
    }

    /// The bytes of the spool from this place on.
    pub fn bytes_from(&self, from: Location) -> u64 {
        let after = |(&number, &size): (&u64, &u64)| {
            if number == from.segment { size.saturating_sub(from.offset) } else { size }
        };
        self.segments.range(from.segment..).map(after).sum()
    }

    pub fn is_far_behind(&self, lane: &Position) -> bool {
        self.awaits_room || self.bytes_from(lane.cursor.place.record) > self.spool_max_bytes / 2
    }

    pub fn account(&mut self, upstream: &str) -> &mut Account {
        self.accounts.entry(upstream.into()).or_default()
    }

    pub fn drop_readings(&mut self, upstream: &str, reason: DropReason, count: u64) {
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
