//! Whether an instance is still what its group would launch.

use tidewater_provider::Drift;

use crate::api::autoscaling::{Asg, Member, TemplateRef};
use crate::api::versions::{Image, Version};
use crate::templates::{Reading, Templates, is_same, targets};

pub fn of(member: &Member, asg: &Asg, templates: &Templates) -> Drift {
    let against = |target| match templates.target(target, member) {
        Some(wanted) => {
            version(member, target, wanted, templates).and(image(member, wanted)).and(own_type(member, asg, wanted))
        }
        None => Drift::Unknown,
    };
    // Where a policy has several templates for its type, it needs to match only one.
    let nearest = targets(asg, member).into_iter().map(against).min_by_key(|drift| match drift {
        Drift::Current => 0,
        Drift::Unknown => 1,
        Drift::Outdated(_) => 2,
    });
    match nearest.unwrap_or_else(|| configuration(member, asg)).and(overriding_type(member, asg)) {
        // It would go back to the warm pool, and return as its own replacement.
        Drift::Outdated(_) if asg.reuses_instances => Drift::Unknown,
        drift => drift,
    }
}

fn version(member: &Member, target: &TemplateRef, wanted: &Version, templates: &Templates) -> Drift {
    let own = match (&member.launch_template, &member.launch_configuration_name) {
        (Some(own), _) if is_same(own, target, wanted) => return Drift::Current,
        (Some(own), _) => own,
        (None, Some(name)) => {
            return Drift::Outdated(vec![format!(
                "it is of the launch configuration {name}, not of a launch template"
            )]);
        }
        (None, None) => return Drift::Unknown,
    };
    let which = match (own.template(), target.template()) {
        (own_id, id) if own_id == id => {
            format!("its launch template version is {}, not {}", own.version, wanted.number)
        }
        (own_id, id) => format!("its launch template is {own_id}, not {id}"),
    };
    match templates.origin(own) {
        Some(Reading::Found(own)) => {
            let fields = own.differences(wanted);
            Drift::unless(fields.is_empty(), || format!("{which} (they differ in {})", fields.join(", ")))
        }
        Some(Reading::Deleted) => Drift::Outdated(vec![format!("{which}, and has been deleted")]),
        // The two may differ in nothing that matters.
        Some(Reading::Refused) | None => Drift::Unknown,
    }
}

fn image(member: &Member, wanted: &Version) -> Drift {
    match (&wanted.image, &member.image_id) {
        (Image::Fixed, _) => Drift::Current,
        (Image::Alias(Some(id)), Some(own)) => Drift::unless(own == id, || format!("its image is {own}, not {id}")),
        (Image::Alias(_), _) => Drift::Unknown,
    }
}

/// A template's type holds unless a policy overrides it.
fn own_type(member: &Member, asg: &Asg, wanted: &Version) -> Drift {
    let (own, wanted) = (&member.instance_type, wanted.instance_type.as_ref().filter(|_| asg.overrides.is_empty()));
    match wanted {
        Some(_) if own.is_empty() => Drift::Unknown,
        Some(wanted) => Drift::unless(own == wanted, || format!("its type is {own}, not {wanted}")),
        None => Drift::Current,
    }
}

/// A policy that picks types by their attributes is taken to allow any.
fn overriding_type(member: &Member, asg: &Asg) -> Drift {
    let own = &member.instance_type;
    let mut types = asg.overrides.iter().map(|each| each.instance_type.as_ref());
    let is_allowed = asg.overrides.is_empty() || types.any(|wanted| wanted.is_none_or(|wanted| wanted == own));
    if !is_allowed && own.is_empty() {
        return Drift::Unknown;
    }
    Drift::unless(is_allowed, || format!("its type {own} is not one of its group's"))
}

/// A launch configuration cannot be changed, so its name says all.
fn configuration(member: &Member, asg: &Asg) -> Drift {
    let Some(wanted) = &asg.launch_configuration_name else { return Drift::Unknown };
    match (&member.launch_configuration_name, &member.launch_template) {
        (Some(own), _) => Drift::unless(own == wanted, || format!("its launch configuration is {own}, not {wanted}")),
        (None, Some(_)) => {
            Drift::Outdated(vec![format!("it is of a launch template, not of the configuration {wanted}")])
        }
        (None, None) => Drift::Unknown,
    }
}
