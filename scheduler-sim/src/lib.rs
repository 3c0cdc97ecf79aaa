//! A fast model of kube-scheduler's filters and scores, and node packing on top of it.
//!
//! Feed a [`Snapshot`] with [`wire`] objects, turn a [`Pod`] into a [`Probe`], and check it against any node. Nothing
//! here does I/O.
//!
//! ```
//! use std::sync::Arc;
//! use tidewater_sim::{Key, Node, Snapshot, wire};
//!
//! let pod: wire::Object = serde_json::from_str(
//!     r#"{"kind": "Pod", "metadata": {"namespace": "shop", "name": "web"},
//!         "spec": {"containers": [{"resources": {"requests": {"cpu": "3"}}}]}}"#,
//! )?;
//! let mut snapshot = Snapshot::from_iter([pod]);
//! let pod = snapshot.pod(&Key::new("shop", "web")).ok_or("no such pod")?.clone();
//!
//! let mut node = Node { name: "new".into(), simulated: true, ..Node::default() };
//! (node.allocatable.cpu, node.allocatable.pods) = (4000, 110);
//! let node = snapshot.add_node(Arc::new(node));
//!
//! let probe = snapshot.probe(&pod);
//! assert!(snapshot.fits(&probe, node));
//! snapshot.place(&pod, node);
//! assert_eq!(snapshot.check(&probe, node).unwrap_err().to_string(), "needs 3 cpu, 1 is free");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod collections;
mod filters;
pub mod fit;
mod key;
mod labels;
mod model;
pub mod packing;
pub mod placement;
mod probe;
mod rejection;
mod resources;
mod scoring;
mod snapshot;
mod storage;
mod topology;
pub mod wire;

pub use key::Key;
pub use labels::Labels;
pub use model::node::{Node, NodeId};
pub use model::origin::Origin;
pub use model::pod::{ClaimUse, Owner, Pod};
pub use probe::Probe;
pub use rejection::{ClaimProblem, Filter, Mismatch, NoVolume, Rejection, Unmodelled};
pub use resources::{OtherResources, Resources, human_amount};
pub use scoring::Scorer;
pub use snapshot::{Checkpoint, Requested, Snapshot};
pub use storage::{LocalVolumes, names_a_node, names_a_place};
pub use tidewater_base::{Effect, Quantity, Taint};
