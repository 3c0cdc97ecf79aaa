//! Translates Cluster Autoscaler's `--nodes` flags and `HCLOUD_*` variables.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde_json::{Map, Value};
use tidewater_provider::{Effect, Headroom, Quantity, Taint};

use super::fields::{Fields, Findings};
use super::secrets::{read_text, variable};
use super::{Environment, Images, Pool, Reference, Settings, SettingsError, near_match};

const REFERENCE: &str = "an ID or a name";
const SUBNET: &str = "an IPv4 range such as \"10.0.1.0/24\"";
const COUNT: &str = "a whole number of zero or more";

impl Settings {
    /// Reads the values of `--nodes` and the `HCLOUD_*` variables, and returns the settings with any warnings.
    ///
    /// A token, user data and images may all be missing, as they are when planning offline.
    pub fn from_cluster_autoscaler(nodes: &[String], env: Environment) -> Result<(Self, Vec<String>), SettingsError> {
        let mut findings = Findings::default();
        let mut settings = read_variables(env, &mut findings);
        for flag in nodes {
            match read_nodes_flag(flag) {
                Ok(pool) => settings.pools.push(pool),
                Err(problem) => findings.problems.push(format!("--nodes={flag}: {problem}")),
            }
        }
        settings.cloud_init_from_hcloud_env = read_config(&mut settings, env, &mut findings);
        drop_subnets_without_network(&mut settings, &mut findings);
        // A config that serves no pool is wrong as a whole.
        if settings.pools.iter().all(|pool| pool.disabled.is_some()) {
            findings.problems.append(&mut findings.pool_problems);
        }
        findings.problems.extend(settings.problems());
        SettingsError::unless_empty(findings.problems)?;
        Ok((settings, findings.warnings))
    }

    /// The file that `HCLOUD_CLUSTER_CONFIG_FILE` names, if the cluster config is taken from there.
    pub fn cluster_config_file(env: Environment) -> Option<PathBuf> {
        config_source(env).filter(|(name, _)| *name == "HCLOUD_CLUSTER_CONFIG_FILE").map(|(_, path)| path.into())
    }
}

fn read_nodes_flag(flag: &str) -> Result<Pool, String> {
    let parts: Vec<&str> = flag.splitn(5, ':').map(str::trim).collect();
    let [min, max, server_type, location, name] = parts[..] else {
        return Err("write MIN:MAX:TYPE:LOCATION:NAME, such as 0:10:cx33:fsn1:workers".to_owned());
    };
    let size = |text: &str| text.parse().map_err(|_| format!("the size {text:?} must be {COUNT}"));
    Ok(Pool {
        name: name.to_owned(),
        min: size(min)?,
        max: size(max)?,
        server_type: Some(server_type.to_lowercase()),
        location: location.to_lowercase(),
        ..Pool::default()
    })
}

fn read_variables(env: Environment, findings: &mut Findings) -> Settings {
    let reference = |name| variable(env, name).map(|text| Reference::from(text.as_str()));
    let mut switch = |name| match variable(env, name).map(|text| text.to_lowercase()).as_deref() {
        None | Some("1" | "t" | "true") => true,
        Some("0" | "f" | "false") => false,
        Some(other) => {
            findings.problems.push(format!("{name} must be true or false, not {other:?}"));
            true
        }
    };
    let network = reference("HCLOUD_NETWORK");
    let mut settings = Settings {
        token: variable(env, "HCLOUD_TOKEN").map(Into::into),
        endpoint: variable(env, "HCLOUD_ENDPOINT"),
        image: reference("HCLOUD_IMAGE"),
        network_optional: network.is_some(),
        network,
        firewalls: reference("HCLOUD_FIREWALL").into_iter().collect(),
        ssh_keys: reference("HCLOUD_SSH_KEY").into_iter().collect(),
        public_ipv4: switch("HCLOUD_PUBLIC_IPV4"),
        public_ipv6: switch("HCLOUD_PUBLIC_IPV6"),
        zone_label: switch("HCLOUD_INSTANCES_ZONE_LABEL_ENABLED"),
        ..Settings::default()
    };
    match variable(env, "HCLOUD_SERVER_CREATION_TIMEOUT").map(|text| text.parse::<u32>()) {
        None | Some(Ok(0)) => {}
        Some(Ok(minutes)) => settings.creation_timeout = Duration::from_secs(u64::from(minutes) * 60),
        Some(Err(_)) => {
            findings.warnings.push("HCLOUD_SERVER_CREATION_TIMEOUT is not a number of minutes: using 5".to_owned());
        }
    }
    settings
}

/// The first of the three sources that is set, with its value.
fn config_source(env: Environment) -> Option<(&'static str, String)> {
    let sources = ["HCLOUD_CLUSTER_CONFIG", "HCLOUD_CLUSTER_CONFIG_FILE", "HCLOUD_CLOUD_INIT"];
    sources.into_iter().find_map(|name| Some((name, variable(env, name)?)))
}

/// Applies that source, and says whether there was one.
pub(super) fn read_config(settings: &mut Settings, env: Environment, findings: &mut Findings) -> bool {
    let Some((name, value)) = config_source(env) else { return false };
    let (source, text) = match name {
        // JSON in place of a path would put user data into the message.
        "HCLOUD_CLUSTER_CONFIG_FILE" if value.contains(['{', '\n']) || value.len() > 255 => {
            (name.to_owned(), Err("it must be the path of a file".to_owned()))
        }
        "HCLOUD_CLUSTER_CONFIG_FILE" => (format!("{name} {value}"), read_text(Path::new(&value))),
        _ => (name.to_owned(), decode(&value)),
    };
    let applied = text.and_then(|text| {
        if name == "HCLOUD_CLOUD_INIT" {
            settings.cloud_init = Some(text.into());
            return Ok(());
        }
        let json = serde_json::from_str(text.trim_start_matches('\u{feff}'));
        let json = json.map_err(|error| format!("it is not valid JSON: {error}"))?;
        Fields::read(format!("{source}: "), json, findings, |config| read_cluster_config(settings, config));
        Ok(())
    });
    findings.problems.extend(applied.err().map(|problem| format!("{source}: {problem}")));
    true
}

