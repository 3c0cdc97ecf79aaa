//! Signs of life, for the health check.

use std::sync::{Mutex, PoisonError};

use tidewater_base::duration;
use tokio::time::Instant;

use crate::settings::Health;

/// Empty on a standby, which is healthy for as long as it runs.
#[derive(Default)]
pub struct Pulse(Mutex<Option<Beat>>);

#[derive(Clone)]
pub struct Beat {
    /// When the orchestrator last ran, or since when it has been waiting for the planner or a provider's thread.
    pub active: Instant,
    /// Since when there has been no plan on a current view, and why.
    pub trouble: Option<(Instant, String)>,
    pub has_planned: bool,
}

impl Pulse {
    pub fn beat(&self, beat: Beat) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(beat);
    }

    pub fn check(&self, limits: &Health) -> Result<(), String> {
        let Some(beat) = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone() else { return Ok(()) };
        if beat.active.elapsed() > limits.max_inactivity {
            return Err(format!(
                "the orchestrator, the planner or a provider has been stuck for over {}",
                duration::format(limits.max_inactivity)
            ));
        }
        let limit = if beat.has_planned { limits.max_failing_time } else { limits.max_startup_time };
        match beat.trouble {
            Some((since, cause)) if since.elapsed() > limit => {
                Err(format!("for over {}: {cause}", duration::format(limit)))
            }
            _ => Ok(()),
        }
    }
}
