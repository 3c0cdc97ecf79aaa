//! The provider that an account's actor calls, which a reload may replace or take away.
//!
//! The actor stays, and with it the open orders, the rate limit and all that its listings have yet to show.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tidewater_provider::Provider;
use tokio::sync::watch;

/// Why a call is not made once the seat is empty.
pub const RETIRED: &str = "its provider has left the settings";

pub struct Seat {
    /// Empty while an added provider is being examined, and once it is removed.
    provider: watch::Sender<Option<Arc<dyn Provider>>>,
    is_examined: AtomicBool,
    awaits_listing: AtomicBool,
}

impl Seat {
    pub fn new(provider: Option<Arc<dyn Provider>>) -> Self {
        Self { provider: watch::Sender::new(provider), is_examined: false.into(), awaits_listing: false.into() }
    }

    pub fn provider(&self) -> Option<Arc<dyn Provider>> {
        self.provider.borrow().clone()
    }

    pub fn holds(&self, provider: &Arc<dyn Provider>) -> bool {
        self.provider().is_some_and(|seated| Arc::ptr_eq(&seated, provider))
    }

    /// Seats a provider whose groups have been read.
    pub fn give_to(&self, provider: Arc<dyn Provider>) {
        self.is_examined.store(true, Ordering::SeqCst);
        self.awaits_listing.store(true, Ordering::SeqCst);
        self.provider.send_replace(Some(provider));
    }

    pub fn vacate(&self) {
        self.provider.send_replace(None);
    }

    /// Whether the provider's groups were read before it was seated.
    pub fn is_examined(&self) -> bool {
        self.is_examined.load(Ordering::SeqCst)
    }

    /// Whether the published instances, if any, are still those that an earlier provider listed.
    pub fn awaits_listing(&self) -> bool {
        self.awaits_listing.load(Ordering::SeqCst)
    }

    /// Returns whether this listing was awaited.
    pub fn note_listing(&self) -> bool {
        self.awaits_listing.swap(false, Ordering::SeqCst)
    }

    /// Does some reading, and begins it again whenever the provider is replaced. Gives `None` once there is none.
    pub async fn read_with<T>(&self, read: impl AsyncFn(&Arc<dyn Provider>) -> T) -> Option<T> {
        let mut changes = self.provider.subscribe();
        loop {
            let provider = changes.borrow_and_update().clone()?;
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                // The seat may have changed hands on another thread during the last step.
                outcome = read(&provider) => if self.holds(&provider) { return Some(outcome) },
            }
        }
    }
}
