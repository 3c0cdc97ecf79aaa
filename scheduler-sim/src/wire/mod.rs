//! Lean views of API objects, in the API's own JSON shape.
//!
//! They hold only what scheduling and draining read. They are also the format of saved snapshots, so they never hold
//! environment values, commands or foreign annotations. A null reads as an absent field, and enumerations stay text,
//! so that a newer cluster cannot make decoding fail.

use serde::{Deserialize, Deserializer};

/// Declares views: structs whose fields are all public, may be absent or null, and are not written when default.
macro_rules! views {
    ($($(#[$about:meta])* struct $name:ident { $($(#[$field_about:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$about])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {$(
            $(#[$field_about])*
            #[serde(deserialize_with = "super::nullable", skip_serializing_if = "super::is_default")]
            pub $field: $type,
        )*}
    )*};
}

mod cluster;
mod defaults;
mod meta;
mod object;
mod pod;
mod selector;
mod storage;

pub use cluster::*;
pub use meta::*;
pub use object::{Kind, Object};
pub use pod::*;
pub use selector::*;
pub use storage::*;

fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
