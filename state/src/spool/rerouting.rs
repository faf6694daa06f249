//! How the positions follow a new config: renames, a config on trial, and upstreams that come and go.

use std::collections::BTreeMap;

use crate::format::position::Cursor;
use crate::settings::{Lane, Settings, Upstream};
use crate::spool::accounts::DropReason;
use crate::spool::lanes::{Lanes, Position};
use crate::spool::purpose::{self, Purpose};
use crate::spool::routing::Reload;

type Positions = BTreeMap<String, Position>;

#[derive(Default)]
pub(super) struct Rerouted {
    pub has_changed: bool,
    /// A position has passed to another key, which a later config could not work out again.
    pub has_moved: bool,
}

fn in_both_lanes(upstreams: &[Upstream]) -> impl Iterator<Item = (&Upstream, Lane)> {
    (upstreams.iter()).flat_map(|upstream| [(upstream, Lane::Readings), (upstream, Lane::Alerts)])
}

fn insert(positions: &mut Positions, key: String, mut position: Position) {
    position.route.key.clone_from(&key);
    position.route_version += 1;
    positions.insert(key, position);
}

/// Gives the positions of `renamed_from`, with its resends, to an upstream that has none.
fn follow_renames(old: &mut Positions, upstreams: &[Upstream]) -> bool {
    let mut has_moved = false;
    for (upstream, lane) in in_both_lanes(upstreams) {
        let (key, from) = (lane.key(&upstream.name), upstream.renamed_from.as_ref());
        if let (Some(from), false) = (from.map(|from| lane.key(from)), old.contains_key(&key)) {
            let moving = Vec::from_iter(old.extract_if(.., |key, _| purpose::split(key).0 == from));
            for (old_key, position) in moving {
                insert(old, format!("{key}{}", &old_key[from.len()..]), position);
                has_moved = true;
            }
        }
    }
    has_moved
}

impl Lanes {
    /// A new name starts at `oldest`.
    pub(super) fn set_upstreams(
        &mut self,
        settings: &Settings,
        reload: &Reload,
        oldest: &Cursor,
    ) -> Rerouted {
        let routes = |all: &Positions| Vec::from_iter(all.values().map(|it| it.route.clone()));
        let (before, mut old) = (routes(&self.positions), std::mem::take(&mut self.positions));
        let (mut has_moved, ended) = self.follow_trial(&mut old, settings, reload, oldest);
        has_moved |= follow_renames(&mut old, &settings.upstreams);

        let mut added = Vec::new();
        for (upstream, lane) in in_both_lanes(&settings.upstreams) {
            match old.remove(&lane.key(&upstream.name)) {
                Some(position) => self.keep(position, upstream, reload),
                None => added.push((upstream, lane)),
            }
        }
        if settings.trial.is_fallback {
            self.positions.append(&mut old);
        }
        for (key, resend) in old.extract_if(.., |key, _| purpose::split(key).1 == Purpose::Resend) {
            let own_key = purpose::split(&key).0;
            if self.positions.contains_key(own_key) || self.is_held(own_key) {
                self.positions.insert(key, resend);
            }
        }
        for added in added {
            let position = self.first_position(added, old.values(), reload, oldest);
            self.positions.insert(position.route.key.clone(), position);
        }

        for (key, removed) in &old {
            let given_up = if self.is_held(key) {
                0
            } else if settings.trial.unconfirmed.contains(Lane::of(key).1) {
                let others = self.positions.values().map(|other| &other.route);
                reload.given_up(&removed.route, others, &removed.cursor)
            } else {
                reload.given_up(&removed.route, None, &removed.cursor)
            };
            self.accounts
                .count_dropped(key, DropReason::UpstreamRemoved, given_up);
        }
        let (given_up, undone) = match settings.trial.is_confirmed {
            true => (ended, Vec::new()),
            false => (Vec::new(), ended),
        };
        for Position { route, cursor, .. } in undone {
            let others = self.positions.values().map(|other| &other.route);
            let count = reload.given_up(&route, others, &cursor);
            self.accounts
                .count_dropped(&route.key, DropReason::UpstreamRemoved, count);
        }
        for held in given_up {
            let key = purpose::split(&held.route.key).0;
            let renamed = settings
                .upstreams
                .iter()
                .find(|it| it.renamed_from.as_deref() == Some(Lane::of(key).1));
            let heir = renamed.map_or(key.into(), |renamed| held.route.lane().key(&renamed.name));
            let route = self.positions.get(&heir).map(|position| &position.route);
            let count = reload.given_up(&held.route, route, &held.cursor);
            self.accounts
                .count_dropped(key, DropReason::UpstreamRemoved, count);
        }
        Rerouted {
            has_changed: has_moved || before != routes(&self.positions),
            has_moved,
        }
    }

