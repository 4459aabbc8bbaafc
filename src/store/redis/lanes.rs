//! One thread's lanes to a deployment, which follow its failovers and reshardings.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::address::Node;
use super::backend::Backend;
use super::lane::Lane;
use super::ticket::{Delivery, Reply};
use crate::store::Charges;

pub(super) struct Lanes {
    pub backend: Arc<Backend>,
    open: Mutex<Open>,
}

/// Where a request is sent.
pub(super) enum Route {
    /// To the node that serves this hash tag.
    Tag(usize),
    /// A redirect is followed before the layout is known to have changed.
    Node(Node),
}

#[derive(Default)]
struct Open {
    by_tag: Vec<Option<Lane>>,
    by_node: HashMap<Node, Lane>,
}

impl Lanes {
    /// Starts connecting on the current runtime.
    pub(super) fn new(backend: Arc<Backend>) -> Arc<Self> {
        let mut changes = backend.layout.subscribe();
        let lanes = Arc::new(Self {
            backend,
            open: Mutex::default(),
        });
        lanes.follow_layout();
        let followed = Arc::downgrade(&lanes);
        tokio::spawn(async move {
            while changes.changed().await.is_ok()
                && let Some(lanes) = followed.upgrade()
            {
                lanes.follow_layout();
            }
        });
        lanes
    }

    /// Opens a lane to each node of the layout, and closes the others.
    fn follow_layout(&self) {
        let layout = self.backend.layout.borrow().clone();
        let mut open = self.open.lock();
        open.by_node
            .retain(|node, _| layout.iter().flatten().any(|current| current == node));
        let lane_to = |node: &Option<Node>| Some(open.lane_to(node.as_ref()?, &self.backend));
        open.by_tag = layout.iter().map(lane_to).collect();
    }

    /// Queues a request. `None` while no node is known to serve the route's tag.
    pub(super) fn submit(
        &self,
        route: &Route,
        charges: &Charges,
        delivery: Delivery,
    ) -> Option<oneshot::Receiver<Reply>> {
        let mut open = self.open.lock();
        let lane = match route {
            Route::Tag(tag) => open.by_tag.get(*tag)?.as_ref()?,
            Route::Node(node) => &open.lane_to(node, &self.backend),
        };
        Some(lane.submit(charges.clone(), delivery))
    }

    pub(super) fn is_up(&self, tag: usize) -> bool {
        matches!(self.open.lock().by_tag.get(tag), Some(Some(lane)) if lane.is_up())
    }
}

impl Open {
    fn lane_to(&mut self, node: &Node, backend: &Arc<Backend>) -> Lane {
        let open = || Lane::open(backend.clone(), node.clone());
        self.by_node
            .entry(node.clone())
            .or_insert_with(open)
            .clone()
    }
}
