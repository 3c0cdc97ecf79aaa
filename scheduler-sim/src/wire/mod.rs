//! Lean views of API objects, in the API's own JSON shape.
//!
//! They hold only what scheduling and draining read. They are also the format of saved snapshots, so they never hold
//! environment values, commands or foreign annotations. A null reads as an absent field, enumerations stay text, and
//! numbers and dates saturate, so that nothing which a cluster holds can make decoding fail.

use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};

/// Declares views: structs whose fields are all public, may be absent or null, and are not written when default.
///
/// Each is decoded through a twin whose fields are optional. A hook on every field would be compiled anew for each
/// field and each format.
macro_rules! views {
    ($($(#[$about:meta])* struct $name:ident { $($(#[$field_about:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$about])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Serialize)]
        #[serde(rename_all = "camelCase")]
        pub struct $name {$(
            $(#[$field_about])*
            #[serde(skip_serializing_if = "super::is_default")]
            pub $field: $type,
        )*}

        impl<'de> serde::Deserialize<'de> for $name {
            #[inline(never)]
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                #[derive(Default, serde::Deserialize)]
                #[serde(default, rename_all = "camelCase")]
                struct Twin { $($(#[$field_about])* $field: Option<<$type as super::field::Field>::Written>,)* }

                let Twin { $($field,)* } = deserializer.deserialize_map(super::FromMap(std::marker::PhantomData))?;
                Ok(Self { $($field: super::field::or_default($field),)* })
            }
        }

        super::field::read_as_written!($name);
    )*};
}

mod cluster;
mod defaults;
mod deployment;
mod field;
mod meta;
mod object;
mod pod;
mod selector;
mod storage;

pub use cluster::*;
pub use deployment::*;
pub use meta::*;
pub use object::{Kind, Object};
pub use pod::*;
pub use selector::*;
pub use storage::*;

/// Decodes a struct from a map alone. Left to itself, serde also takes a list for the fields in order.
struct FromMap<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for FromMap<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map))
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
