//! A group's instances, as the core sees them.

use tidewater_provider::{Instance, InstanceState, Owner};

use crate::api::autoscaling::{Asg, Member};
use crate::group::Kind;

/// The instances that AWS has made, named by their IDs.
pub fn made(asg: &Asg, kind: &Kind) -> Vec<Instance> {
    let describe = |member: &Member| {
        let Member { instance_id, instance_type, availability_zone: zone, .. } = member;
        let is_current = kind.types.is_empty() || kind.types.contains(instance_type);
        Instance {
            id: instance_id.clone(),
            name: instance_id.clone(),
            group: asg.name.clone(),
            offering: if is_current { kind.offering_id(&asg.name, zone) } else { format!("{instance_type}/{zone}") },
            state: if counts(member) { InstanceState::Running } else { InstanceState::Terminating },
            owner: Owner::Group,
            price: kind.tariff.of(std::slice::from_ref(instance_type)),
            ..Instance::default()
        }
    };
    asg.instances.iter().map(describe).collect()
}

/// Whether it is part of the group's size. One that somebody has put on standby or is detaching is not.
pub fn counts(member: &Member) -> bool {
    let leaving = ["Terminat", "Detach", "Standby", "EnteringStandby", "Warmed"];
    !leaving.iter().any(|prefix| member.lifecycle_state.starts_with(prefix))
}

/// How many of the group's instances are part of its size.
pub fn count(asg: &Asg) -> u32 {
    asg.instances.iter().filter(|member| counts(member)).count() as u32
}
