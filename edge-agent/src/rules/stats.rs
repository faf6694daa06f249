//! What a rule has done, and whether it works.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tracing::warn;

use super::expression::Unevaluated;

/// This many failures in a row are a problem.
const FAILURES_IN_A_ROW: u64 = 20;
/// A rule is switched off once it has been cut short this often. Each thousand other evaluations forgive one time.
const MAX_CUT_SHORT: u64 = 20;
const FORGIVEN_AFTER: u64 = 1000;

/// The counts outlive a reload.
#[derive(Default)]
pub struct RuleStats {
    pub matches: AtomicU64,
    pub errors: AtomicU64,
    pub alerts: AtomicU64,
    errors_in_a_row: AtomicU64,
    /// Each evaluation that is cut short adds `FORGIVEN_AFTER`, and each other takes one off.
    overspending: AtomicU64,
    error: Mutex<String>,
    raised: Mutex<Raised>,
}

/// How many devices have an alarm raised, and some or all of them.
#[derive(Default)]
pub struct Raised {
    pub count: usize,
    pub devices: BTreeSet<String>,
}

impl RuleStats {
    /// One that cannot be evaluated does not match.
    pub(super) fn evaluate(
        &self,
        name: &str,
        when: impl FnOnce() -> Result<bool, Unevaluated>,
    ) -> bool {
        self.try_matching(name, when) == Some(true)
    }

    pub(super) fn try_matching(
        &self,
        name: &str,
        when: impl FnOnce() -> Result<bool, Unevaluated>,
    ) -> Option<bool> {
        let holds = self.try_evaluating(name, when)?;
        if holds {
            self.matches.fetch_add(1, Relaxed);
        }
        Some(holds)
    }

    pub(super) fn try_evaluating(
        &self,
        name: &str,
        when: impl FnOnce() -> Result<bool, Unevaluated>,
    ) -> Option<bool> {
        let overspending = self.overspending.load(Relaxed);
        let outcome = if self.is_switched_off() {
            Err(Unevaluated::TooCostly)
        } else {
            when()
        };
        let is_cut_short = matches!(outcome, Err(Unevaluated::TooCostly));
        self.overspending.store(
            if is_cut_short {
                overspending + FORGIVEN_AFTER
            } else {
                overspending.saturating_sub(1)
            },
            Relaxed,
        );
        let reason = match outcome {
            Ok(holds) => {
                self.errors_in_a_row.store(0, Relaxed);
                return Some(holds);
            }
            Err(reason) => reason,
        };
        if (self.errors.fetch_add(1, Relaxed) + 1).is_power_of_two() {
            warn!(
                "rule {name} cannot be evaluated for a reading, so it does not match it: {reason}"
            );
        }
        if self.errors_in_a_row.fetch_add(1, Relaxed) + 1 == FAILURES_IN_A_ROW {
            *self.error.lock().unwrap_or_else(PoisonError::into_inner) =
                reason.to_string().chars().take(300).collect();
        }
        None
    }

    pub fn raised(&self) -> MutexGuard<'_, Raised> {
        self.raised.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_switched_off(&self) -> bool {
        self.overspending.load(Relaxed) >= MAX_CUT_SHORT * FORGIVEN_AFTER
    }

    /// The rest of a sentence that begins with the rule's name.
    pub fn problem(&self) -> Option<String> {
        if self.is_switched_off() {
            return Some("is too costly, and is switched off until it is changed".into());
        }
        (self.errors_in_a_row.load(Relaxed) >= FAILURES_IN_A_ROW).then(|| {
            let error = self.error.lock().unwrap_or_else(PoisonError::into_inner);
            format!(
                "could not be evaluated for any of its last {FAILURES_IN_A_ROW} readings: {error}"
            )
        })
    }

    /// The rule has been changed.
    pub fn forget_failures(&self) {
        self.errors_in_a_row.store(0, Relaxed);
        self.overspending.store(0, Relaxed);
    }
}
