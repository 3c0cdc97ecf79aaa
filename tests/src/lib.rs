//! A harness that runs an autoscaler against a real Kubernetes control plane on loopback.
//!
//! It has three layers, and a test takes the one it needs:
//!
//! - a [`ControlPlane`](control_plane::ControlPlane) is Kubernetes alone;
//! - a [`Cluster`] adds stand-ins for what runs on servers, workloads, permissions and an [`Autoscaler`];
//! - a [`Scene`] adds a fake Hetzner project whose servers join the cluster.
//!
//! Everything is synchronous and panics when it fails, so that a test reads as a plain list of steps.
//! `docs/testing.md` is the guide.

mod autoscaler;
mod cluster;
pub mod control_plane;
pub mod port;
pub mod process;
pub mod runtime;
mod scene;
mod stand_ins;
pub mod tool;
pub mod wait;

pub use autoscaler::{Autoscaler, Launch, QUICK_TIMERS, Usage, fetch};
pub use cluster::{Cluster, Pod, rbac};
pub use scene::{JOIN_SECRET, Pool, Scene, allocatable};
pub use stand_ins::{Machine, PodState, Room, Step, Storage};

/// Well-known node labels.
pub mod label {
    /// The node's name.
    pub const HOSTNAME: &str = "kubernetes.io/hostname";
    /// On Hetzner, the location.
    pub const REGION: &str = "topology.kubernetes.io/region";
    /// On Hetzner, the location's data centre.
    pub const ZONE: &str = "topology.kubernetes.io/zone";
    /// Where Hetzner volumes can attach. The CSI driver sets it.
    pub const CSI_LOCATION: &str = "csi.hetzner.cloud/location";
}
