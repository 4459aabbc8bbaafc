//! How many replicas share Redis.

use std::sync::atomic::{AtomicU8, AtomicU16, Ordering};

/// After an outage, Redis has forgotten the replicas that have not come back yet. So a lower number
/// is believed only when it has been counted so many times in a row.
const COUNTS_BEFORE_FALLING: u8 = 5;

pub(super) struct Fleet {
    size: AtomicU16,
    lower_counts: AtomicU8,
}

impl Fleet {
    pub(super) fn new(size: u16) -> Self {
        Self {
            size: size.max(1).into(),
            lower_counts: 0.into(),
        }
    }

    pub(super) fn size(&self) -> u16 {
        self.size.load(Ordering::Relaxed)
    }

    /// Takes in one count. Only one task may call it.
    pub(super) fn count(&self, counted: u16) {
        let is_lower = counted < self.size();
        if is_lower && self.lower_counts.fetch_add(1, Ordering::Relaxed) + 1 < COUNTS_BEFORE_FALLING
        {
            return;
        }
        self.lower_counts.store(0, Ordering::Relaxed);
        self.size.store(counted.max(1), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rises_at_once_and_falls_only_after_five_counts_in_a_row() {
        let fleet = Fleet::new(2);
        let sizes = [3, 1, 1, 1, 1, 3, 2, 2, 2, 2, 2].map(|counted| {
            fleet.count(counted);
            fleet.size()
        });
        assert_eq!(sizes, [3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 2]);
    }
}
