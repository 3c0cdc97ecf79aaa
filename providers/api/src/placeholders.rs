//! Placeholders for clouds that set a group's size.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{Instance, InstanceState, Owner, ProviderError, Timestamp};

/// Far more than any cloud lets one group have.
const LARGEST_GROUP: u32 = 100_000;

/// Stands in for the instances that [`BySize`](crate::Launching::BySize) groups have been asked for and do not have.
///
/// Each placeholder keeps its ID and creation time from one inventory to the next, and no ID is used twice, so that
/// terminating one again changes nothing.
#[derive(Debug, Default)]
pub struct Placeholders(Mutex<Ledger>);

#[derive(Debug, Default)]
struct Ledger {
    last_serial: u64,
    /// Oldest first.
    by_group: BTreeMap<String, VecDeque<Instance>>,
}

impl Placeholders {
    /// Adds placeholders to a group's `instances` until those that are not terminating number `size`.
    ///
    /// New ones are of `offering`. When fewer are needed than last time, the oldest are taken to have been made.
    pub fn fill(
        &self,
        group: &str,
        offering: &str,
        size: u32,
        instances: &mut Vec<Instance>,
    ) -> Result<(), ProviderError> {
        if size > LARGEST_GROUP {
            return Err(ProviderError::misconfigured(format!("{group} has size {size}; the limit is {LARGEST_GROUP}")));
        }
        let present = instances.iter().filter(|instance| instance.state != InstanceState::Terminating).count();
        let missing = (size as usize).saturating_sub(present);
        let Ledger { last_serial, by_group } = &mut *self.ledger();
        let mut waiting = by_group.remove(group).unwrap_or_default();
        waiting.drain(..waiting.len().saturating_sub(missing));
        waiting.resize_with(missing, || {
            *last_serial += 1;
            let id = format!("{group}-placeholder-{last_serial}");
            Instance {
                name: id.clone(),
                id,
                group: group.to_owned(),
                offering: offering.to_owned(),
                state: InstanceState::Placeholder,
                owner: Owner::Group,
                created: Some(Timestamp::now()),
                ..Instance::default()
            }
        });
        instances.extend(waiting.iter().cloned());
        if !waiting.is_empty() {
            by_group.insert(group.to_owned(), waiting);
        }
        Ok(())
    }

    /// Drops this placeholder, and not an older one, once its group's size has been lowered for it.
    pub fn forget(&self, placeholder: &Instance) {
        if let Some(waiting) = self.ledger().by_group.get_mut(&placeholder.group) {
            waiting.retain(|other| other.id != placeholder.id);
        }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_keep_their_identity_and_the_oldest_is_made_first() {
        let placeholders = Placeholders::default();
        let missing = |size, present| {
            let mut instances = vec![Instance::default(); present];
            placeholders.fill("g", "o", size, &mut instances).unwrap();
            instances.split_off(present)
        };
        let first = missing(4, 1);
        assert_eq!(missing(4, 2), first[1..]);
        placeholders.forget(&first[2]);
        assert_eq!(missing(3, 2), first[1..2]);
        assert!(!first.contains(&missing(4, 2)[1]));
        assert!(placeholders.fill("g", "o", u32::MAX, &mut Vec::new()).is_err());
    }
}
