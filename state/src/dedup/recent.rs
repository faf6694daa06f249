//! The unsealed keys for which the device table has no room, with hash chains through them.
//!
//! Most keys are known to be new, so adding one searches nothing, and touches only a table that fits a processor's cache.

use crate::intake::key::{Key, mix};

/// A link holds a key's number plus one in its low bits. Above them, each key of the rest of its chain sets one mark.
const NUMBER_BITS: u32 = 22;
const NUMBER_MASK: u32 = (1 << NUMBER_BITS) - 1;
const MIN_CHAINS: usize = 256;
const MAX_KEYS_A_CHAIN: usize = 4;

pub(super) struct Recent {
    keys: Vec<Key>,
    /// The link to each chain's newest key, and from each key to the one before it.
    chains: Vec<u32>,
    links: Vec<u32>,
    seed: u64,
}

impl Recent {
    pub fn new(seed: u64) -> Recent {
        Recent {
            keys: Vec::new(),
            chains: vec![0; MIN_CHAINS],
            links: Vec::new(),
            seed,
        }
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// The key's chain, and its mark.
    #[inline]
    fn locate(&self, key: Key) -> (usize, u32) {
        let hash = mix(key.series.scatter(self.seed) ^ key.stamp as u64);
        let mark = ((hash >> 32) * u64::from(u32::BITS - NUMBER_BITS)) >> 32;
        (
            hash as usize & (self.chains.len() - 1),
            1 << NUMBER_BITS << mark,
        )
    }

    pub fn contains(&self, key: Key) -> bool {
        let (chain, mark) = self.locate(key);
        let mut link = self.chains[chain];
        while link & mark != 0 {
            let index = (link & NUMBER_MASK) as usize - 1;
            if self.keys[index] == key {
                return true;
            }
            link = self.links[index];
        }
        false
    }

    #[inline]
    pub fn insert(&mut self, key: Key) {
        self.link(key);
        self.keys.push(key);
        if self.keys.len() > self.chains.len() * MAX_KEYS_A_CHAIN {
            self.relink(self.chains.len() * 4);
        }
    }

    /// `key` is the first that has no link yet.
    #[inline]
    fn link(&mut self, key: Key) {
        let (chain, mark) = self.locate(key);
        let rest = self.chains[chain];
        self.links.push(rest);
        self.chains[chain] = rest & !NUMBER_MASK | mark | self.links.len() as u32;
    }

    #[inline(never)]
    fn relink(&mut self, chains: usize) {
        self.links.clear();
        self.chains.clear();
        self.chains.resize(chains, 0);
        (0..self.keys.len()).for_each(|index| self.link(self.keys[index]));
    }

    /// Lends the keys out to be added to and sorted. They are forgotten if `seal` succeeds.
    pub fn seal<T, E>(&mut self, seal: impl FnOnce(&mut Vec<Key>) -> Result<T, E>) -> Result<T, E> {
        let outcome = seal(&mut self.keys);
        if outcome.is_ok() {
            self.keys.clear();
        }
        let needed = (self.keys.len() / MAX_KEYS_A_CHAIN).next_power_of_two();
        self.relink(self.chains.len().max(needed));
        outcome
    }
}
