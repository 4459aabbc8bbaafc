//! Which requests of a round share a script call.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::backend::{Backend, Sharding};
use super::batch::Batch;
use super::ticket::{Delivery, Reply, Ticket};
use crate::store::Charge;

/// A call that spans tags in vain costs a round trip, and a slot takes a while to move.
const PAUSE_IN_SPANNING: Duration = Duration::from_secs(1);

/// A batch, with the tickets that wait for it.
pub(super) struct ScriptCall {
    pub tickets: Vec<Ticket>,
    pub batch: Batch,
    pub spans_tags: bool,
    /// The server has said that it lacks the script.
    pub needs_source: bool,
}

/// Whether one script call may span the hash tags that a node of a cluster serves.
///
/// That saves the fixed cost of a call for each tag. If a key is not on the node after all, the
/// node stops the script before it has written anything.
pub(super) struct Spanning {
    /// `None` if the node cannot be trusted to do so.
    allowed_from: Mutex<Option<Instant>>,
}

impl Spanning {
    pub(super) fn new(node_guards_slots: bool) -> Self {
        Self {
            allowed_from: Mutex::new(node_guards_slots.then(Instant::now)),
        }
    }

    pub(super) fn is_allowed(&self) -> bool {
        let allowed_from = *self.allowed_from.lock();
        allowed_from.is_some_and(|from| from <= Instant::now())
    }

    pub(super) fn pause(&self) {
        if let Some(from) = &mut *self.allowed_from.lock() {
            *from = Instant::now() + PAUSE_IN_SPANNING;
        }
    }
}

/// On one server all requests share a script call, and so they do with `may_span_tags`. Otherwise
/// those with the same home do.
pub(super) fn group(
    backend: &Backend,
    mut tickets: Vec<Ticket>,
    may_span_tags: bool,
) -> Vec<ScriptCall> {
    let time = backend.clock.time();
    let call = |tickets: Vec<Ticket>, spans_tags| {
        backend.batch_size.record(tickets.len() as f64);
        let due: Vec<_> = tickets
            .iter()
            .map(|ticket| ticket.charges.as_due_now())
            .collect();
        ScriptCall {
            batch: Batch::new(due.iter().map(|charges| &charges[..]), time),
            tickets,
            spans_tags,
            needs_source: false,
        }
    };
    let sharding = backend.sharding();
    if sharding == Sharding::None {
        return vec![call(tickets, false)];
    }

    // Counters with the same home are certain to be on the same server.
    let home = |charge: &Charge| {
        let key = (sharding == Sharding::ByKey).then(|| charge.home());
        (backend.keyspace.tag(charge.key), key)
    };
    let has_several_homes = |ticket: &mut Ticket| {
        let (first, others) = (&ticket.charges[0], &ticket.charges[1..]);
        others.iter().any(|charge| home(charge) != home(first))
    };
    Ticket::answer_all(tickets.extract_if(.., has_several_homes), &Reply::Scattered);

    // The sort is stable, so the requests for one counter stay in order.
    let shared_home =
        |ticket: &Ticket| (ticket.delivery == Delivery::Batched).then(|| home(&ticket.charges[0]));
    tickets.sort_by_cached_key(shared_home);
    let share_a_call = |left: &Ticket, right: &Ticket| {
        let both_are_batched = [left, right]
            .iter()
            .all(|ticket| ticket.delivery == Delivery::Batched);
        both_are_batched && (may_span_tags || shared_home(left) == shared_home(right))
    };
    let sizes: Vec<usize> = tickets
        .chunk_by(share_a_call)
        .map(<[Ticket]>::len)
        .collect();
    let mut tickets = tickets.into_iter();
    let call_of_next = |size: usize| {
        let together: Vec<Ticket> = tickets.by_ref().take(size).collect();
        let spans_tags = shared_home(&together[0]) != shared_home(&together[size - 1]);
        call(together, spans_tags)
    };
    sizes.into_iter().map(call_of_next).collect()
}
