//! Every durable byte of edge-agent: spool, dedup, checkpoints, dead letters and savepoints.
//!
//! An [`Intake`] turns a partition's bytes into [`Chunk`]s. The [`Store`] dedups and commits them.
//! A [`Reader`] hands the committed readings to an upstream, and the [`Ledger`] keeps the accounts.
//!
//! Invariants:
//! - The spool is the authority. Losing any other file may cause repeats, never loss.
//! - Readers see only what has been fsynced, and dedup state is never saved ahead of that.
//! - No file is appended to after a restart, so a torn tail needs no repair.
//! - A segment is deleted only once every upstream is past it, or has been charged for it.
//! - Nothing here knows a protocol, or takes the time from a wall clock.

mod cache;
mod checkpoint;
mod dedup;
mod disk;
mod error;
mod folder;
mod intake;
mod judge;
mod key;
mod ledger;
mod letters;
mod position;
mod record;
mod recovery;
mod savepoint;
mod settings;
mod spool;
mod store;
mod upkeep;

pub use cache::CacheEntry;
pub use checkpoint::{Checkpoint, CheckpointOutcome};
pub use dedup::{DeviceList, KnownDevice};
#[cfg(feature = "simulation")]
pub use disk::simulated::{Faults, SimulatedDisk};
pub use error::Error;
pub use folder::Folder;
pub use intake::{Chunk, Intake, Origin};
pub use judge::{Judge, Ruling, Subject};
pub use ledger::{Account, DropReason, Ledger, Progress};
pub use letters::{Letter, LetterId, read_letters};
pub use position::{Cursor, FileMark, StreamId};
pub use savepoint::{Snapshot, restore, save};
pub use settings::{DedupAlso, DedupMode, Lane, Settings, Source, Upstream, WhenFull};
pub use spool::reader::{Reader, export};
pub use spool::stored::Stored;
pub use store::{Admission, Store, Vitals};
