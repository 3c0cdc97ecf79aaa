//! `tidewater check`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context as _, bail};
use futures::future::join_all;
use tidewater_core::permissions;

use crate::Context;
use crate::configuration::{Configuration, NO_PROVIDER, ProviderSection};
use crate::logging::Detail;

/// How long one provider's check may take.
const PATIENCE: Duration = Duration::from_secs(120);

/// What was found about one thing.
#[derive(Default)]
struct Findings {
    subject: String,
    problems: Vec<String>,
    warnings: Vec<String>,
    groups: Vec<String>,
}

pub fn run(context: &Context) -> anyhow::Result<()> {
    let (configuration, mut problems) = context.load_what_is_valid(None, Detail::Warnings)?;
    if configuration.providers.is_empty() && problems.is_empty() {
        problems.push(NO_PROVIDER.to_owned());
    }
    let (cluster, providers) = crate::block_on(async {
        Ok(tokio::join!(check_cluster(&configuration), join_all(configuration.providers.iter().map(check_provider))))
    })?;
    problems.extend(shared_names(&providers));
    let settings = Findings { problems, warnings: configuration.warnings, ..Findings::about("settings") };

    let all: Vec<_> = [settings, cluster].into_iter().chain(providers).collect();
    crate::print(all.iter().map(Findings::report).collect::<String>())?;
    match all.iter().map(|findings| findings.problems.len()).sum() {
        0 => Ok(()),
        1 => bail!("there is 1 problem"),
        count => bail!("there are {count} problems"),
    }
}

async fn check_cluster(configuration: &Configuration) -> Findings {
    let mut findings = Findings::about("cluster");
    let missing = async {
        let cluster = configuration.cluster().await?;
        permissions::missing(&*cluster, &configuration.settings).await.context("cannot ask the API server")
    };
    for missing in missing.await.map_err(|error| findings.fail(&error)).unwrap_or_default() {
        let list = if missing.required { &mut findings.problems } else { &mut findings.warnings };
        list.push(format!("{missing}; grant it in the autoscaler's role"));
    }
    findings
}

async fn check_provider(section: &ProviderSection) -> Findings {
    let mut findings = Findings::about(&section.title());
    let checked = async {
        let provider = section.connect_untitled()?;
        let asking = async { (provider.check().await, provider.groups().await) };
        tokio::time::timeout(PATIENCE, asking).await.ok().context("its cloud does not answer")
    };
    match checked.await {
        Ok((problems, groups)) => {
            findings.problems = problems;
            findings.groups = groups.into_iter().flatten().map(|group| group.name).collect();
        }
        Err(error) => findings.fail(&error),
    }
    findings
}

/// A group's name must be unique among all providers.
fn shared_names(providers: &[Findings]) -> Vec<String> {
    let mut owners = BTreeMap::new();
    let groups =
        providers.iter().flat_map(|provider| provider.groups.iter().map(move |name| (name, &provider.subject)));
    let shared = groups.filter_map(|(name, owner)| Some((name, owners.insert(name, owner)?, owner)));
    shared.map(|(name, one, other)| format!("{one} and {other} both have a group {name:?}: rename one")).collect()
}

impl Findings {
    fn about(subject: &str) -> Self {
        Self { subject: subject.to_owned(), ..Self::default() }
    }

    fn fail(&mut self, error: &anyhow::Error) {
        self.problems.extend(format!("{error:#}").lines().map(str::to_owned));
    }

    fn report(&self) -> String {
        let verdict = if self.problems.is_empty() { "ok" } else { "FAILED" };
        let groups = if self.groups.is_empty() { String::new() } else { format!(" ({})", self.groups.join(", ")) };
        let problems = self.problems.iter().map(|problem| format!("  problem: {problem}\n"));
        let warnings = self.warnings.iter().map(|warning| format!("  warning: {warning}\n"));
        format!("{}{groups}: {verdict}\n{}", self.subject, problems.chain(warnings).collect::<String>())
    }
}
