//! Rules: what to drop, and what to raise an alert for.

mod expression;
pub mod silence;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use edge_state::{Judge, Ruling, Subject};
use edge_sync::Lookups;
use tracing::warn;

pub use self::expression::{DEVICE_VARIABLES, Expression, READING_VARIABLES, Scope};

/// Past this many devices in one rule's cooldown, further ones alert without it.
const MAX_COOLING: usize = 1_000_000;

#[derive(Clone, Debug, PartialEq)]
pub enum RuleConfig {
    Drop { when: Expression },
    Alert { when: Expression, cooldown: Duration },
    Silence { when: Option<Expression>, silent_for: Duration },
}

/// What a rule has done. It outlives a reload.
#[derive(Default)]
pub struct Record {
    pub matches: AtomicU64,
    pub errors: AtomicU64,
    pub alerts: AtomicU64,
    cooling: Mutex<Cooling>,
}

#[derive(Default)]
struct Cooling {
    /// By a hash of the device id: the running time of its last alert.
    alerted_ms: HashMap<u64, u64>,
    pruned_ms: u64,
}

impl Record {
    fn evaluate(&self, name: &str, when: &Expression, scope: &Scope) -> bool {
        let holds = when.holds(scope).unwrap_or_else(|reason| {
            if (self.errors.fetch_add(1, Relaxed) + 1).is_power_of_two() {
                warn!("rule {name} cannot be evaluated for a reading, so it does not match it: {reason}");
            }
            false
        });
        self.matches.fetch_add(holds.into(), Relaxed);
        holds
    }

    fn may_alert(&self, subject: &Subject, cooldown: Duration) -> bool {
        if cooldown.is_zero() {
            return true;
        }
        let Cooling { alerted_ms, pruned_ms } = &mut *self.cooling.lock().unwrap_or_else(PoisonError::into_inner);
        let cools = |since_ms: &u64| Duration::from_millis(subject.now_ms.saturating_sub(*since_ms)) < cooldown;
        if !cools(pruned_ms) {
            alerted_ms.retain(|_, at_ms| cools(at_ms));
            *pruned_ms = subject.now_ms;
        }
        let device = std::hash::BuildHasher::hash_one(alerted_ms.hasher(), subject.naming.device(&subject.reading));
        let may = !alerted_ms.get(&device).is_some_and(cools);
        if may && alerted_ms.len() < MAX_COOLING {
            alerted_ms.insert(device, subject.now_ms);
        }
        may
    }
}

/// The rules that look at each new reading, on the commit thread.
pub struct Bench {
    names: Vec<String>,
    /// An alert's cooldown, or `None` for a drop.
    rules: Vec<(Expression, Option<Duration>, Arc<Record>)>,
    variables: Vec<&'static str>,
    scope: Scope,
    tags: Arc<Lookups>,
}

impl Bench {
    /// `None` if no rule looks at readings, which then cost nothing extra.
    pub fn of<'a>(
        rules: impl Iterator<Item = (&'a String, &'a (RuleConfig, Arc<Record>))>,
        tags: &Arc<Lookups>,
    ) -> Option<Box<dyn Judge>> {
        let (names, rules): (Vec<String>, Vec<_>) = rules
            .filter_map(|(name, (rule, record))| match rule {
                RuleConfig::Drop { when } => Some((name.clone(), (when.clone(), None, record.clone()))),
                RuleConfig::Alert { when, cooldown } => {
                    Some((name.clone(), (when.clone(), Some(*cooldown), record.clone())))
                }
                RuleConfig::Silence { .. } => None,
            })
            .unzip();
        let variables = READING_VARIABLES
            .into_iter()
            .filter(|name| rules.iter().any(|(when, ..)| when.variables.contains(name)))
            .collect();
        (!names.is_empty())
            .then(|| Box::new(Bench { names, rules, variables, scope: Scope::new(), tags: tags.clone() }) as _)
    }
}

impl Judge for Bench {
    fn rule_names(&self) -> &[String] {
        &self.names
    }

    fn rule_on(&mut self, subject: &Subject) -> Ruling {
        self.scope.set_reading(&self.variables, subject, &self.tags);
        let mut ruling = Ruling::default();
        for (index, (when, cooldown, record)) in self.rules.iter().enumerate() {
            match (record.evaluate(&self.names[index], when, &self.scope), cooldown) {
                (true, None) => ruling.withhold = true,
                (true, Some(cooldown)) if record.may_alert(subject, *cooldown) => {
                    record.alerts.fetch_add(1, Relaxed);
                    ruling.alerts |= 1 << index;
                }
                _ => {}
            }
        }
        ruling
    }
}
