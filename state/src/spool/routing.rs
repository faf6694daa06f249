//! To whom readings are owed when the config changes.
//!
//! A reading is owed to the upstreams of the config that accepted it. Only two changes end that debt: removing the
//! upstream while adding none, and taking a source that still exists out of its `sources`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::format::position::{Counts, Cursor};
use crate::format::route::{NO_END, Route};
use crate::settings::{Derived, Lane, NOTICE_SOURCE, Upstream};

/// The moment at which one config follows another.
pub(crate) struct Reload<'a> {
    /// The sources of the new config.
    pub sources: &'a BTreeSet<String>,
    pub derived: &'a BTreeMap<String, Derived>,
    /// Those of earlier configs, whose chunks may still be in a queue, or whose windows are open.
    pub earlier_sources: &'a BTreeSet<String>,
    /// All that was accepted before it, committed or not.
    pub accepted: &'a Counts,
}

impl Reload<'_> {
    /// The new route of an upstream that keeps its name.
    pub fn kept_route(&self, upstream: &Upstream, old: &Route, cursor: &Cursor) -> Route {
        let mut route = self.new_route(upstream, old.lane());
        for (source, owed) in self.undelivered(old, cursor) {
            let has_left = !self.sources.contains(&source);
            if has_left || (old.debts.contains_key(&source) && !route.takes(&source)) {
                route.debts.insert(source, owed);
            }
        }
        route
    }

    /// The route of a new upstream. It may be one of the removed ones under another name.
    pub fn added_route<'a>(
        &self,
        upstream: &Upstream,
        lane: Lane,
        removed: impl Iterator<Item = (&'a Route, &'a Cursor)>,
    ) -> Route {
        let mut route = self.new_route(upstream, lane);
        for (old, cursor) in removed.filter(|(old, _)| old.lane() == lane) {
            for (source, owed) in self.undelivered(old, cursor) {
                if !self.sources.contains(&source) || !route.takes(&source) {
                    let debt = route.debts.entry(source).or_insert(owed.clone());
                    *debt = debt.start.min(owed.start)..debt.end.max(owed.end);
                }
            }
        }
        route
    }

    /// What a route has yet to deliver of what the earlier configs accepted, by source.
    fn undelivered(&self, route: &Route, cursor: &Cursor) -> BTreeMap<String, Range<u64>> {
        let counted = self.accepted.iter().map(|(key, _)| Lane::of(key).1);
        let sources = counted.chain(self.earlier_sources.iter().map(String::as_str));
        let debts = sources
            .filter(|source| *source != NOTICE_SOURCE)
            .map(|source| {
                let (key, owed) = (route.lane().key(source), route.owed(source));
                let more_may_come =
                    self.earlier_sources.contains(source) && !self.sources.contains(source);
                let end = if more_may_come {
                    NO_END
                } else {
                    self.accepted.of(&key)
                };
                (
                    source.into(),
                    owed.start.max(cursor.counts.of(&key))..owed.end.min(end),
                )
            });
        debts.filter(|(_, owed)| !owed.is_empty()).collect()
    }

    /// How many readings the old route had yet to deliver, and the best of the new ones will not.
    pub fn given_up<'a>(
        &self,
        old: &Route,
        new: impl IntoIterator<Item = &'a Route>,
        cursor: &Cursor,
    ) -> u64 {
        let new = Vec::from_iter(new.into_iter().filter(|new| new.lane() == old.lane()));
        let own = self
            .accepted
            .iter()
            .filter(|(key, _)| Lane::of(key).0 == old.lane());
        let lost = own.map(|(key, accepted)| {
            let source = Lane::of(key).1;
            let undelivered = overlap(old.owed(source), cursor.counts.of(key)..accepted);
            let size = |range: Range<u64>| range.end.saturating_sub(range.start);
            let kept = new
                .iter()
                .map(|new| size(overlap(undelivered.clone(), new.owed(source))));
            size(undelivered.clone()) - kept.max().unwrap_or(0)
        });
        lost.fold(0, u64::saturating_add)
    }

    /// With a derived source come the alerts of all that feed it.
    fn new_route(&self, upstream: &Upstream, lane: Lane) -> Route {
        let mut sources = upstream.sources.clone();
        if let (Some(sources), Lane::Alerts) = (&mut sources, lane) {
            let mut waiting = Vec::from_iter(sources.clone());
            while let Some(name) = waiting.pop() {
                let feeding = self.derived.get(&name).into_iter().flat_map(|it| &it.from);
                waiting.extend(
                    feeding
                        .filter(|name| sources.insert(name.to_string()))
                        .cloned(),
                );
            }
        }
        Route {
            key: lane.key(&upstream.name),
            sources,
            required: upstream.required,
            debts: BTreeMap::new(),
        }
    }
}

fn overlap(a: Range<u64>, b: Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}
