//! Sorts the keys of a seal in place, a byte of their series at a time. That takes about a third of the
//! time of comparing them, and no second copy.

use prefetch_index::prefetch_index;

use crate::intake::key::Key;

const BUCKETS: usize = 256;
/// Below this, comparing is quicker.
const MIN_KEYS: usize = 200;

#[inline]
pub(super) fn rank(key: &Key) -> u128 {
    u128::from(key.series.tag) << 64 | u128::from(key.series.id)
}

pub(super) fn sort(keys: &mut [Key]) {
    if keys.len() < MIN_KEYS {
        return keys.sort_unstable_by_key(|key| (rank(key), key.stamp));
    }
    let differing = keys
        .iter()
        .fold(0, |bits, key| bits | rank(key) ^ rank(&keys[0]));
    if differing == 0 {
        return keys.sort_unstable_by_key(|key| key.stamp);
    }
    let shift = differing.ilog2().saturating_sub(7);
    let bucket = |key: &Key| usize::from((rank(key) >> shift) as u8);
    let mut ends = [0; BUCKETS];
    keys.iter().for_each(|key| ends[bucket(key)] += 1);
    let (mut next, mut total) = ([0; BUCKETS], 0);
    for (start, end) in next.iter_mut().zip(&mut ends) {
        (*start, total) = (total, total + *end);
        *end = total;
    }
    let starts = next;
    // Each swap settles one key. Sweeping on, rather than following the key swapped in, keeps the swaps independent.
    while next != ends {
        for own in 0..BUCKETS {
            for at in next[own]..ends[own] {
                let home = &mut next[bucket(&keys[at])];
                prefetch_index(&*keys, *home + 4);
                keys.swap(at, *home);
                *home += 1;
            }
        }
    }
    starts
        .into_iter()
        .zip(ends)
        .for_each(|(start, end)| sort(&mut keys[start..end]));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::intake::key::Series;

    #[test]
    fn it_agrees_with_the_order_of_keys() {
        let mut random = fastrand::Rng::with_seed(1);
        for (tags, ids) in [
            (1, 1),
            (1, 3),
            (1, 5000),
            (1, u64::MAX),
            (3, 1 << 40),
            (u32::MAX, u64::MAX),
        ] {
            let key = |_| Key {
                series: Series {
                    tag: random.u32(..tags),
                    id: random.u64(..ids),
                },
                stamp: random.i64(-50..50),
            };
            let mut keys: Vec<Key> = (0..70_000).map(key).collect();
            let mut expected = keys.clone();
            expected.sort_unstable();
            sort(&mut keys);
            assert!(keys == expected, "with {tags} tags and {ids} ids");
        }
    }
}
