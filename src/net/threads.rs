//! Every runtime has one thread, so that a task never moves between cores.

use std::io;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::sync::CancellationToken;

pub(crate) fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

/// Starts a thread that runs whatever is spawned on the handle, until `ended`.
pub(crate) fn spawn_runtime(name: &str, ended: CancellationToken) -> io::Result<Handle> {
    let runtime = runtime()?;
    let handle = runtime.handle().clone();
    let thread = std::thread::Builder::new().name(name.to_owned());
    thread.spawn(move || runtime.block_on(ended.cancelled()))?;
    Ok(handle)
}