fn decode(encoded: &str) -> Result<String, String> {
    let config = GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    let unwrapped: String = encoded.split_ascii_whitespace().collect();
    let bytes = GeneralPurpose::new(&base64::alphabet::STANDARD, config).decode(unwrapped);
    let bytes = bytes.map_err(|_| "it must be encoded as base64")?;
    String::from_utf8(bytes).map_err(|_| "once decoded, it must be UTF-8 text".to_owned())
}

fn read_cluster_config(settings: &mut Settings, config: &mut Fields) {
    settings.images = config.object("imagesForArch", read_images);
    settings.subnet = config.value("defaultSubnetIPRange", SUBNET);
    let mut entries: Map<String, Value> = config.value("nodeConfigs", "an object of pools").unwrap_or_default();
    let unclaimed: Vec<String> = entries.keys().filter(|name| settings.pool(name).is_none()).cloned().collect();
    for pool in &mut settings.pools {
        let problem = config.of_one_pool(|config| match entries.remove(&pool.name) {
            Some(entry) => config.child(&format!("nodeConfigs.{}", pool.name), entry, |entry| read_pool(pool, entry)),
            None => {
                let hint = near_match(&pool.name, unclaimed.iter().map(String::as_str));
                config.problem("nodeConfigs", &format!("has no entry for the pool {:?}{hint}", pool.name));
            }
        });
        pool.disabled = problem;
    }
}

fn read_pool(pool: &mut Pool, entry: &mut Fields) {
    pool.cloud_init = entry.value("cloudInit", "text").or_else(|| {
        entry.warning("cloudInit", "is empty: the servers will join only if their image makes them");
        Some("".into())
    });
    pool.images = entry.object("imagesForArch", read_images);
    pool.labels = entry.labels("labels");
    pool.server_labels = entry.labels("serverLabels");
    let taints: Vec<Value> = entry.value("taints", "a list").unwrap_or_default();
    for (index, taint) in taints.into_iter().enumerate() {
        pool.taints.extend(entry.child(&format!("taints[{index}]"), taint, read_taint));
    }
    pool.placement_group = entry.value("placementGroup", REFERENCE);
    pool.subnet = entry.value("subnetIPRange", SUBNET);
    pool.firewalls = entry.value("firewalls", "a list of IDs or names").unwrap_or_default();

    // Tidewater's own keys, which Cluster Autoscaler ignores.
    pool.fallback_server_types = entry.value("fallbackServerTypes", "a list of names").unwrap_or_default();
    pool.fallback_locations = entry.value("fallbackLocations", "a list of names").unwrap_or_default();
    pool.spread_servers = entry.value("spreadServers", "true or false").unwrap_or_default();
    pool.max_pods = entry.value("maxPods", COUNT);
    pool.headroom = entry.object("headroom", read_headroom);
    pool.reserved = entry.object("reserved", read_reserved);
}

fn read_images(images: &mut Fields) -> Images {
    let expected = "an ID, a name or a label selector";
    Images { amd64: images.value("amd64", expected), arm64: images.value("arm64", expected) }
}

fn read_taint(taint: &mut Fields) -> Option<Taint> {
    let [key, value, effect] = ["key", "value", "effect"].map(|name| taint.value::<String>(name, "text"));
    taint.value::<Value>("timeAdded", "a time");
    let effects = [Effect::NoSchedule, Effect::PreferNoSchedule, Effect::NoExecute];
    let effect = effect.unwrap_or_default();
    let effect = effects.into_iter().find(|known| format!("{known:?}").eq_ignore_ascii_case(&effect));
    if key.is_none() {
        taint.problem("key", "is missing");
    }
    if effect.is_none() {
        taint.problem("effect", "must be NoSchedule, PreferNoSchedule or NoExecute");
    }
    Some(Taint::new(key?, value.unwrap_or_default(), effect?))
}

fn quantity(fields: &mut Fields, name: &'static str) -> Option<Quantity> {
    fields.value(name, "a quantity such as \"250m\" or \"1.5Gi\"")
}

fn read_headroom(headroom: &mut Fields) -> Headroom {
    Headroom {
        nodes: headroom.value("nodes", COUNT).unwrap_or_default(),
        slots: headroom.value("slots", COUNT).unwrap_or_default(),
        cpu: quantity(headroom, "cpu").unwrap_or_default(),
        memory: quantity(headroom, "memory").unwrap_or_default(),
    }
}

fn read_reserved(reserved: &mut Fields) -> BTreeMap<String, Quantity> {
    let read = |name: &'static str| Some((name.to_owned(), quantity(reserved, name)?));
    super::validate::RESERVABLE.into_iter().filter_map(read).collect()
}

fn drop_subnets_without_network(settings: &mut Settings, findings: &mut Findings) {
    if settings.network.is_some() {
        return;
    }
    let subnets = settings.pools.iter_mut().map(|pool| &mut pool.subnet).chain([&mut settings.subnet]);
    for subnet in subnets.filter_map(Option::take) {
        findings.warnings.push(format!("the subnet {subnet} is ignored, because HCLOUD_NETWORK is not set"));
    }
}
