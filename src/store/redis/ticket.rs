//! One request while it waits for Redis.

use tokio::sync::oneshot;

use super::address::Node;
use crate::store::{Charges, Readings};

pub(super) struct Ticket {
    pub charges: Charges,
    pub delivery: Delivery,
    /// Dropping it without a reply says that the request may have run.
    pub reply: oneshot::Sender<Reply>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Delivery {
    Batched,
    /// It gets a script call of its own, as a slot that is being moved needs.
    Alone,
    /// It goes alone, to the node that the slot is being moved to.
    Asking,
}

/// Any reply but the first says that the request certainly did not run.
#[derive(Clone, Debug)]
pub(super) enum Reply {
    Decided(Readings),
    /// Its slot is on that node now.
    Moved(Node),
    /// Its slot is being moved, and its keys have gone to that node already.
    Ask(Node),
    /// The keys of its script call are not all on one server.
    Scattered,
    NotRun,
}

impl Ticket {
    pub(super) fn answer(self, reply: Reply) {
        // Nobody is listening only while the process stops.
        let _ = self.reply.send(reply);
    }

    pub(super) fn answer_all(tickets: impl IntoIterator<Item = Self>, reply: &Reply) {
        for ticket in tickets {
            ticket.answer(reply.clone());
        }
    }
}
