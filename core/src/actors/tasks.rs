//! Background work that ends with its owner.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::Instant;

/// An actor's own context polls every future that it holds on each wake-up, which does not suit hundreds of them.
#[derive(Default)]
pub struct Tasks(JoinSet<()>);

impl Tasks {
    pub fn spawn(&mut self, task: impl Future<Output = ()> + 'static) {
        self.reap();
        self.0.spawn_local(task);
    }

    /// Forgets the finished ones. A task's panic becomes its owner's.
    pub fn reap(&mut self) {
        while let Some(finished) = self.0.try_join_next() {
            if let Err(error) = finished
                && error.is_panic()
            {
                std::panic::resume_unwind(error.into_panic());
            }
        }
    }
}

/// `wait` from now, or a year if it is longer: a setting or a cloud may name a time that an `Instant` cannot hold.
pub fn instant_in(wait: Duration) -> Instant {
    Instant::now() + wait.min(Duration::from_hours(365 * 24))
}
