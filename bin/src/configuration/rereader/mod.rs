//! Deciding when to read the settings again, and what to ask of the autoscaler then.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{bail, ensure};
use tidewater_core::Reload;
use tidewater_provider::Provider;

use super::watched::{Content, Contents, Watched, digest};
use super::{Configuration, Loader, NO_PROVIDER, Process, ProviderSection};

#[cfg(test)]
mod tests;

/// For how many looks changed files must hold still before they are read.
const SETTLING_LOOKS: u32 = 2;
/// The same if something has gone from them, since the beginning of a file is often a valid file too.
const CAUTIOUS_LOOKS: u32 = 6;

/// One reading of the settings.
pub struct Edition {
    pub process: Process,
    contents: Contents,
    providers: BTreeMap<String, Connected>,
    warnings: Vec<String>,
}

struct Connected {
    provider: Arc<dyn Provider>,
    /// Of its settings and its files.
    digest: u64,
    groups: Vec<String>,
}

/// What the files call for.
pub enum Verdict {
    Apply(Box<Reload>, Box<Edition>),
    Refuse(String),
}

/// Follows the files that the settings come from.
pub struct Rereader {
    loader: Loader,
    watched: Watched,
    started_with: Process,
    in_effect: Edition,
    /// What the files held at the last verdict.
    judged: Contents,
    /// Whether a verdict is wanted even if they hold the same.
    is_asked: bool,
    /// Of every provider that the autoscaler may have been given.
    names: BTreeSet<String>,
}

impl Rereader {
    /// Makes the providers. `watched` has seen the loader's files from before it read `configuration`.
    pub fn start(loader: Loader, mut watched: Watched, configuration: &Configuration) -> anyhow::Result<Self> {
        ensure!(!configuration.providers.is_empty(), NO_PROVIDER);
        watched.add(files_of(configuration));
        let contents = watched.contents();
        let connect = |section: &ProviderSection| Ok(Connected::new(section, section.connect_now()?, &contents));
        let providers: BTreeMap<_, _> = configuration.providers.iter().map(connect).collect::<anyhow::Result<_>>()?;
        Ok(Self {
            loader,
            watched,
            started_with: configuration.process.clone(),
            judged: contents.clone(),
            is_asked: false,
            names: providers.keys().cloned().collect(),
            in_effect: Edition::new(configuration, contents, providers),
        })
    }

    /// The providers that are in effect, in the order of these sections.
    pub fn providers(&self, sections: &[ProviderSection]) -> Vec<(String, Arc<dyn Provider>)> {
        let connected = sections.iter().filter_map(|section| self.in_effect.providers.get_key_value(&section.name));
        connected.map(|(name, connected)| (name.clone(), connected.provider.clone())).collect()
    }

    /// Has the settings read again, even if no file has changed.
    pub fn ask(&mut self) {
        self.is_asked = true;
    }

    /// Notes that the autoscaler has taken these settings.
    pub fn accept(&mut self, edition: Edition) {
        for warning in edition.warnings.iter().filter(|warning| !self.in_effect.warnings.contains(warning)) {
            tracing::warn!("{warning}");
        }
        self.in_effect = edition;
    }

