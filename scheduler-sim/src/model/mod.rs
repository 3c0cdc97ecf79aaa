//! Pods, nodes and selectors in the form that filters and scores read.

pub(crate) mod index;
pub(crate) mod node;
pub(crate) mod node_rule;
pub(crate) mod origin;
pub(crate) mod padding;
pub(crate) mod pod;
pub(crate) mod preferences;
pub(crate) mod requests;
pub(crate) mod selector;
pub(crate) mod shape;
