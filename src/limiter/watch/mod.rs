//! Looks at decisions for what is told later: who uses most, and who has reached a threshold or a ban.

mod leaders;
mod notices;

use std::sync::Arc;

pub(crate) use self::leaders::{Leader, Leaders};
pub(super) use self::notices::Notices;
use super::decision::Decision;
use crate::algorithm::Unit;
use crate::policy::{Node, Policy, Rule};
use crate::store::DecidedBy;

const MOST_BOARDS: usize = 32;

/// What is watched under one policy.
pub(super) struct Watchers {
    pub boards: Vec<Arc<Leaders>>,
    /// For each rule, the index of its board, if it has one.
    board_of: Box<[Option<u8>]>,
}

impl Watchers {
    /// Limits with the same name share a board, so that it covers all plans.
    pub(super) fn new(policy: &Policy) -> Self {
        let mut watchers = Self {
            boards: Vec::new(),
            board_of: vec![None; policy.rule_count()].into(),
        };
        let lasts = |rule: &Rule| {
            rule.limit()
                .is_some_and(|limit| limit.period.micros() >= Unit::Hour.micros())
        };
        let quotas = policy
            .rules()
            .filter(|(_, rule)| lasts(rule) && !rule.shadow && !rule.is_concurrent());
        let (named, unnamed): (Vec<_>, Vec<_>) =
            quotas.partition(|(_, rule)| !rule.name().is_empty());
        for (node, rule) in named.into_iter().chain(unnamed) {
            watchers.board_of[rule.index] = watchers.board_for(policy, node, rule);
        }
        watchers
    }

    fn board_for(&mut self, policy: &Policy, node: &Node, rule: &Rule) -> Option<u8> {
        let domain = &policy.domains()[node.domain].name;
        let name = if rule.name().is_empty() {
            &rule.label
        } else {
            rule.name()
        };
        let known = self
            .boards
            .iter()
            .position(|board| board.limit == name && board.domain == *domain);
        let index = known.unwrap_or(self.boards.len());
        if known.is_none() && index < MOST_BOARDS {
            self.boards.push(Arc::new(Leaders::new(domain, name)));
        }
        index.try_into().ok().filter(|_| index < MOST_BOARDS)
    }

    pub(super) fn look_at(&self, decision: &Decision, policy: &Policy, notices: &Notices) {
        let is_watched = |rule: &Rule| self.board_of[rule.index].is_some() || rule.has_extras();
        if !decision
            .plan
            .origins
            .iter()
            .filter_map(|origin| origin.rule)
            .any(is_watched)
        {
            return;
        }
        for decided in decision.charges() {
            let Some(rule) = decided.origin.rule else {
                continue;
            };
            if let Some(length) = decided.begins_a_ban {
                notices.note_ban(&decided, length, policy);
            }
            // Without Redis, a reading is only this replica's estimate.
            if decided.reading.decided_by != DecidedBy::Store {
                continue;
            }
            let held = decided.reading.held(&decided.charge.terms);
            if let Some(board) = self.board_of[rule.index] {
                self.boards[usize::from(board)].note(&decided, held);
            }
            for share in rule.notify_at() {
                notices.note_usage(&decided, held, *share, policy);
            }
        }
    }
}