    fn is_held(&self, own_key: &str) -> bool {
        self.positions.contains_key(&purpose::held_key(own_key))
    }

    /// Holds the positions that the trial asks for, and says whether any has come or gone. After a confirmation it
    /// returns the others that were held. Otherwise those go back into `old`, and it returns what they replace.
    fn follow_trial(
        &mut self,
        old: &mut Positions,
        settings: &Settings,
        reload: &Reload,
        oldest: &Cursor,
    ) -> (bool, Vec<Position>) {
        let (trial, mut has_moved) = (&settings.trial, false);
        let is_removed = |position: &&Position| {
            let (key, purpose) = purpose::split(&position.route.key);
            let mut named = settings.upstreams.iter().chain(&trial.held);
            purpose == Purpose::Delivery && named.all(|upstream| upstream.name != Lane::of(key).1)
        };
        for (upstream, lane) in in_both_lanes(&trial.held) {
            let own_key = lane.key(&upstream.name);
            let key = purpose::held_key(&own_key);
            has_moved |= !old.contains_key(&key);
            let copy = old
                .get(&own_key)
                .map(|own| Position::new(own.route.clone(), own.cursor.clone()));
            // The config before the trial may have ended before it had saved a position.
            let mut held = old.remove(&key).or(copy).unwrap_or_else(|| {
                let removed = old.values().filter(is_removed);
                self.first_position((upstream, lane), removed, reload, oldest)
            });
            held.route = reload.kept_route(upstream, &held.route, &held.cursor);
            insert(&mut self.positions, key, held);
        }
        let ended = old.extract_if(.., |key, _| purpose::split(key).1 == Purpose::Held);
        let ended = Vec::from_iter(ended.map(|(_, position)| position));
        has_moved |= !ended.is_empty();
        if trial.is_confirmed {
            return (has_moved, ended);
        }
        let mut replaced = Vec::new();
        for mut held in ended {
            let own_key = purpose::split(&held.route.key).0.to_owned();
            if let Some(mut own) = old.remove(&own_key) {
                (held.wake, held.route_version) = (own.wake.take(), own.route_version);
                replaced.push(own);
            }
            insert(old, own_key, held);
        }
        (has_moved, replaced)
    }

    fn keep(&mut self, mut position: Position, upstream: &Upstream, reload: &Reload) {
        let route = reload.kept_route(upstream, &position.route, &position.cursor);
        if route != position.route {
            if !self.is_held(&route.key) {
                let given_up = reload.given_up(&position.route, Some(&route), &position.cursor);
                self.accounts
                    .count_dropped(&route.key, DropReason::UpstreamRemoved, given_up);
            }
            // One that takes every source reads on as before, whatever its debts.
            position.route_version +=
                u64::from(route.sources.is_some() || position.route.sources.is_some());
            position.route = route;
        }
        self.positions.insert(position.route.key.clone(), position);
    }

    fn first_position<'a>(
        &self,
        (upstream, lane): (&Upstream, Lane),
        removed: impl Iterator<Item = &'a Position> + Clone,
        reload: &Reload,
        oldest: &Cursor,
    ) -> Position {
        let removed = removed.filter(|old| old.route.lane() == lane);
        let route = reload.added_route(
            upstream,
            lane,
            removed.clone().map(|old| (&old.route, &old.cursor)),
        );
        // It may be a removed one under another name, whose backlog it must then get.
        let latest = removed
            .map(|old| old.cursor.clone())
            .min_by_key(|cursor| cursor.place);
        let cursor = match upstream.starts_at_latest {
            false => oldest.clone(),
            true => latest.unwrap_or(Cursor {
                place: self.end.into(),
                counts: self.counts.clone(),
                ..oldest.clone()
            }),
        };
        Position::new(route, cursor)
    }
}
