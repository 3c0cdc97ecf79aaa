//! A machine, and how it becomes a Node.

use std::time::Duration;

use tidewater_provider::{NodeTemplate, Taint};

/// A machine that is about to boot.
#[derive(Clone, Debug)]
pub struct Machine {
    /// Its Node's name.
    pub name: String,
    /// Its Node's `spec.providerID`; may be empty.
    pub provider_id: String,
    /// What its Node really turns out to be.
    pub template: NodeTemplate,
    /// How long that takes.
    pub boot: Boot,
    /// A taint that its Node registers with, and how long after power-on that is lifted.
    pub startup_taint: Option<(Taint, Duration)>,
    /// How long its Node outlives it.
    pub lingers: Duration,
}

impl Machine {
    /// A machine without a provider ID that is a working node a minute after power-on.
    pub fn new(name: impl Into<String>, template: NodeTemplate) -> Self {
        let (boot, lingers) = (Boot::taking(Duration::from_mins(1)), Duration::from_secs(45));
        Self { name: name.into(), provider_id: String::new(), template, boot, startup_taint: None, lingers }
    }
}

/// How long after power-on each step of joining is taken. None comes before the registration.
#[derive(Clone, Copy, Debug)]
pub struct Boot {
    /// The Node appears, unready and tainted.
    pub registered: Duration,
    /// Its kubelet is ready.
    pub ready: Duration,
    /// The cloud controller sets its provider ID and its zone and type labels.
    pub initialized: Duration,
    /// The CSI drivers set their labels and volume limits.
    pub drivers: Duration,
}

impl Boot {
    /// The usual steps, the last of them after `time`.
    pub fn taking(time: Duration) -> Self {
        Self { registered: time / 4 * 3, initialized: time / 6 * 5, ready: time, drivers: time }
    }
}
