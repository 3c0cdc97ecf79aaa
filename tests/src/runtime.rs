//! The one tokio runtime behind the harness's synchronous calls.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    // The stand-ins' requests run on the blocking threads, so their number caps the load on the API servers.
    Builder::new_multi_thread()
        .worker_threads(2)
        .max_blocking_threads(8)
        .enable_all()
        .build()
        .expect("a runtime starts")
});

/// Runs a future in the background, until it ends or is aborted.
pub fn spawn<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    RUNTIME.spawn(future)
}

/// Runs a future and waits for it. Unlike tokio's own `block_on`, this may be called inside another runtime.
pub fn block_on<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> T {
    futures::executor::block_on(tokio::task::unconstrained(spawn(future))).expect("the task ends without a panic")
}
