//! Namespaces' labels, and the pod selectors that read them.

use smol_str::SmolStr;

use crate::Labels;
use crate::collections::CowMap;
use crate::model::pod::Identity;
use crate::model::selector::Selector;
use crate::model::shape::PodSelector;

/// The index scope of selectors that can reach any namespace.
pub(super) const ANY_NAMESPACE: &str = "*";

pub(crate) type Namespaces = CowMap<SmolStr, Labels>;

impl PodSelector {
    pub fn matches(&self, pod: &Identity, namespaces: &Namespaces) -> bool {
        self.labels.matches(&pod.labels) && self.reaches(&pod.namespace, namespaces)
    }

    pub(super) fn reaches(&self, namespace: &SmolStr, namespaces: &Namespaces) -> bool {
        let selects = |selector: &Selector| match namespaces.get(namespace) {
            Some(labels) => selector.matches(labels),
            // Plain manifests come without their Namespace, which would have this label at least.
            None => selector.matches(&Labels::from_iter([("kubernetes.io/metadata.name", namespace.clone())])),
        };
        self.namespaces.contains(namespace) || self.namespace_selector.as_ref().is_some_and(selects)
    }

    /// The selector as the scheduler reads it on the pod being scheduled. It also tries the namespace selector on no
    /// labels at all, so one that is purely negative reaches every namespace.
    pub fn as_incoming(&self) -> Self {
        let mut selector = self.clone();
        if let Some(namespaces) = selector.namespace_selector.as_mut().filter(|it| it.matches(&Labels::default())) {
            *namespaces = Selector::default();
        }
        selector
    }

    /// The scopes that it is indexed under.
    pub(super) fn scopes(&self) -> Vec<&str> {
        match self.namespace_selector {
            Some(_) => vec![ANY_NAMESPACE],
            None => self.namespaces.iter().map(SmolStr::as_str).collect(),
        }
    }
}
