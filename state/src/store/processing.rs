//! What happens to a new reading on its way into the next commit: the rules, and then the derived sources.

use std::time::Duration;

use super::Store;
use super::commit::Admission;
use super::processor::{self, Effects, Processor, TIMER_BYTES};
use crate::derived::Output;
use crate::error::Result;
use crate::intake::chunk::Chunk;
use crate::spool::pending::Addition;
use crate::spool::verdict::{Verdict, Verdicts};
use crate::stream_id::StreamId;

/// What closing idle windows adds to a commit at a time, and so how long it keeps intake waiting.
const MAX_SWEEP_BYTES: u64 = 128 << 10;

impl Store {
    /// The processor sees every new reading from now on.
    pub fn set_processor(&mut self, processor: Option<Box<dyn Processor>>) {
        self.processor = processor;
        self.run_processor(|processor, effects, _| processor.on_start(effects));
    }

    /// Adds those of the chunk's readings that are no repeats, as those of the `derived` source or else of the
    /// chunk's own. All that they cause follows in the same record.
    pub(super) fn add_readings(
        &mut self,
        derived: Option<&str>,
        chunk: &Chunk,
        verdicts: &mut Verdicts,
        same_record: bool,
    ) {
        let source = derived.unwrap_or(chunk.source());
        let emitted = self.run_processor(|processor, effects, identity| {
            if processor.sees_readings() {
                processor::process(processor, (derived, chunk), identity, verdicts, effects);
            }
        });
        let is_alarm = |(_, verdict): &(u32, Verdict)| verdict.raised | verdict.cleared != 0;
        self.has_pending_alarm |= verdicts.of_rules.iter().any(is_alarm);
        let (aggregates, outputs) =
            (self.derived).feed((source, chunk, verdicts), &mut self.keyed, self.now_ms);
        let addition = Addition {
            chunk,
            source,
            aggregates: &aggregates,
            verdicts,
            rule_names: (self.processor.as_ref()).map_or(&[], |processor| processor.rule_names()),
            emitted: derived.is_some(),
            same_record,
        };
        self.spool.add(addition, self.now_ms);
        emitted
            .iter()
            .for_each(|chunk| self.add_emitted(chunk, true));
        for output in outputs {
            match output {
                Output::Passed { source, but } => self.add_derived(&source, chunk, but),
                Output::Summaries(chunk) => self.add_derived(chunk.source(), &chunk, Vec::new()),
            }
        }
    }

    fn add_derived(&mut self, source: &str, chunk: &Chunk, left_out: Vec<u32>) {
        self.derived
            .note_made(source, chunk.readings() - left_out.len() as u64);
        let mut verdicts = Verdicts {
            repeats: left_out,
            ..Verdicts::default()
        };
        self.add_readings(Some(source), chunk, &mut verdicts, true);
    }

    /// Gives the chunks that it has emitted.
    fn run_processor(
        &mut self,
        run: impl FnOnce(&mut dyn Processor, &mut Effects, (&str, StreamId, u64)),
    ) -> Vec<Chunk> {
        let Some(processor) = &mut self.processor else {
            return Vec::new();
        };
        let mut effects = Effects {
            keyed: &mut self.keyed,
            devices: self.dedup.devices(),
            now_ms: self.now_ms,
            held_back_ms: self.held_back_ms,
            emitted: Vec::new(),
            added_bytes: 0,
        };
        let identity = self.spool.pending().next_identity();
        run(&mut **processor, &mut effects, identity);
        effects.emitted
    }

    pub(super) fn add_emitted(&mut self, chunk: &Chunk, same_record: bool) {
        let mut verdicts = Verdicts::default();
        let only_an_alert = Verdict {
            drop: true,
            alerts: 1,
            ..Verdict::default()
        };
        (verdicts.of_rules).extend(chunk.notice.is_some().then_some((0, only_an_alert)));
        let addition = Addition {
            chunk,
            source: chunk.source(),
            aggregates: &[],
            verdicts: &verdicts,
            rule_names: chunk.notice.as_slice(),
            emitted: true,
            same_record,
        };
        self.spool.add(addition, self.now_ms);
    }

    /// Whether the next commit raises or clears an alarm.
    pub(crate) fn has_pending_alarm(&self) -> bool {
        self.has_pending_alarm
    }

    fn until(&self, due_ms: u64) -> Duration {
        Duration::from_millis(due_ms.saturating_sub(self.now_ms))
    }

    /// How long until the processor's timer is due.
    pub(crate) fn timer_due_in(&self) -> Option<Duration> {
        Some(self.until(self.processor.as_ref()?.next_timer_ms()?))
    }

    /// Calls the processor's timer, or says why what it may add has no room.
    pub(crate) fn run_timer(&mut self) -> Result<Option<Admission>> {
        let refusal = self.reserve(TIMER_BYTES, 0)?;
        if refusal.is_none() {
            let emitted = self.run_processor(|processor, effects, _| processor.on_timer(effects));
            emitted
                .iter()
                .for_each(|chunk| self.add_emitted(chunk, true));
        }
        Ok(refusal)
    }

    /// How long until windows may have been idle for long enough.
    pub(crate) fn sweep_due_in(&self) -> Option<Duration> {
        Some(self.until(self.derived.due_ms()?))
    }

    /// Closes some of those windows, or says why their summaries have no room.
    pub(crate) fn sweep(&mut self) -> Result<Option<Admission>> {
        let bytes = MAX_SWEEP_BYTES.min(self.settings.spool_max_bytes / 32);
        // The summaries may feed other derived sources.
        let refusal = self.reserve(2 * bytes, 0)?;
        if refusal.is_none() {
            for chunk in self.derived.sweep(&mut self.keyed, self.now_ms, bytes) {
                self.add_derived(chunk.source(), &chunk, Vec::new());
            }
        }
        Ok(refusal)
    }

    /// From now on every window of an `aggregate` closes at once. Says whether all summaries are committed.
    pub fn drain_windows(&mut self) -> bool {
        self.derived.drain();
        self.derived.due_ms().is_none() && !self.has_pending_records()
    }
}
