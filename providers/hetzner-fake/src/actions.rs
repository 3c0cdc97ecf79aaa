//! Actions: work that a request begins and that ends later, well or badly.

use std::time::Instant;

use serde_json::{Value, json};

use crate::Event;
use crate::project::Project;

/// The code and message of a failed action.
pub type Failure = (&'static str, &'static str);
pub const UNEXPLAINED: Failure = ("action_failed", "action failed");

pub struct Action {
    id: u64,
    pub server: u64,
    command: &'static str,
    failure: Option<Failure>,
    /// When it will end; `None` once it has.
    ends: Option<Instant>,
}

impl Action {
    pub fn to_json(&self) -> Value {
        let (status, error) = match (self.ends, self.failure) {
            (Some(_), _) => ("running", Value::Null),
            (None, Some((code, message))) => ("error", json!({"code": code, "message": message})),
            (None, None) => ("success", Value::Null),
        };
        json!({
            "id": self.id, "command": self.command, "status": status, "error": error,
            "resources": [{"id": self.server, "type": "server"}],
        })
    }
}

impl Project {
    /// Begins an action, after the server's earlier ones. It is always reported as running at first.
    pub fn begin(&mut self, command: &'static str, server: u64, failure: Option<Failure>) -> Value {
        let ends = Some(self.busy_until(server).unwrap_or_else(Instant::now) + self.faults.action_time);
        let action = Action { id: self.next_id(), server, command, failure, ends };
        self.actions.entry(action.id).or_insert(action).to_json()
    }

    pub fn busy_until(&self, server: u64) -> Option<Instant> {
        self.actions.values().filter(|action| action.server == server).filter_map(|action| action.ends).max()
    }

    /// Ends the actions whose time has come.
    pub fn end_actions(&mut self) {
        let (now, mut started) = (Instant::now(), Vec::new());
        for action in self.actions.values_mut() {
            let ended = action.ends.take_if(|ends| *ends <= now);
            let Some(server) = ended.and(self.servers.get_mut(&action.server)) else { continue };
            match (action.command, action.failure) {
                ("create_server", _) => server.status = "off",
                ("start_server", None) if server.status != "running" => {
                    server.status = "running";
                    started.push(server.clone());
                }
                _ => {}
            }
        }
        started.into_iter().for_each(|server| self.announce(Event::Started(server)));
    }
}
