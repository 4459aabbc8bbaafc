//! A ban: after so many refusals by one limit, its caller is refused for a time that grows.
//!
//! It is a counter of its own, whose capacity of one is in use while the caller is banned.

use super::limit::Limit;
use crate::model::clock::Micros;

/// Where one caller stands with a ban.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Conduct {
    /// The refusals that count toward the next ban.
    pub strikes: u32,
    /// The bans that are not forgotten yet, up to the number of lengths.
    pub bans: u32,
    /// When the strikes lapse, which is one period after the first.
    pub strikes_end: Micros,
    /// When the latest ban ends, or has ended.
    pub banned_until: Micros,
}

impl Conduct {
    /// The first number holds both counts: the bans lie above its lowest 32 bits.
    pub(super) fn from_numbers([counts, strikes_end, banned_until]: [u64; 3]) -> Self {
        let low_half = |number: u64| u32::try_from(number % (1 << 32)).unwrap_or_default();
        Self {
            strikes: low_half(counts),
            bans: low_half(counts >> 32),
            strikes_end,
            banned_until,
        }
    }

    pub(super) fn numbers(&self) -> [u64; 3] {
        let counts = u64::from(self.bans) << 32 | u64::from(self.strikes);
        [counts, self.strikes_end, self.banned_until]
    }

    pub(super) fn advanced(mut self, limit: &Limit, now: Micros) -> Self {
        if now >= self.strikes_end {
            (self.strikes, self.strikes_end) = (0, 0);
        }
        if now >= self.forgotten_at(limit) {
            (self.bans, self.banned_until) = (0, 0);
        }
        self
    }

    pub(super) fn is_banned(&self, now: Micros) -> bool {
        now < self.banned_until
    }

    fn forgotten_at(&self, limit: &Limit) -> Micros {
        match &limit.ban_times {
            Some(times) if self.bans > 0 => self.banned_until + times.forget_after.micros(),
            _ => 0,
        }
    }

    /// When nothing is held against the caller any more.
    pub(super) fn clear_at(&self, limit: &Limit) -> Micros {
        self.strikes_end.max(self.forgotten_at(limit))
    }

    /// Counts one refusal, unless the caller is banned already.
    pub(super) fn strike(&mut self, limit: &Limit, now: Micros) {
        let Some(times) = limit.ban_times.as_ref().filter(|_| !self.is_banned(now)) else {
            return;
        };
        if self.strikes == 0 {
            self.strikes_end = now + limit.period.micros();
        }
        self.strikes = self.strikes.saturating_add(1);
        if u64::from(self.strikes) < limit.count {
            return;
        }
        let index = (self.bans as usize).min(times.lengths.len() - 1);
        *self = Self {
            bans: u32::try_from(index + 1).unwrap_or(u32::MAX),
            banned_until: now + times.lengths[index].micros(),
            ..Self::default()
        };
    }

    /// Keeps the worse of two accounts of one caller. So hearing one twice changes nothing.
    pub(super) fn merge(&mut self, other: Self) {
        if (other.banned_until, other.strikes) > (self.banned_until, self.strikes) {
            *self = other;
        }
    }
}
