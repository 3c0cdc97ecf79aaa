//! Tidewater's provider for Hetzner Cloud.
//!
//! Hetzner has no server groups, so a pool is the servers that bear its name in the label `hcloud/node-group`. Make
//! [`Settings`] from a settings file or with [`Settings::from_cluster_autoscaler`], and hand them to [`Hetzner::new`].
//! Without a token, [`offline_groups`] gives the same templates and prices from a built-in catalogue:
//!
//! ```
//! use tidewater_hetzner::{Settings, offline_groups};
//!
//! let (settings, _warnings) = Settings::from_cluster_autoscaler(&["0:10:CX33:FSN1:workers".into()], &|_| None)?;
//! assert_eq!(offline_groups(&settings)?[0].offerings[0].id, "cx33/fsn1");
//! # Ok::<(), tidewater_hetzner::SettingsError>(())
//! ```

mod addresses;
mod api;
mod bring_up;
mod catalogue;
mod digest;
mod drift;
mod groups;
mod images;
mod inventory;
mod labels;
mod launch;
mod network;
mod placement;
mod project;
mod provider;
mod recipe;
mod settings;
mod spread;
mod strays;
mod template;
mod terminate;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use catalogue::CATALOGUE_DATE;
pub use groups::offline_groups;
pub use inventory::offline_identify;
pub use labels::{CLUSTER_LABEL, POOL_LABEL, USER_DATA_LABEL};
pub use provider::Hetzner;
pub use settings::{Architecture, Environment, Images, Pool, Reference, Settings, SettingsError, TypeRule};

/// Our locks guard only caches and counts, which stay usable after a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
