//! Gathers the token and the user data from wherever the settings say they are.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use secrecy::{ExposeSecret, SecretString};

use super::cluster_autoscaler::read_config;
use super::fields::Findings;
use super::{Environment, Pool, Settings};

/// Hetzner's limit.
const MOST_USER_DATA_BYTES: usize = 32 * 1024;
const NO_USER_DATA: &str = "it has no user data, so its servers would never join: set HCLOUD_CLUSTER_CONFIG, \
    HCLOUD_CLUSTER_CONFIG_FILE or HCLOUD_CLOUD_INIT beside --nodes, or cloud_init_file in a settings file \
    (cloud_init = \"\" if the image joins by itself)";
/// Room for a thousand pools with the largest user data.
const MOST_FILE_MIB: u64 = 64;

pub struct Secrets {
    pub token: SecretString,
    /// By pool. What is wrong with one pool's disables that pool.
    pub user_data: BTreeMap<String, Result<SecretString, String>>,
}

impl Settings {
    /// Whether these settings or the process's environment name a token, so that the API can be asked.
    pub fn has_token(&self) -> bool {
        let env = |name: &str| std::env::var(name).ok();
        self.token.is_some() || self.token_path(&env).is_some() || variable(&env, self.token_variable()).is_some()
    }

    /// The files that the token and the user data are read from when the provider is made.
    pub fn secret_files(&self, env: Environment) -> Vec<PathBuf> {
        let inherited = Self::cluster_config_file(env).filter(|_| self.cloud_init_from_hcloud_env);
        let of_pools = self.pools.iter().map(|pool| pool.cloud_init_file.clone());
        [self.token_path(env), self.cloud_init_file.clone(), inherited].into_iter().chain(of_pools).flatten().collect()
    }

    /// A variable cannot change while the process runs, so its name with `_FILE` may name a file instead.
    fn token_path(&self, env: Environment) -> Option<PathBuf> {
        let name = self.token_variable();
        let is_unset = self.token.is_none() && variable(env, name).is_none();
        let named = variable(env, &format!("{name}_FILE")).filter(|_| is_unset);
        self.token_file.clone().or(named.map(PathBuf::from))
    }

    fn token_variable(&self) -> &str {
        self.token_env.as_deref().unwrap_or("HCLOUD_TOKEN")
    }

    pub(crate) fn endpoint(&self, env: Environment) -> String {
        let given = self.endpoint.clone().or_else(|| variable(env, "HCLOUD_ENDPOINT"));
        given.unwrap_or_else(|| "https://api.hetzner.cloud/v1".to_owned())
    }

    /// What could be gathered; the rest is added to `problems`.
    pub(crate) fn secrets(&self, env: Environment, problems: &mut Vec<String>) -> Secrets {
        let token = self.read_token(env).map_err(|problem| problems.push(problem)).unwrap_or_default();
        let inherited = self.cluster_autoscaler_sources(env, problems);
        let shared = inline_or_file(&self.cloud_init, self.cloud_init_file.as_deref());
        let shared = shared.map_err(|problem| problems.push(problem)).unwrap_or(Some(SecretString::default()));
        let read = |pool: &Pool| {
            let entry = inherited.pool(&pool.name);
            let inherited = entry.and_then(|entry| entry.cloud_init.as_ref()).or(inherited.cloud_init.as_ref());
            let own = inline_or_file(&pool.cloud_init, pool.cloud_init_file.as_deref())?;
            let missing = || entry.and_then(|entry| entry.disabled.clone()).unwrap_or_else(|| NO_USER_DATA.to_owned());
            own.or_else(|| shared.as_ref().or(inherited).cloned()).ok_or_else(missing)
        };
        let found: BTreeMap<_, _> = self.pools.iter().map(|pool| (pool.name.clone(), read(pool))).collect();
        // If no pool has any, it is the installation that lacks it.
        if found.values().all(Result::is_err) {
            let lacks = found.iter().filter_map(|(name, data)| Some((name, data.as_ref().err()?)));
            problems.extend(lacks.map(|(name, problem)| format!("pool {name:?}: {problem}")));
        }
        let user_data = found.into_iter().map(|(name, data)| (name, data.and_then(within_limit))).collect();
        Secrets { token, user_data }
    }

    fn read_token(&self, env: Environment) -> Result<SecretString, String> {
        let name = self.token_variable();
        let text = match (&self.token, self.token_path(env)) {
            (Some(token), _) => token.expose_secret().to_owned(),
            (_, Some(path)) => read_text(&path).map_err(|problem| match self.token_file {
                Some(_) => format!("token_file {}: {problem}", path.display()),
                // The variable may hold the token itself by mistake.
                None => format!("the file that {name}_FILE names: {problem}"),
            })?,
            _ => variable(env, name).ok_or(match self.token_env {
                Some(_) => "there is no Hetzner token: the variable that token_env names is not set",
                None => "there is no Hetzner token: set HCLOUD_TOKEN, token_env or token_file",
            })?,
        };
        let token = text.trim();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("the Hetzner token must be one word of ASCII characters: copy it again".to_owned());
        }
        Ok(token.into())
    }

    /// What Cluster Autoscaler's sources say about the pools that have no user data here.
    fn cluster_autoscaler_sources(&self, env: Environment, problems: &mut Vec<String>) -> Settings {
        let lacking = self.pools.iter().filter(|pool| pool.cloud_init.is_none() && pool.cloud_init_file.is_none());
        let pools = lacking.map(|pool| Pool { name: pool.name.clone(), ..Pool::default() }).collect();
        let mut inherited = Settings { pools, ..Settings::default() };
        let has_shared = self.cloud_init.is_some() || self.cloud_init_file.is_some();
        if self.cloud_init_from_hcloud_env && !has_shared && !inherited.pools.is_empty() {
            let mut findings = Findings::default();
            read_config(&mut inherited, env, &mut findings);
            problems.extend(findings.problems);
        }
        inherited
    }
}

fn within_limit(data: SecretString) -> Result<SecretString, String> {
    match data.expose_secret().len() {
        ..=MOST_USER_DATA_BYTES => Ok(data),
        size => Err(format!("its user data has {size} bytes and Hetzner takes {MOST_USER_DATA_BYTES}: shorten it")),
    }
}

fn inline_or_file(inline: &Option<SecretString>, file: Option<&Path>) -> Result<Option<SecretString>, String> {
    let Some(path) = file else { return Ok(inline.clone()) };
    let text = read_text(path).map_err(|problem| format!("cloud_init_file {}: {problem}", path.display()))?;
    Ok(Some(text.into()))
}

/// A variable's trimmed value. An empty one counts as unset.
pub(super) fn variable(env: Environment, name: &str) -> Option<String> {
    env(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// A file's text, without a byte-order mark.
pub(super) fn read_text(path: &Path) -> Result<String, String> {
    let (limit, mut text) = (MOST_FILE_MIB << 20, String::new());
    let size = File::open(path).and_then(|file| file.take(limit + 1).read_to_string(&mut text));
    if size.map_err(|error| format!("cannot read it: {error}"))? as u64 > limit {
        return Err(format!("it is larger than the limit of {MOST_FILE_MIB} MiB"));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
