//! Where `plan`, `explain` and `snapshot` get their cluster from.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use jiff::Timestamp;
use serde::Serialize;
use tidewater_core::plan::time;
use tidewater_core::{Account, Situation, observe};
use tidewater_files::{Capture, Manifests, Target};
use tidewater_provider::Inventory;

use crate::Context;
use crate::configuration::{Configuration, Kubernetes, Offline, ProviderSection};

#[derive(clap::Args)]
pub struct Inputs {
    /// Manifests to add: a file, a folder, or - for standard input. May be repeated
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// Read a file that `tidewater snapshot` wrote, instead of a cluster and a cloud
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,
    /// Ask no cluster and no cloud, even with a token at hand
    #[arg(long, conflicts_with = "snapshot")]
    offline: bool,
    /// The namespace of manifests and pods that name none
    #[arg(id = "default-namespace", short = 'n', long, value_name = "NAME")]
    pub namespace: Option<String>,
}

/// What to plan on.
pub struct Gathered {
    pub capture: Capture,
    /// The cluster as it is, if manifests were added to one.
    pub without_manifests: Option<Capture>,
    pub origin: Origin,
}

/// Where an answer comes from.
#[derive(Serialize)]
pub struct Origin {
    source: Source,
    /// What was assumed or left out.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Source {
    Cluster,
    Snapshot,
    Offline,
}

impl Inputs {
    /// Reads the cluster and adds the manifests. It writes nothing anywhere.
    pub fn gather(&self, context: &Context) -> Result<Gathered> {
        let from_input = self.files.iter().chain(&self.snapshot).filter(|path| path.as_os_str() == "-");
        ensure!(from_input.count() <= 1, "standard input can be read only once");
        let namespace = self.namespace.as_deref().unwrap_or("default");
        let manifests = (!self.files.is_empty()).then(|| Manifests::read(&self.files, namespace)).transpose()?;
        let (mut capture, mut origin) = match &self.snapshot {
            Some(path) => replay(path, context)?,
            None => self.look(context.load()?)?,
        };
        let Some(manifests) = manifests else { return Ok(Gathered { capture, without_manifests: None, origin }) };

        let target = if origin.source == Source::Offline { Target::Offline } else { Target::Cluster };
        let without_manifests = (target == Target::Cluster).then(|| capture.clone());
        let applied = manifests.apply(capture.objects, target)?;
        capture.objects = applied.objects;
        capture.situation.assume_unschedulable = true;
        origin.notes.extend(applied.notes);
        Ok(Gathered { capture, without_manifests, origin })
    }

    fn look(&self, configuration: Configuration) -> Result<(Capture, Origin)> {
        ensure!(
            !configuration.providers.is_empty(),
            "there are no groups to plan with: give --config, --snapshot, or flags such as \
             --cloud-provider=hetzner --nodes=0:10:cx33:fsn1:workers"
        );
        let asks_clouds = !self.offline && configuration.providers.iter().all(ProviderSection::has_credentials);
        let names_cluster = configuration.process.kubernetes != Kubernetes::default();
        let asks_cluster = asks_clouds || (!self.offline && (names_cluster || self.files.is_empty()));

        let mut origin = Origin { source: Source::Offline, notes: Vec::new() };
        let catalogued = if asks_clouds { Vec::new() } else { catalogued_accounts(&configuration, &mut origin.notes)? };
        let (mut objects, mut situation) = (Vec::new(), Situation { now: Timestamp::now(), ..Situation::default() });
        if asks_cluster {
            origin.source = Source::Cluster;
            (objects, situation) = crate::block_on(async {
                let providers = if asks_clouds { configuration.connect_providers().await? } else { Vec::new() };
                Ok(observe(&*configuration.cluster().await?, &providers, &configuration.settings).await?)
            })
            .context("cannot read the cluster (to plan without one, give -f and --offline)")?;
        }
        situation.accounts.extend(catalogued);
        if !asks_clouds {
            let unknown = if asks_cluster { "the cluster's nodes count as in no group" } else { "no cluster was read" };
            origin.notes.push(format!("no cloud was asked, so stock and quotas are unknown, and {unknown}"));
        }
        // Adding manifests sorts too, and must not change a plan by that alone.
        objects.sort_by_cached_key(|object| (object.kind(), object.key()));
        Ok((Capture { settings: configuration.settings, situation, objects }, origin))
    }
}

/// Each provider's groups from its bundled catalogue, with no instances.
fn catalogued_accounts(configuration: &Configuration, notes: &mut Vec<String>) -> Result<Vec<Account>> {
    let account = |section: &ProviderSection| {
        let Offline { groups, note, .. } = section.offline()?;
        if !notes.contains(&note) {
            notes.push(note);
        }
        let (groups, inventory) = (Arc::new(groups), Some(Arc::new(Inventory::default())));
        Ok(Account { name: section.name.clone(), groups, inventory, ..Account::default() })
    };
    configuration.providers.iter().map(account).collect()
}

/// A saved cluster, with any settings that are given laid over its own.
fn replay(path: &Path, context: &Context) -> Result<(Capture, Origin)> {
    let mut capture = Capture::load(path)?;
    let configuration = context.load_over(&capture.settings)?;
    let mut notes = vec![format!("this is the snapshot of {}", time(&capture.situation.now))];
    if configuration.settings != capture.settings {
        notes.push("the settings that were given replace its own".to_owned());
    }
    if !configuration.providers.is_empty() {
        notes.push("its own groups are used, not those that were given".to_owned());
    }
    capture.settings = configuration.settings;
    Ok((capture, Origin { source: Source::Snapshot, notes }))
}
