//! Claims, and the state that the scheduler finds them in.

use rustc_hash::FxHashMap;
use smol_str::SmolStr;
use tidewater_base::Quantity;

use super::volume::Volume;
use super::{Choice, Storage};
use crate::collections::Shared;
use crate::model::pod::PodClaim;
use crate::model::selector::{Selector, sorted};
use crate::model::shape::or;
use crate::{ClaimProblem, Key, Pod, Rejection, wire};

/// What a claim asks of a volume.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Request {
    /// `None` asks for the default class.
    class: Option<SmolStr>,
    pub size: Option<Quantity>,
    access_modes: Vec<SmolStr>,
    selector: Option<Selector>,
    mode: SmolStr,
    attributes_class: SmolStr,
    /// The claim is yet to be made, so defaulting and immediate provisioning are still to come.
    unmade: bool,
}

impl Request {
    pub fn of(claim: &wire::Claim, unmade: bool) -> Self {
        Self {
            class: (!(unmade && claim.wants_default_class())).then(|| claim.class().into()),
            size: claim.size(),
            access_modes: sorted(claim.spec.access_modes.iter().cloned()),
            selector: claim.spec.selector.as_ref().map(|selector| Selector::parse(Some(selector))),
            mode: or(&claim.spec.volume_mode, "Filesystem"),
            attributes_class: claim.spec.volume_attributes_class_name.clone(),
            unmade,
        }
    }

    /// What even a volume that is reserved for the claim must offer.
    pub fn can_use(&self, volume: &wire::Volume) -> bool {
        volume.size() >= self.size.unwrap_or_default()
            && or(&volume.spec.volume_mode, "Filesystem") == self.mode
            && volume.spec.volume_attributes_class_name == self.attributes_class
            && volume.metadata.deletion_timestamp.is_none()
    }

    /// What any other volume must offer.
    pub fn would_choose(&self, volume: &wire::Volume) -> bool {
        self.can_use(volume)
            && self.selector.as_ref().is_none_or(|selector| selector.matches(&volume.metadata.labels))
            && self.access_modes.iter().all(|mode| volume.spec.access_modes.contains(mode))
    }
}

#[derive(PartialEq, Eq)]
pub(crate) struct Claim {
    pub object: wire::Claim,
    pub request: Shared<Request>,
}

impl Claim {
    pub fn new(object: wire::Claim) -> Self {
        Self { request: Shared::new(Request::of(&object, false)), object }
    }

    /// The claim that would be made in place of this one.
    pub fn remade(&self) -> Self {
        let mut object = self.object.clone();
        let meta = &mut object.metadata;
        meta.annotations = meta.annotations.filtered(|key| key != wire::BIND_COMPLETED && key != wire::SELECTED_NODE);
        meta.uid = SmolStr::default();
        meta.deletion_timestamp = None;
        object.spec.volume_name = SmolStr::default();
        object.status.phase = "Pending".into();
        Self { request: Shared::new(Request::of(&object, true)), object }
    }

    /// Whether `volume` is set aside for this claim, and not for an earlier one of its name.
    pub fn is_promised(&self, volume: &wire::Volume) -> bool {
        let is_ours = |it: &wire::ClaimRef| it.uid.is_empty() || it.uid == self.object.metadata.uid;
        volume.spec.claim_ref.as_ref().is_some_and(is_ours) && !(self.request.unmade && volume.status.phase == "Bound")
    }
}

/// One of a probe's volumes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Need {
    /// Its name within the pod.
    pub volume: SmolStr,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    /// An unbound claim that concerns no other pod or volume. Its name cannot matter, so that pods which differ only
    /// in such claims share a probe.
    Own(Shared<Request>),
    /// A claim that is looked up at every check. `owner` is the pod's UID if the volume is ephemeral.
    Named { key: Key, owner: Option<SmolStr> },
}

pub(crate) enum State<'a> {
    Bound(&'a Volume),
    Unbound(Unbound<'a>),
}

/// A claim that gets its volume once the pod has a node.
pub(crate) struct Unbound<'a> {
    pub need: &'a Need,
    pub claim: Option<(&'a Key, &'a Claim)>,
    pub request: &'a Request,
    pub class: &'a wire::StorageClass,
    pub selected_node: Option<&'a str>,
}

impl Need {
    /// Ties the need to the claim's name wherever the claim exists.
    pub fn exact(pod: &Pod, claim: &PodClaim) -> Self {
        let source = pod.unmade(claim).cloned().map_or_else(
            || Source::Named { key: claim.key.clone(), owner: claim.template.as_ref().map(|_| pod.uid.clone()) },
            Source::Own,
        );
        Self { volume: claim.volume.clone(), source }
    }

