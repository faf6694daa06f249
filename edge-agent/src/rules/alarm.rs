//! A rule with `for` or `clear_when`. The store keeps its state; this evaluates it, and lists what is raised.

use std::sync::Arc;
use std::time::Duration;

use edge_state::{Alarm, Condition, Effects, Transition};

use super::expression::Expression;
use super::stats::RuleStats;
use super::subject::Subject;

const MAX_LISTED: usize = 100;

pub(super) struct AlarmRule {
    name: String,
    alarm: Alarm,
    when: Expression,
    clear_when: Option<Expression>,
    stats: Arc<RuleStats>,
}

impl AlarmRule {
    pub fn new(
        name: &str,
        (when, clear_when): (Expression, Option<Expression>),
        delay: Duration,
        stats: Arc<RuleStats>,
    ) -> AlarmRule {
        AlarmRule {
            name: name.into(),
            alarm: Alarm::new(name, delay, clear_when.is_some()),
            when,
            clear_when,
            stats,
        }
    }

    pub fn update(&self, subject: &mut Subject, effects: &mut Effects) -> Option<Transition> {
        let new = subject.new;
        let holds = |condition| match condition {
            Condition::Raises => self
                .stats
                .try_matching(&self.name, || subject.meets(&self.when)),
            Condition::Clears => {
                let clear_when = self.clear_when.as_ref()?;
                self.stats
                    .try_evaluating(&self.name, || subject.meets(clear_when))
            }
            _ => None,
        };
        let device = new.naming.device(&new.reading);
        let transition = self.alarm.update((new, &device), holds, effects)?;
        let mut raised = self.stats.raised();
        raised.count = self.alarm.raised(effects).0;
        if transition == Transition::Cleared {
            raised.devices.remove(&device);
        } else if raised.devices.len() < MAX_LISTED {
            raised.devices.insert(device);
        }
        if raised.devices.len() < raised.count.min(MAX_LISTED) {
            drop(raised);
            self.list_raised(effects);
        }
        Some(transition)
    }

    pub fn list_raised(&self, effects: &Effects) {
        let ((count, devices), mut raised) = (self.alarm.raised(effects), self.stats.raised());
        (raised.count, raised.devices) =
            (count, devices.take(MAX_LISTED).map(String::from).collect());
    }
}
