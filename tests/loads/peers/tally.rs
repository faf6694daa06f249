//! Compares millions of readings whatever their order. Sorting them, or a set, is too slow in a debug build.

use crate::fleet::Reading;

#[derive(Default)]
pub struct Tally {
    pub count: usize,
    /// A sum, since under XOR a reading that came twice more would cancel itself.
    hash_sum: u64,
}

impl Tally {
    pub fn of(readings: impl Iterator<Item = Reading>) -> Tally {
        let mut tally = Tally::default();
        for Reading {
            device,
            time_ms,
            values,
        } in readings
        {
            let mut hash = mix(mix(device) ^ time_ms as u64);
            for value in &values {
                hash = mix(hash ^ u64::from(value.to_bits()));
            }
            tally.count += 1;
            tally.hash_sum = tally.hash_sum.wrapping_add(hash);
        }
        tally
    }

    pub fn expect(&self, sent: &Tally) {
        assert!(
            self.count == sent.count,
            "readings were lost or repeated: {} arrived for {} distinct ones",
            self.count,
            sent.count
        );
        assert!(
            self.hash_sum == sent.hash_sum,
            "as many readings arrived as were sent, but not the same ones"
        );
    }
}

/// The last step of SplitMix64, in which each bit affects all others.
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ (bits >> 31)
}
