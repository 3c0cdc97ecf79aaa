//! Planning: a pure function of the cluster, the clouds, the settings, a time and a seed.
//!
//! The phases run in this order, and each reads what the ones before it found:
//!
//! 1. `survey` pairs instances with Nodes and says where each is in its life.
//! 2. `lessons` corrects templates from real nodes, and `upkeep` deals with instances that failed.
//! 3. `offers` lists what can be bought, and `outlook` forks the cluster as it will be once the work under way is done.
//! 4. `up` finds room for pending pods in that fork, buying what is missing.
//! 5. `down` finds the nodes that the fork can do without, and those that cheaper ones could replace.
//! 6. `summary` adds up the figures.

mod chooser;
mod down;
mod draft;
mod headroom;
mod ledger;
mod lessons;
mod local_data;
mod looks;
mod money;
mod offers;
mod outlook;
mod room;
mod summary;
mod survey;
mod taints;
mod up;
mod upkeep;
mod usage;

use tidewater_sim::Snapshot;
use tidewater_sim::fit::{Fitter, Inline};
pub use up::expander::{Candidate, Expander};

pub(crate) use looks::{Look, Objection, Stage};
pub(crate) use usage::{has_had_its_time, is_workload};

use self::draft::Draft;
use self::offers::Offers;
use self::outlook::Outlook;
use self::survey::Survey;
use self::up::Market;
use crate::{Memory, Plan, Settings, Situation};

/// Plans on the calling thread, with the built-in expanders.
pub fn plan(snapshot: &Snapshot, situation: &Situation, settings: &Settings) -> Plan {
    Planner::new(settings).plan(snapshot, situation).0
}

/// What stays the same from one plan to the next.
#[derive(Clone, Copy)]
pub struct Planner<'a> {
    /// The settings, which should have been validated.
    pub settings: &'a Settings,
    /// The host's own expander, which runs before those in the settings.
    pub expander: Option<&'a dyn Expander>,
    /// Where the groups are tried against the pending pods.
    pub fitter: &'a dyn Fitter,
}

impl<'a> Planner<'a> {
    /// A planner that works on the calling thread, with the built-in expanders.
    pub fn new(settings: &'a Settings) -> Self {
        Self { settings, expander: None, fitter: &Inline }
    }

    /// Returns the plan, and the [`Situation::memory`] for the next one if this one is carried out.
    pub fn plan(&self, snapshot: &Snapshot, situation: &Situation) -> (Plan, Memory) {
        let survey = Survey::take(snapshot, situation, self.settings);
        let mut draft = Draft::new(&survey);
        lessons::learn(&survey, &mut draft);
        local_data::remember(&survey, &mut draft);
        upkeep::tend(&survey, &mut draft);
        let offers = Offers::list(&survey, &mut draft);
        let market = Market::open(self, &survey, &offers, &mut draft);
        let outlook = up::serve(&market, Outlook::project(&survey, &offers), &mut draft);
        let fates = down::shrink(&market, outlook, &mut draft);
        summary::write(&survey, &offers, fates, &mut draft);
        (draft.plan, draft.memory)
    }
}
