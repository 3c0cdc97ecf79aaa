use std::collections::BTreeSet;
use std::fs;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde::Deserialize;
use tidewater_provider::Group;
use tidewater_simulated::SimulatedCloud;

use super::*;
use crate::commands::CommandLine;
use crate::flags::every_name;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Acme {
    size: u32,
    #[serde(default)]
    nodes: Vec<String>,
    #[serde(default, skip_serializing)]
    key: String,
}

fn connect(acme: Acme) -> Result<SimulatedCloud, &'static str> {
    let groups = acme.nodes.into_iter().map(|name| Group { name, max: acme.size, ..Group::default() });
    if acme.key == "hunter2" { Ok(SimulatedCloud::new(groups.collect::<Vec<_>>())) } else { Err("the key is wrong") }
}

fn load(words: &[String], variables: &[(&str, &str)], base: Option<&Settings>) -> anyhow::Result<Configuration> {
    let mut registry = Registry::built_in();
    registry.add_plug_in("acme", connect);
    let CommandLine { flags, .. } = CommandLine::parse(words.to_vec())?;
    let variables = variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
    let (configuration, problems) =
        Configuration::load(&Sources { flags: &flags, variables, base }, &registry, |_| ())?;
    configuration.unless(problems)
}

async fn groups(configuration: &Configuration) -> Vec<(String, u32)> {
    let provider = configuration.providers[0].connect().await.unwrap();
    provider.groups().await.unwrap().into_iter().map(|group| (group.name, group.max)).collect()
}

#[tokio::test]
async fn a_plug_in_is_set_up_from_the_settings_or_from_flags() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, text: &str| {
        fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name).display().to_string()
    };
    let config = ["--config".into(), file("a.yaml", "providers: {one: {type: acme, size: 1, nodes: [a]}}")];
    let variables = [("TIDEWATER_PROVIDERS__ONE__KEY", "hunter2"), ("TIDEWATER_PROVIDERS__ONE__SIZE", "3")];
    let filed = load(&config, &variables, None).unwrap();
    assert_eq!(groups(&filed).await, [("a".to_owned(), 3)]);
    assert!(!filed.providers[0].to_section().unwrap().to_string().contains("hunter2"));

    let refusal = load(&config, &[], None).unwrap().connect_providers().await.err().unwrap();
    assert_eq!(format!("{refusal:#}"), "provider one: the key is wrong");

    let own = format!("--cloud-config={}", file("b.toml", "size = 5\nkey = 'hunter2'"));
    let launched = load(&["--cloud-provider=acme".into(), "--nodes=b".into(), own], &[], None).unwrap();
    assert_eq!(groups(&launched).await, [("b".to_owned(), 5)]);
}

#[test]
fn a_base_stands_in_for_the_defaults() {
    let mut base = Settings::default();
    (base.limits.max_nodes, base.scale_up.max_nodes_per_plan) = (Some(7), None);
    let loaded = load(&["--max-monthly-price=9".into()], &[], Some(&base)).unwrap();
    base.limits.max_monthly_price = Some(9.0);
    assert_eq!(loaded.settings, base);
}

#[test]
fn no_flag_is_in_the_table_twice() {
    assert_eq!(BTreeSet::from_iter(every_name()).len(), every_name().len());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_value_gives_valid_settings_or_an_error_that_names_its_flag(
        name in select(every_name()).prop_filter("these name files", |name| !name.ends_with("config")),
        value in "-?[0-9]{1,22}(s|h|:[0-9]{1,22})?|true|NaN|[a-z:,=é ]{0,5}",
    ) {
        match load(&[format!("--{name}={value}")], &[], None) {
            Ok(configuration) => prop_assert_eq!(configuration.settings.validate(), Ok(())),
            Err(error) => prop_assert!(format!("{error:#}").contains(&format!("--{name}")), "{error:#}"),
        }
    }
}
