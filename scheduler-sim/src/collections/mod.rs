//! Containers that make a snapshot cheap to fork.
//!
//! A clone shares everything, and a write copies only the piece that it touches. Order of iteration depends on the
//! history alone, never on addresses or random state.

mod map;
mod multimap;
mod shared;
mod vec;

use std::hash::{BuildHasher, Hash};

pub(crate) use map::CowMap;
pub(crate) use multimap::MultiMap;
pub(crate) use shared::{Interner, Shared};
pub(crate) use vec::CowVec;

#[inline]
pub(crate) fn hash_of(value: impl Hash) -> u64 {
    rustc_hash::FxBuildHasher.hash_one(value)
}
