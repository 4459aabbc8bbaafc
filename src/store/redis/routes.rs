//! One thread's lanes to a deployment, by hash tag.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::address::Node;
use super::backend::{Backend, Layout};

use super::lane::Lane;
use crate::store::CounterKey;

pub(super) struct Routes {
    pub backend: Arc<Backend>,
    lanes: Mutex<Lanes>,
}

struct Lanes {
    layout: watch::Receiver<Layout>,
    by_tag: Vec<Option<Lane>>,
    by_node: HashMap<Node, Lane>,
}

impl Lanes {
    fn open(&mut self, backend: &Arc<Backend>, node: &Node) -> Lane {
        self.by_node
            .entry(node.clone())
            .or_insert_with(|| Lane::open(backend.clone(), node.clone()))
            .clone()
    }

    fn follow_layout(&mut self, backend: &Arc<Backend>) {
        let layout = self.layout.borrow_and_update().clone();
        self.by_node
            .retain(|node, _| layout.iter().flatten().any(|current| current == node));
        self.by_tag = layout
            .iter()
            .map(|node| Some(self.open(backend, node.as_ref()?)))
            .collect();
    }
}

impl Routes {
    /// Starts connecting on the current runtime.
    pub(super) fn new(backend: Arc<Backend>) -> Arc<Self> {
        let mut changes = backend.layout.subscribe();
        let mut lanes = Lanes {
            layout: changes.clone(),
            by_tag: Vec::new(),
            by_node: HashMap::new(),
        };
        lanes.follow_layout(&backend);
        let routes = Arc::new(Self {
            backend,
            lanes: Mutex::new(lanes),
        });
        let followed = Arc::downgrade(&routes);
        tokio::spawn(async move {
            while changes.changed().await.is_ok()
                && let Some(routes) = followed.upgrade()
            {
                routes.lanes.lock().follow_layout(&routes.backend);
            }
        });
        routes
    }

    pub(crate) fn to_counter(&self, key: CounterKey) -> Option<Lane> {
        self.lanes
            .lock()
            .by_tag
            .get(self.backend.keyspace.tag(key))?
            .clone()
    }

    /// For following a redirect before the layout is known to have changed.
    pub(crate) fn to_node(&self, node: &Node) -> Lane {
        self.lanes.lock().open(&self.backend, node)
    }
}
