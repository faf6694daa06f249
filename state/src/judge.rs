//! The place in the commit path where rules decide on new readings.

use edge_codec::{Naming, Reading};

use crate::intake::Chunk;
use crate::position::StreamId;

/// A reading that dedup has found new.
#[non_exhaustive]
pub struct Subject<'a> {
    pub reading: Reading<'a>,
    pub source: &'a str,
    pub naming: Naming<'a>,
    pub arrival_ns: i64,
    pub gateway: &'a str,
    pub stream: StreamId,
    pub seq: u64,
    /// Running time.
    pub now_ms: u64,
}

impl<'a> Subject<'a> {
    /// For trying rules on a reading that has no identity.
    pub fn outside_store(reading: Reading<'a>, source: &'a str, naming: Naming<'a>, arrival_ns: i64) -> Subject<'a> {
        Subject { reading, source, naming, arrival_ns, gateway: "", stream: StreamId::default(), seq: 0, now_ms: 0 }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Ruling {
    /// No upstream gets the reading. It still counts as seen.
    pub withhold: bool,
    /// Bit n raises an alert of the judge's rule n.
    pub alerts: u64,
}

pub trait Judge: Send {
    /// At most 64.
    fn rule_names(&self) -> &[String];
    fn rule_on(&mut self, subject: &Subject) -> Ruling;
}

/// What becomes of a chunk's readings, by ascending index.
#[derive(Default)]
pub(crate) struct Verdicts {
    pub repeats: Vec<u32>,
    pub rulings: Vec<(u32, Ruling)>,
}

impl Verdicts {
    pub fn clear(&mut self) {
        self.repeats.clear();
        self.rulings.clear();
    }

    /// Puts each new reading before the judge. The first has the identity given.
    pub fn rule(&mut self, judge: &mut dyn Judge, chunk: &Chunk, identity: (&str, StreamId, u64), now_ms: u64) {
        let (source, (gateway, stream, first_seq)) = (&*chunk.origin.source, identity);
        let naming = Naming { prefix: &source.device_prefix, fallback: chunk.fallback_device() };
        let frames = chunk.spans.iter().filter_map(|span| source.format.open(chunk.frame(span)).ok().flatten());
        let readings = (0u32..).zip(frames.flat_map(|frame| frame.readings()));
        let mut repeats = self.repeats.iter().peekable();
        for (seq, (index, reading)) in
            (first_seq..).zip(readings.filter(|(index, _)| repeats.next_if_eq(&index).is_none()))
        {
            let arrival_ns = chunk.arrival_ns;
            let subject = Subject { reading, source: &source.name, naming, arrival_ns, gateway, stream, seq, now_ms };
            self.rulings
                .extend(Some((index, judge.rule_on(&subject))).filter(|(_, ruling)| *ruling != Ruling::default()));
        }
    }
}
