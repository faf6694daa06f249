//! Sorts the keys of a seal.

use crate::key::Key;

pub(super) fn sort(keys: &mut [Key]) {
    keys.sort_unstable_by_key(|key| (u128::from(key.series.tag) << 64 | u128::from(key.series.id), key.stamp));
}
