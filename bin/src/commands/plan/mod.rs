//! `tidewater plan`: what would be bought and removed, at what price, and why.

pub(super) mod inputs;
pub(super) mod output;
mod report;

use anyhow::Result;
use serde::Serialize;
use tidewater_core::Plan;

use self::inputs::{Gathered, Inputs, Origin};
use self::output::Format;
use crate::Context;
use crate::describe::{self, Monthly};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// The form of the answer
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    /// List every row of long tables
    #[arg(long)]
    all: bool,
}

/// A plan, with what a reader needs to judge it.
#[derive(Serialize)]
struct Answer {
    #[serde(flatten)]
    origin: Origin,
    monthly_price: Prices,
    #[serde(flatten)]
    plan: Plan,
}

#[derive(Serialize)]
struct Prices {
    now: Monthly,
    /// After the plan's actions.
    planned: Monthly,
    /// Once the unneeded nodes have gone too.
    settled: Monthly,
    /// How much of that is due to manifests that were added to a cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    manifests: Option<Monthly>,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let Gathered { capture, without_manifests, origin } = args.inputs.gather(context)?;
    let plan = context.plan(capture);
    let settled = describe::settled_price(&plan);
    let monthly_price = Prices {
        now: Monthly::of(&plan.totals.price),
        planned: Monthly::of(&plan.totals.planned_price),
        manifests: without_manifests
            .map(|before| settled.clone().minus(&describe::settled_price(&context.plan(before)))),
        settled,
    };
    args.output.print(&Answer { origin, monthly_price, plan }, |answer| report::render(answer, args.all))
}
