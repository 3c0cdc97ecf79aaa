//! The reasons to disrupt a node. Each method proposes, and leaves the verdict to the judge.

pub mod cheaper;
pub mod payback;
pub mod unneeded;
