//! What each derived source does and is fed by, as it is stored. A start needs the last config's, since the windows of
//! a source that has left the config must still go the way that they would have gone.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::aggregate::Windowing;
use super::totals::Functions;
use crate::format::record::encode;
use crate::keyed::table::{Journal, KeyedState};
use crate::settings::{Deadband, DerivedKind};

const OWNER: &str = "derived";
/// Data folders hold this key, so it cannot follow the name of the type.
const KEY: &[u8] = b"recipes";

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum StoredKind {
    Aggregate(Windowing),
    /// With the deadband, or those of the fields, and `max_silence`.
    AnyChange(f64, Duration),
    ChangeOfFields(BTreeMap<String, f64>, Duration),
}

impl StoredKind {
    pub fn of(kind: &DerivedKind) -> StoredKind {
        match kind.clone() {
            DerivedKind::Aggregate {
                window,
                grace,
                functions,
            } => StoredKind::Aggregate(Windowing {
                length_ms: window.as_millis() as i64,
                grace_ms: grace.as_millis() as i64,
                functions: Functions::of(&functions),
            }),
            DerivedKind::Changes {
                deadband: Deadband::All(band),
                max_silence,
            } => StoredKind::AnyChange(band, max_silence),
            DerivedKind::Changes {
                deadband: Deadband::Fields(bands),
                max_silence,
            } => StoredKind::ChangeOfFields(bands, max_silence),
        }
    }
}

/// By name, each with its `from`.
pub(super) type StoredConfig = BTreeMap<String, (StoredKind, BTreeSet<String>)>;

pub(super) fn load(keyed: &KeyedState) -> StoredConfig {
    let stored = keyed.get(OWNER, KEY).map(postcard::from_bytes);
    stored.and_then(Result::ok).unwrap_or_default()
}

pub(super) fn stage(config: &StoredConfig, keyed: &mut KeyedState) {
    let mut bytes = Vec::new();
    encode(config, &mut bytes);
    if keyed.get(OWNER, KEY) != Some(&bytes) {
        keyed.stage(OWNER, KEY, Some(&bytes), None, Journal::Yes);
    }
}
