//! Each look stands for a second. No request is made, since making a provider makes none.
#![cfg(feature = "hetzner")]

use std::fs;
use std::os::unix::fs::symlink;

use tempfile::TempDir;

use super::*;
use crate::flags::Flags;
use crate::providers::Registry;

const SECRET: &str = "hunter2";

struct Bench {
    folder: TempDir,
    rereader: Rereader,
}

/// Pools of these names, with the token and the user data in files beside the settings.
fn settings(folder: &Path, pools: &[&str]) -> String {
    let pool = |name| {
        format!("[[providers.hetzner.pools]]\nname = '{name}'\nserver_type = 'cx33'\nlocation = 'fsn1'\nmax = 10\n")
    };
    let (folder, pools) = (folder.display(), pools.iter().map(pool).collect::<String>());
    let files = format!("token_file = '{folder}/token'\ncloud_init_file = '{folder}/user-data'");
    format!("[providers.hetzner]\nendpoint = 'http://127.0.0.1:1/v1'\n{files}\n{pools}")
}

impl Bench {
    /// The files are links through `..data`, as in a folder that Kubernetes mounts.
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let path = |name: &str| folder.path().join(name);
        fs::create_dir(path("..1")).unwrap();
        symlink("..1", path("..data")).unwrap();
        let text = settings(folder.path(), &["a", "b"]);
        for (name, text) in [("settings.toml", &*text), ("token", SECRET), ("user-data", "#cloud-config\n")] {
            fs::write(path("..1").join(name), text).unwrap();
            symlink(Path::new("..data").join(name), path(name)).unwrap();
        }
        let flags = Arc::new(Flags::for_file(path("settings.toml").to_str().unwrap()));
        let loader = Loader { flags, variables: BTreeMap::new(), registry: Arc::new(Registry::built_in()) };
        let mut watched = Watched::default();
        watched.add(loader.files());
        crate::tls::install();
        let configuration = loader.load(None, |_| ()).and_then(|(it, problems)| it.unless(problems)).unwrap();
        let mut bench = Self { rereader: Rereader::start(loader, watched, &configuration).unwrap(), folder };
        assert!(bench.next().is_none(), "nothing has changed");
        bench
    }

    fn settings(&self, pools: &[&str]) -> String {
        settings(self.folder.path(), pools)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.path().join(name), text).unwrap();
    }

    /// The next verdict within nine looks, and how many it took.
    fn next(&mut self) -> Option<(u32, Verdict)> {
        (1..10).find_map(|looks| Some((looks, self.rereader.look()?)))
    }

    /// How many looks it took, and whether the provider is another.
    #[track_caller]
    fn applied(&mut self) -> (u32, bool) {
        let Some((looks, Verdict::Apply(_, edition))) = self.next() else { panic!("nothing is applied") };
        let [old, new] = [&self.rereader.in_effect, &*edition].map(|it| it.providers["hetzner"].provider.clone());
        self.rereader.accept(*edition);
        (looks, !Arc::ptr_eq(&old, &new))
    }

    #[track_caller]
    fn refusal(&mut self) -> String {
        let Some((_, Verdict::Refuse(cause))) = self.next() else { panic!("nothing is refused") };
        assert!(self.next().is_none(), "it is refused once");
        cause
    }
}

#[test]
fn a_provider_is_made_anew_only_if_its_own_settings_or_files_change() {
    let mut bench = Bench::new();
    bench.write("settings.toml", &format!("limits.max_nodes = 3\n{}", bench.settings(&["a", "b"])));
    assert_eq!(bench.applied(), (3, false));
    bench.rereader.ask();
    assert_eq!(bench.applied(), (1, false));
    for (name, text) in [("token", "hunter3"), ("user-data", "#cloud-config\n# more\n")] {
        bench.write(name, text);
        assert_eq!(bench.applied(), (3, true), "{name}");
    }
    bench.write("settings.toml", &bench.settings(&["a", "b", "c"]));
    assert_eq!(bench.applied(), (3, true));
}

#[test]
fn a_swapped_folder_is_noticed_if_a_file_in_it_differs() {
    let mut bench = Bench::new();
    let folder = bench.folder.path().to_owned();
    for (version, token) in [("..2", SECRET), ("..3", "hunter3")] {
        fs::create_dir(folder.join(version)).unwrap();
        for name in ["settings.toml", "user-data"] {
            fs::copy(folder.join(name), folder.join(version).join(name)).unwrap();
        }
        fs::write(folder.join(version).join("token"), token).unwrap();
        symlink(version, folder.join("..data_tmp")).unwrap();
        fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
        assert_eq!(bench.next().is_some(), token != SECRET);
    }
}

#[test]
fn a_writer_may_stall_for_five_seconds_at_any_byte() {
    let mut bench = Bench::new();
    let text = bench.settings(&["a", "b"]);
    for length in 0..text.len() {
        bench.write("settings.toml", &text[..length]);
        bench.rereader.ask();
        assert!((0..6).all(|_| bench.rereader.look().is_none()), "{length} bytes were taken for the file");
    }
}

#[test]
fn a_pool_leaves_only_after_the_longer_wait_however_long_the_file_is() {
    let mut bench = Bench::new();
    bench.write("settings.toml", &bench.settings(&["c", "d", "a"]));
    assert_eq!(bench.applied(), (7, true));
}

#[test]
fn a_file_that_stays_empty_or_missing_is_refused_by_name() {
    for name in ["settings.toml", "token", "user-data"] {
        let mut bench = Bench::new();
        let (path, text) = (bench.folder.path().join(name), fs::read(bench.folder.path().join(name)).unwrap());
        bench.write(name, "\n");
        assert!(bench.refusal().contains(&format!("{name} has become empty")));
        fs::remove_file(&path).unwrap();
        assert!(bench.refusal().contains(name));
        fs::write(&path, text).unwrap();
        assert_eq!(bench.applied(), (3, false));
    }
}

#[test]
fn a_file_that_only_refused_settings_name_is_watched_too() {
    let mut bench = Bench::new();
    bench.write("settings.toml", &bench.settings(&["a", "b"]).replace("/token", "/next-token"));
    assert!(bench.refusal().contains("next-token"));
    bench.write("next-token", "hunter3");
    assert_eq!(bench.applied(), (3, true));
}

#[test]
fn no_refusal_quotes_a_secret() {
    let mut bench = Bench::new();
    let good = bench.settings(&["a", "b"]);
    for line in [format!("token = {SECRET}"), format!("token = '{SECRET}"), format!("public_ipv4 = '{SECRET}'")] {
        bench.write("settings.toml", &good.replace("endpoint", &format!("{line}\nendpoint")));
        let cause = bench.refusal();
        assert!(cause.contains("settings.toml") && !cause.contains(SECRET), "{cause}");
    }
    bench.write("settings.toml", &good);
    bench.write("token", &format!("{SECRET} {SECRET}"));
    assert!(!bench.refusal().contains(SECRET));
}

#[test]
fn a_pipe_is_never_opened_again() {
    let mut bench = Bench::new();
    let path = bench.folder.path().join("settings.toml");
    fs::remove_file(&path).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
    assert!(bench.refusal().contains("is a pipe"));
}
