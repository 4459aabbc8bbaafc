//! What the calls of one connection share.

use std::sync::Arc;

use super::cancellations::Cancellations;
use super::shedding::Shedder;
use crate::api::decider::Decider;
use crate::net::Intake;

pub(super) struct Client {
    pub decider: Arc<Decider>,
    pub shedder: Shedder,
    pub cancellations: Arc<Cancellations>,
}

impl Client {
    pub(super) fn new(decider: Arc<Decider>, intake: Arc<Intake>) -> Arc<Self> {
        Arc::new(Self {
            cancellations: Cancellations::new(decider.clone()),
            shedder: Shedder::new(intake),
            decider,
        })
    }
}