    pub fn key(&self) -> Option<&Key> {
        if let Source::Named { key, .. } = &self.source { Some(key) } else { None }
    }

    pub fn rejection(&self, problem: ClaimProblem) -> Rejection {
        Rejection::Claim { claim: self.key().cloned().unwrap_or_else(|| Key::global(self.volume.clone())), problem }
    }
}

impl Storage {
    /// The pod's needs, as anonymous as they can be.
    pub fn needs(&self, pod: &Pod) -> Vec<Need> {
        // The scheduler looks for a volume for each mention of a claim, but counts the claim once against limits.
        let mut mentions = FxHashMap::<&Key, usize>::default();
        pod.claims.iter().for_each(|claim| *mentions.entry(&claim.key).or_default() += 1);
        let need = |claim: &PodClaim| {
            let mut need = Need::exact(pod, claim);
            if let Some(request) = self.private_request(&need, pod).filter(|_| mentions[&claim.key] == 1) {
                need.source = Source::Own(request.clone());
            }
            need
        };
        pod.claims.iter().map(need).collect()
    }

    fn private_request<'a>(&'a self, need: &'a Need, pod: &Pod) -> Option<&'a Shared<Request>> {
        let Ok(State::Unbound(Unbound { claim: Some((key, claim)), selected_node: None, .. })) = self.state(need)
        else {
            return None;
        };
        // A rollback could bind a remade claim again, behind the back of a probe that has forgotten its name.
        // Beside an inline disk, the name is compared with those of nominated pods' claims.
        let private = !claim.request.unmade
            && pod.shape.disks.is_empty()
            && self.users.get(key).eq([&pod.key])
            && !self.placed_users.contains(key)
            && self.promised.count(key) == 0;
        private.then_some(&claim.request)
    }

    pub fn state<'a>(&'a self, need: &'a Need) -> Result<State<'a>, ClaimProblem> {
        let (key, owner) = match &need.source {
            Source::Own(request) => return self.unbound(need, request).map(State::Unbound),
            Source::Named { key, owner } => (key, owner),
        };
        let claim =
            self.claim(key).ok_or(if owner.is_some() { ClaimProblem::NotCreated } else { ClaimProblem::Missing })?;
        let wire::Claim { metadata, spec, status } = &claim.object;
        let volume_missing = || ClaimProblem::VolumeMissing(spec.volume_name.clone());
        if status.phase == "Lost" {
            return Err(volume_missing());
        }
        if metadata.deletion_timestamp.is_some() {
            return Err(ClaimProblem::Terminating);
        }
        if owner.as_ref().is_some_and(|uid| metadata.controller().is_none_or(|controller| controller.uid != *uid)) {
            return Err(ClaimProblem::NotOwned);
        }
        if claim.object.is_bound() {
            return self.volume(&spec.volume_name).map(State::Bound).ok_or_else(volume_missing);
        }
        if !spec.volume_name.is_empty() {
            return Err(ClaimProblem::UnboundImmediate);
        }
        let selected_node = match self.assumed.choice(key) {
            Some(Choice::Volume(name)) => return self.volume(name).map(State::Bound).ok_or_else(volume_missing),
            Some(Choice::Node(name)) => Some(name.as_str()),
            None => metadata.annotation(wire::SELECTED_NODE),
        };
        Ok(State::Unbound(Unbound { claim: Some((key, claim)), selected_node, ..self.unbound(need, &claim.request)? }))
    }

    fn unbound<'a>(&'a self, need: &'a Need, request: &'a Request) -> Result<Unbound<'a>, ClaimProblem> {
        let will_bind =
            |class: &&wire::StorageClass| class.waits_for_consumer() || (request.unmade && class.provisions());
        let class = self.class_of(request).filter(will_bind).ok_or(ClaimProblem::UnboundImmediate)?;
        Ok(Unbound { need, claim: None, request, class, selected_node: None })
    }

    pub fn class_of(&self, request: &Request) -> Option<&wire::StorageClass> {
        self.class(request.class.as_ref().or(self.default_class.as_ref())?)
    }

    /// Whether only one pod may use the claim.
    pub fn is_exclusive(&self, key: &Key) -> bool {
        self.claim(key).is_some_and(|claim| claim.request.access_modes.iter().any(|mode| mode == "ReadWriteOncePod"))
    }
}
