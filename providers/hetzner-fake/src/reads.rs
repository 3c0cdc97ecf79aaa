//! The endpoints that only read.

use std::convert::identity;

use serde_json::{Value, json};

use crate::http::Answer;
use crate::listing::{page, passes};
use crate::project::Project;
use crate::{Refusal, Request, Server, catalogue};

/// Hetzner's own client asks for no more, since the rest may be left out.
const MOST_ACTIONS_BY_ID: usize = 25;

impl Project {
    pub fn server(&self, id: u64) -> Result<&Server, Refusal> {
        self.servers.get(&id).ok_or_else(|| Refusal::not_found("servers"))
    }

    pub fn list_servers(&mut self, request: &Request) -> Answer {
        let summary = |server: &Server| json!({"name": server.name, "status": server.status, "labels": server.labels});
        let found = self.servers.values().filter(|server| passes(request, &summary(server))).collect();
        let answer = page(request, "servers", found, |server: &Server| server.to_json(&self.faults));
        if answer["meta"]["pagination"]["page"] == 1 {
            std::mem::take(&mut self.faults.page_drift).into_iter().for_each(|id| self.remove_server(id));
        }
        Ok(answer)
    }

    pub fn list_actions(&self, request: &Request, server: Option<u64>) -> Answer {
        let actions = self.actions.values().filter(|action| server.is_none_or(|id| id == action.server));
        let mut found: Vec<_> =
            actions.map(|action| action.to_json()).filter(|action| passes(request, action)).collect();
        if !request.values("id").is_empty() {
            found.truncate(MOST_ACTIONS_BY_ID);
        }
        Ok(page(request, "actions", found, identity))
    }

    pub fn list(&self, collection: &str, request: &Request) -> Answer {
        let found = self.entries(collection)?.into_iter().filter(|entry| passes(request, entry)).collect();
        Ok(page(request, collection, found, identity))
    }

    pub fn get(&self, collection: &str, id: u64) -> Answer {
        let found = self.entries(collection)?.into_iter().find(|entry| entry["id"] == id);
        Ok(json!({collection.trim_end_matches('s'): found.ok_or_else(|| Refusal::not_found(collection))?}))
    }

    fn entries(&self, collection: &str) -> Result<Vec<Value>, Refusal> {
        let with_members = |mut network: Value| {
            network["servers"] = json!(network["id"].as_u64().map(|id| self.members(id)));
            network
        };
        Ok(match collection {
            "server_types" => catalogue::server_types().iter().map(|each| each.to_json(&self.faults)).collect(),
            "locations" => catalogue::locations(),
            "placement_groups" => self.placement_groups().iter().map(|group| json!(group)).collect(),
            "networks" => self.resources(collection).cloned().map(with_members).collect(),
            "images" | "firewalls" | "ssh_keys" => self.resources(collection).cloned().collect(),
            _ => return Err(Refusal::not_found(collection)),
        })
    }
}