    /// Looks at the files, as it should once a second.
    pub fn look(&mut self) -> Option<Verdict> {
        self.watched.look();
        let contents = self.watched.contents();
        let may_be_cut = |(path, before): (&PathBuf, &Content)| {
            contents.get(path).is_some_and(|now| now != before && now.may_be_cut_from(*before))
        };
        if (contents == self.judged && !self.is_asked)
            || self.watched.still_for(|_| true) < SETTLING_LOOKS
            || (self.in_effect.contents.iter().any(may_be_cut) && !self.has_long_been_still())
        {
            return None;
        }
        let read = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.read(&contents)));
        let read = read.unwrap_or_else(|_| Err(anyhow::anyhow!("a provider panicked on reading its settings")));
        let verdict = read.unwrap_or_else(|error| Some(Verdict::Refuse(format!("{error:#}"))))?;
        // Otherwise what was read may be of two versions.
        self.watched.are_untouched().then(|| {
            (self.judged, self.is_asked) = (self.watched.contents(), false);
            verdict
        })
    }

    fn has_long_been_still(&self) -> bool {
        self.watched.still_for(|path| self.in_effect.contents.contains_key(path)) >= CAUTIOUS_LOOKS
    }

    /// Gives nothing if it is too early to tell.
    fn read(&mut self, contents: &Contents) -> anyhow::Result<Option<Verdict>> {
        let mut files = self.loader.files();
        self.check_readable(&files, contents)?;
        let (configuration, problems) = self.loader.load(None, |_| ())?;
        files.extend(files_of(&configuration));
        if self.watched.add(files.clone()) {
            // Until there is a verdict, the files differ from those that were judged.
            return Ok(None);
        }
        self.watched
            .retain(|path| files.iter().any(|named| named == path) || self.in_effect.contents.contains_key(path));
        let configuration = configuration.unless(problems)?;
        ensure!(!configuration.providers.is_empty(), NO_PROVIDER);
        if self.loses_a_group(&configuration) && !self.has_long_been_still() {
            return Ok(None);
        }
        let providers = configuration.providers.iter().map(|section| self.connect(section, contents));
        let providers = providers.collect::<anyhow::Result<_>>()?;
        let named = contents.iter().filter(|(path, _)| files.contains(path)).map(|(path, it)| (path.clone(), *it));
        let edition = Edition::new(&configuration, named.collect(), providers);
        self.names.extend(edition.providers.keys().cloned());
        Ok(Some(Verdict::Apply(Box::new(self.reload_for(&configuration, &edition)), Box::new(edition))))
    }

    fn check_readable(&self, files: &[PathBuf], contents: &Contents) -> anyhow::Result<()> {
        for (path, now) in contents.iter().filter(|(path, _)| files.contains(path)) {
            if *now == Content::Stream {
                bail!("{} is a pipe, which cannot be read again without a restart", path.display());
            }
            if self.in_effect.contents.get(path).is_some_and(|before| now.is_emptied_from(*before)) {
                bail!("{} has become empty; if that is meant, write a comment into it", path.display());
            }
        }
        Ok(())
    }

    fn loses_a_group(&self, configuration: &Configuration) -> bool {
        self.in_effect.providers.iter().any(|(name, before)| {
            let groups = configuration.providers.iter().find(|it| it.name == *name).map(ProviderSection::named_groups);
            groups.is_none_or(|groups| before.groups.iter().any(|group| !groups.contains(group)))
        })
    }

    /// A provider whose settings and files are the same is kept, so that it need not be reachable for others to change.
    fn connect(&self, section: &ProviderSection, contents: &Contents) -> anyhow::Result<(String, Connected)> {
        let is_current = |it: &&Connected| {
            it.digest == digest_of(section, contents) && !(self.is_asked && section.may_read_other_files())
        };
        let provider = match self.in_effect.providers.get(&section.name).filter(is_current) {
            Some(kept) => kept.provider.clone(),
            None => {
                self.check_readable(&section.files(), contents)?;
                section.connect_now()?
            }
        };
        Ok(Connected::new(section, provider, contents))
    }

    /// It names every provider, so it is right whether or not a reload that is still open succeeds first.
    fn reload_for(&self, configuration: &Configuration, edition: &Edition) -> Reload {
        let mut reload = Reload::new(configuration.settings.clone());
        for name in &self.names {
            reload = match edition.providers.get(name) {
                Some(connected) => reload.shared_provider(name, connected.provider.clone()),
                None => reload.without_provider(name),
            };
        }
        if edition.process.log.verbosity != self.in_effect.process.log.verbosity {
            reload = reload.changing("log.verbosity");
        }
        let disabled = configuration.providers.iter().flat_map(ProviderSection::groups_disabled_on_purpose);
        let reload = disabled.fold(reload, Reload::disabling);
        self.started_with.restart_keys(&edition.process).fold(reload, Reload::needing_restart)
    }
}

impl Edition {
    fn new(configuration: &Configuration, contents: Contents, providers: BTreeMap<String, Connected>) -> Self {
        Self { process: configuration.process.clone(), contents, providers, warnings: configuration.warnings.clone() }
    }
}

impl Connected {
    fn new(section: &ProviderSection, provider: Arc<dyn Provider>, contents: &Contents) -> (String, Self) {
        (section.name.clone(), Self { provider, digest: digest_of(section, contents), groups: section.named_groups() })
    }
}

fn digest_of(section: &ProviderSection, contents: &Contents) -> u64 {
    let files = section.files();
    digest((&section.kind, section.digest, Vec::from_iter(files.iter().map(|path| contents.get::<Path>(path)))))
}

fn files_of(configuration: &Configuration) -> Vec<PathBuf> {
    configuration.providers.iter().flat_map(ProviderSection::files).collect()
}
