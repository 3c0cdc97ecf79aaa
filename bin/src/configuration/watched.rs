//! Noticing that files have changed, and for how long they have held still since.
//!
//! It asks for each path's metadata, through any links. That sees a write in place, a rename and Kubernetes' swap of
//! `..data` alike, on every kind of file system, where notifications miss some of those.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

/// No reader of settings takes a larger file.
const MOST_BYTES: u64 = 65 << 20;

/// What is kept of a file's text, which may be a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Content {
    Unreadable,
    /// A pipe, which gives its text only once.
    Stream,
    Text {
        digest: u64,
        whole_lines: usize,
        is_blank: bool,
    },
}

pub type Contents = BTreeMap<PathBuf, Content>;

impl Content {
    fn of(path: &Path, metadata: Option<&Metadata>) -> Self {
        let Some(kind) = metadata.map(Metadata::file_type) else { return Self::Unreadable };
        if kind.is_fifo() || kind.is_socket() {
            return Self::Stream;
        }
        let mut bytes = Vec::new();
        if !kind.is_file() || File::open(path).and_then(|file| file.take(MOST_BYTES).read_to_end(&mut bytes)).is_err() {
            return Self::Unreadable;
        }
        let whole_lines = bytes.iter().filter(|byte| **byte == b'\n').count();
        Self::Text { digest: digest(&bytes), whole_lines, is_blank: bytes.trim_ascii().is_empty() }
    }

    /// Whether it looks as a file would whose writer has stalled on the way from `before` to a new text.
    pub fn may_be_cut_from(self, before: Self) -> bool {
        match (self, before) {
            (Self::Text { whole_lines: now, .. }, Self::Text { whole_lines, .. }) => {
                now < whole_lines || self.is_emptied_from(before)
            }
            (_, before) => matches!(before, Self::Text { .. }),
        }
    }

    pub fn is_emptied_from(self, before: Self) -> bool {
        matches!((self, before), (Self::Text { is_blank: true, .. }, Self::Text { is_blank: false, .. }))
    }
}

/// For comparisons within this process.
pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Changes with every write to a file, and when another takes its place.
#[derive(PartialEq)]
struct Stamp([u64; 3], [i64; 4]);

impl Stamp {
    fn of(it: &Metadata) -> Self {
        Self([it.dev(), it.ino(), it.len()], [it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()])
    }
}

struct Seen {
    stamp: Option<Stamp>,
    content: Content,
    /// How many looks in a row have found this content again.
    still_for: u32,
}

impl Seen {
    fn now(path: &Path) -> Self {
        let metadata = fs::metadata(path).ok();
        Self { stamp: metadata.as_ref().map(Stamp::of), content: Content::of(path, metadata.as_ref()), still_for: 0 }
    }

    fn is_untouched(&self, path: &Path) -> bool {
        self.stamp == fs::metadata(path).ok().as_ref().map(Stamp::of)
    }
}

/// Some files, as they were at the last look.
#[derive(Default)]
pub struct Watched(BTreeMap<PathBuf, Seen>);

impl Watched {
    /// Returns whether any of them is new.
    pub fn add(&mut self, paths: impl IntoIterator<Item = PathBuf>) -> bool {
        let before = self.0.len();
        paths.into_iter().for_each(|path| _ = self.0.entry(path).or_insert_with_key(|path| Seen::now(path)));
        self.0.len() > before
    }

    pub fn retain(&mut self, is_wanted: impl Fn(&Path) -> bool) {
        self.0.retain(|path, _| is_wanted(path));
    }

    pub fn look(&mut self) {
        for (path, seen) in &mut self.0 {
            let still_for = seen.still_for.saturating_add(1);
            // A file's clock is coarse, so a write just after the last change may have left the same stamp.
            if seen.still_for == 0 || seen.content == Content::Unreadable || !seen.is_untouched(path) {
                let before = std::mem::replace(seen, Seen::now(path));
                if seen.content != before.content {
                    continue;
                }
            }
            seen.still_for = still_for;
        }
    }

    /// Whether nothing has written to any of them since the last look.
    pub fn are_untouched(&self) -> bool {
        self.0.iter().all(|(path, seen)| seen.content == Content::Stream || seen.is_untouched(path))
    }

    /// For how many looks those that count have all held still.
    pub fn still_for(&self, counts: impl Fn(&Path) -> bool) -> u32 {
        self.0.iter().filter(|(path, _)| counts(path)).map(|(_, seen)| seen.still_for).min().unwrap_or(u32::MAX)
    }

    pub fn contents(&self) -> Contents {
        self.0.iter().map(|(path, seen)| (path.clone(), seen.content)).collect()
    }
}
