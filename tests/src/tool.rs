//! Programs that tests need: found on this machine, or installed once into the user's cache folder.

use std::collections::BTreeMap;
use std::env;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};

use crate::process::test_name;

/// A set of programs that come together, and how to get them.
#[derive(Clone, Copy, Debug)]
pub struct Tool {
    /// Names the tool in messages and in the cache.
    pub name: &'static str,
    /// The programs' file names.
    pub programs: &'static [&'static str],
    /// An environment variable that may name a folder with the programs. When set, nothing else is tried.
    pub variable: &'static str,
    /// Where they come from when they are not on `PATH`.
    pub source: Source,
}

/// Where a missing [`Tool`] comes from.
#[derive(Clone, Copy, Debug)]
pub enum Source {
    /// These conda-forge packages, installed with micromamba.
    Conda(&'static [&'static str]),
    /// These PyPI requirements, in a virtual environment. `PATH` is not searched, as its `python` would lack them.
    Pip(&'static [&'static str]),
    /// The first of these packages that apt has, unpacked into the cache. That needs no root and starts no service.
    Apt(&'static [&'static str]),
    /// The system's package manager, which tests do not run. The text tells the user what to install.
    System(&'static str),
}

/// Where a tool's programs are.
#[derive(Clone, Debug)]
pub struct Programs(BTreeMap<&'static str, PathBuf>);

impl Programs {
    /// The path of one of the tool's programs.
    #[track_caller]
    pub fn path(&self, program: &str) -> &Path {
        self.0.get(program).unwrap_or_else(|| panic!("{program} is not one of the tool's programs"))
    }

    /// A command that runs one of the tool's programs.
    #[track_caller]
    pub fn command(&self, program: &str) -> Command {
        Command::new(self.path(program))
    }
}

impl Tool {
    /// The programs, or `None` after saying that the calling test does not run. With `CI=true` that is a panic.
    #[track_caller]
    pub fn require(&self) -> Option<Programs> {
        let reason = match self.locate() {
            Ok(programs) => return Some(programs),
            Err(reason) => reason,
        };
        let notice = format!("NOT RUN: {} needs {}: {reason}", test_name(), self.name);
        assert!(!env::var("CI").is_ok_and(|value| value == "true"), "{notice}");
        announce(&notice);
        None
    }

    /// The programs, installed if need be, or why they cannot be had. Either answer is worked out once.
    pub fn locate(&self) -> Result<Programs, String> {
        static KNOWN: Mutex<BTreeMap<&str, Result<Programs, String>>> = Mutex::new(BTreeMap::new());
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        known.entry(self.name).or_insert_with(|| self.find_or_install().map_err(|error| format!("{error:#}"))).clone()
    }

    fn find_or_install(&self) -> Result<Programs> {
        if let Some(folder) = env::var_os(self.variable).filter(|folder| !folder.is_empty()) {
            return self
                .find_in(&[folder.into()])
                .with_context(|| format!("in the folder that {} names", self.variable));
        }
        let path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
        match (self.source, self.find_in(&path)) {
            (Source::Conda(_) | Source::Apt(_) | Source::System(_), Ok(programs)) => Ok(programs),
            (Source::System(advice), Err(missing)) => bail!("{missing} on PATH: {advice}, or set {}", self.variable),
            (Source::Conda(packages), Err(_)) => self.cached(packages, install_conda),
            (Source::Apt(packages), Err(_)) => self.cached(packages, unpack_apt),
            (Source::Pip(requirements), _) => self.cached(requirements, install_pip),
        }
    }

    fn find_in(&self, folders: &[PathBuf]) -> Result<Programs> {
        let find = |&program: &&'static str| {
            let found = folders.iter().map(|folder| folder.join(program)).find(|path| path.is_file());
            Ok((program, std::path::absolute(found.with_context(|| format!("there is no {program}"))?)?))
        };
        self.programs.iter().map(find).collect::<Result<_>>().map(Programs)
    }

    /// Installs into the cache, unless a finished installation of the same packages is there.
    fn cached(&self, packages: &[&str], install: fn(&Path, &[&str]) -> Result<()>) -> Result<Programs> {
        let cache = cache_folder()?;
        let lock = File::create(cache.join(format!("{}.lock", self.name)))?;
        lock.lock()?;
        let prefix = cache.join(self.name);
        let (receipt, wanted) = (prefix.join("installed.txt"), packages.join(" "));
        if !fs::read_to_string(&receipt).is_ok_and(|installed| installed == wanted) {
            announce(&format!("installing {wanted} into {}", prefix.display()));
            if prefix.exists() {
                fs::remove_dir_all(&prefix)?;
            }
            let advice = || format!("set {} to a folder with {}", self.variable, self.programs.join(", "));
            install(&prefix, packages).with_context(|| format!("{}; installing failed", advice()))?;
            fs::write(&receipt, wanted)?;
        }
        self.find_in(&[prefix.join("bin")]).with_context(|| format!("in {}", prefix.display()))
    }
}

fn cache_folder() -> Result<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let root = chosen.or_else(|| Some(env::home_dir()?.join(".cache"))).context("there is no home folder")?;
    let folder = root.join("tidewater-tests");
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    Ok(folder)
}

fn install_conda(prefix: &Path, packages: &[&str]) -> Result<()> {
    let options = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"];
    run(Command::new("micromamba").args(options).arg(prefix).args(packages))
}

fn unpack_apt(prefix: &Path, packages: &[&str]) -> Result<()> {
    // The system's own package lists may be absent or stale, and only root may renew them.
    let work = tempfile::tempdir()?;
    fs::create_dir(work.path().join("partial"))?;
    let apt = |words: &[&str]| {
        let folders = ["Dir::State::Lists", "Dir::Cache"].map(|option| format!("-o{option}={}", work.path().display()));
        run(Command::new("apt-get").current_dir(work.path()).args(folders).args(words))
    };
    apt(&["update"])?;
    ensure!(packages.iter().any(|package| apt(&["download", package]).is_ok()), "apt has none of {packages:?}");
    let mut files = fs::read_dir(work.path())?.flatten().map(|entry| entry.path());
    let archive = files.find(|path| path.extension().is_some_and(|it| it == "deb")).context("apt fetched nothing")?;
    run(Command::new("dpkg-deb").arg("--extract").arg(archive).arg(prefix))?;
    Ok(std::os::unix::fs::symlink("usr/bin", prefix.join("bin"))?)
}

fn install_pip(prefix: &Path, requirements: &[&str]) -> Result<()> {
    run(Command::new("python3").args(["-m", "venv"]).arg(prefix))?;
    run(Command::new(prefix.join("bin/pip")).args(["install", "--quiet"]).args(requirements))
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} said: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

/// Writes past the test runner's capture, which only sees the `print` macros.
fn announce(line: &str) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}
