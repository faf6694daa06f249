//! What the store is told by the config.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use edge_codec::Format;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum DedupMode {
    Exact,
    Newest,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum WhenFull {
    Block,
    DropOldest,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Settings {
    /// Stored with each reading, whose identity must outlive a restore on another gateway.
    pub gateway: String,
    pub dedup_mode: DedupMode,
    pub horizon: Duration,
    pub dedup_max_bytes: u64,
    pub max_devices: usize,
    pub spool_max_bytes: u64,
    pub when_full: WhenFull,
    pub checkpoint_interval: Duration,
    /// How long delivered segments stay, while there is room.
    pub keep: Duration,
    /// How long an upstream waits for a clock that has not been set.
    pub max_clock_wait: Duration,
    pub dead_letters_max_bytes: u64,
    pub sources: BTreeSet<String>,
    /// Those of the sources that make their readings from those of others. None may feed itself, by any way.
    pub derived: BTreeMap<String, Derived>,
    pub rules: BTreeSet<String>,
    pub upstreams: Vec<Upstream>,
    pub trial: Trial,
    /// The formats in use, which stand in for a damaged copy in the spool.
    pub formats: Vec<Arc<Format>>,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            gateway: String::new(),
            dedup_mode: DedupMode::Exact,
            horizon: Duration::from_hours(24),
            dedup_max_bytes: 256 << 20,
            max_devices: 1_000_000,
            spool_max_bytes: 1 << 30,
            when_full: WhenFull::Block,
            checkpoint_interval: Duration::from_mins(5),
            keep: Duration::ZERO,
            max_clock_wait: Duration::from_mins(1),
            dead_letters_max_bytes: 32 << 20,
            sources: BTreeSet::new(),
            derived: BTreeMap::new(),
            rules: BTreeSet::new(),
            upstreams: Vec::new(),
            trial: Trial::default(),
            formats: Vec::new(),
        }
    }
}

impl Settings {
    /// At most an eighth of the spool, and never more than about a thousand files.
    pub(crate) fn segment_bytes(&self) -> u64 {
        (self.spool_max_bytes / 8)
            .min(16 << 20)
            .max(self.spool_max_bytes / 1024)
    }

    pub(crate) fn horizon_ms(&self) -> u64 {
        self.horizon.as_millis() as u64
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Upstream {
    pub name: String,
    /// `None` takes every source.
    pub sources: Option<BTreeSet<String>>,
    pub required: bool,
    /// If it has no position yet, it takes over that of this name.
    #[serde(skip)]
    pub renamed_from: Option<String>,
    /// If it has none at all, it begins with what is accepted from now on.
    #[serde(skip)]
    pub starts_at_latest: bool,
}

/// What is needed to take a config back. With the default, held positions go back to their upstreams.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Trial {
    /// The upstreams that the config on trial removes or sends elsewhere, as they were. A copy of each one's
    /// position is held, and is owed all that it would have been.
    pub held: Vec<Upstream>,
    /// The names that only an unconfirmed config has had. When one goes, only what no other is owed is dropped.
    pub unconfirmed: BTreeSet<String>,
    /// The last config on trial was confirmed, so positions that are still held are given up.
    pub is_confirmed: bool,
    /// The config is the fallback, which runs only until the real one is valid again. So the positions of upstreams that it lacks stay as they are.
    pub is_fallback: bool,
}

impl Upstream {
    /// Required, and takes every source.
    pub fn new(name: &str) -> Upstream {
        Upstream {
            name: name.into(),
            sources: None,
            required: true,
            renamed_from: None,
            starts_at_latest: false,
        }
    }
}

/// A source that makes readings from those of others, after dedup and rules.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Derived {
    pub from: BTreeSet<String>,
    pub kind: DerivedKind,
    /// For how many devices it keeps windows or values. Only the simulation changes it.
    #[doc(hidden)]
    pub max_devices: usize,
}

impl Derived {
    pub fn new(from: BTreeSet<String>, kind: DerivedKind) -> Derived {
        Derived {
            from,
            kind,
            max_devices: 1_000_000,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum DerivedKind {
    Aggregate {
        /// Whole milliseconds, at least one.
        window: Duration,
        grace: Duration,
        functions: BTreeSet<Function>,
    },
    Changes {
        deadband: Deadband,
        max_silence: Duration,
    },
}

/// What a summary says of each number. Their order is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Function {
    Mean,
    Min,
    Max,
    First,
    Last,
    Sum,
}

impl Function {
    pub const ALL: [(&str, Function); 6] = [
        ("mean", Function::Mean),
        ("min", Function::Min),
        ("max", Function::Max),
        ("first", Function::First),
        ("last", Function::Last),
        ("sum", Function::Sum),
    ];
}

/// By how much a number may differ without counting as changed.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Deadband {
    All(f64),
    /// Other fields are not compared.
    Fields(BTreeMap<String, f64>),
}

/// The source of alerts that no frame has raised. Every upstream gets them.
pub(crate) const NOTICE_SOURCE: &str = "";

/// Each upstream has a position among the readings and another among the alerts, so that alerts can overtake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Readings,
    Alerts,
}

impl Lane {
    /// The key under which this lane of a source or an upstream is stored. No name holds a control character.
    pub(crate) fn key(self, name: &str) -> String {
        if self == Lane::Alerts {
            format!("\u{1}{name}")
        } else {
            name.into()
        }
    }

    pub(crate) fn of(key: &str) -> (Lane, &str) {
        key.strip_prefix('\u{1}')
            .map_or((Lane::Readings, key), |name| (Lane::Alerts, name))
    }
}

/// What decoding a source's frames needs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Source {
    pub name: String,
    pub format: Arc<Format>,
    pub device_prefix: String,
    pub dedup_also: Vec<DedupAlso>,
    /// Whether a frame of no declared message becomes a dead letter, rather than being ignored.
    pub keep_unmatched: bool,
    /// What the readings of one frame may take, if its format does not keep frames. They must fit into the spool.
    pub max_row_bytes: usize,
}

impl Source {
    pub fn new(name: &str, format: Arc<Format>) -> Source {
        Source {
            name: name.into(),
            format,
            device_prefix: String::new(),
            dedup_also: Vec::new(),
            keep_unmatched: false,
            max_row_bytes: edge_codec::MAX_ROW_BYTES,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum DedupAlso {
    Content,
    Field(String),
}
