//! Placing spread pods again, once it is known which nodes are bought.
//!
//! Nodes are filled one after the other, but the scheduler sees them together. A later node may add a domain, and so
//! forbid the pile of spread pods on an earlier one. Left like that, the next plan would buy again for those pods.

use super::Packing;

/// Places every pod again with all nodes present. Returns whether the old places turned out not to hold.
pub fn changes_needs(packing: &mut Packing<'_>) -> bool {
    let demand = &packing.packer.demand;
    let is_spread = |class: &usize| demand.class(*class).example().has_hard_spread();
    let spread: Vec<_> = (0..demand.classes().len()).filter(is_spread).collect();
    if spread.is_empty() || packing.bought.is_empty() {
        return false;
    }
    let left = |packing: &Packing<'_>| packing.packer.demand.total().pods;
    let (left_before, empty) = (left(packing), packing.emptied());

    let mut as_before = empty.clone();
    as_before.grant(packing.wishes());
    if left(&as_before) == left_before {
        return false;
    }
    as_before.fill_nodes();
    *packing = as_before;
    if left(packing) > left_before {
        let mut spread_first = empty;
        spread_first.top_up(&spread);
        spread_first.fill_nodes();
        if left(&spread_first) < left(packing) {
            *packing = spread_first;
        }
    }
    packing.return_unused();
    packing.fill_nodes();
    true
}
