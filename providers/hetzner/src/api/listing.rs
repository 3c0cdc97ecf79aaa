//! Lookups and paged lists.

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use serde_json::value::RawValue;
use tidewater_provider::ProviderError;

use super::wire::{Listed, Meta, Pagination};
use super::{Api, ApiError, Query, field, if_found, unreadable};
use crate::lock;
use crate::settings::Reference;

pub const PAGE_SIZE: usize = 50;
const PAGES_AT_ONCE: usize = 8;
const MOST_PAGES: u32 = 1000;

pub struct Listing<T> {
    pub entries: Vec<T>,
    /// Whether every page gave the same total. If not, entries moved between pages, and one may be hidden.
    pub steady: bool,
}

impl Api {
    pub async fn by_id<T: Listed>(&self, id: u64) -> Result<Option<T>, ApiError> {
        let answer = if_found(self.get(&format!("{}/{id}", T::COLLECTION), &[]).await)?;
        answer.map(|answer| self.entry(&answer.field::<Box<RawValue>>(singular::<T>())?)).transpose()
    }

    /// An entry that cannot be decoded is an error here, since it must not pass for one that does not exist.
    pub async fn by_name<T: Listed>(&self, name: &str) -> Result<Option<T>, ApiError> {
        self.entries(T::COLLECTION, &[("name", name.to_owned())], 1).await?.0.into_iter().next().transpose()
    }

    /// Tries the reference as an ID, then as a name.
    pub async fn find<T: Listed>(&self, reference: &Reference) -> Result<Option<T>, ApiError> {
        if let Some(id) = reference.id()
            && let Some(found) = self.by_id(id).await?
        {
            return Ok(Some(found));
        }
        self.by_name(reference.as_str()).await
    }

    pub async fn all<T: Listed>(&self) -> Result<Vec<T>, ApiError> {
        Ok(self.list(T::COLLECTION, &[]).await?.entries)
    }

    /// Every page: the first, then as many as it announces side by side, then any that have appeared since.
    pub async fn list<T: Listed>(&self, path: &str, query: Query<'_>) -> Result<Listing<T>, ApiError> {
        let (entries, first) = self.page(path, query, 1).await?;
        let (mut listing, mut latest, mut read) = (Listing { entries, steady: true }, first, 1);
        while latest.next_page.is_some() {
            let last = latest.last_page.unwrap_or(0).max(read + 1);
            if last > MOST_PAGES {
                return Err(ProviderError::misconfigured(format!("/{path} has more than {MOST_PAGES} pages")).into());
            }
            let pages = stream::iter(read + 1..=last).map(|number| self.page(path, query, number));
            for (entries, pagination) in pages.buffered(PAGES_AT_ONCE).try_collect::<Vec<_>>().await? {
                listing.entries.extend(entries);
                listing.steady &= pagination.total_entries == first.total_entries;
                latest = pagination;
            }
            read = last;
        }
        Ok(listing)
    }

    /// One page, without the entries that cannot be decoded.
    pub async fn page<T: Listed>(
        &self,
        path: &str,
        query: Query<'_>,
        page: u32,
    ) -> Result<(Vec<T>, Pagination), ApiError> {
        let (entries, pagination) = self.entries(path, query, page).await?;
        Ok((entries.into_iter().flatten().collect(), pagination))
    }

    async fn entries<T: Listed>(
        &self,
        path: &str,
        query: Query<'_>,
        page: u32,
    ) -> Result<(Vec<Result<T, ApiError>>, Pagination), ApiError> {
        let paging = [("page", page.to_string()), ("per_page", PAGE_SIZE.to_string())];
        let answer = self.get(path, &[query, &paging].concat()).await?;
        let fields = answer.decode()?;
        let meta: Option<Meta> = field(&fields, "meta")?;
        let entries: Vec<&RawValue> = field(&fields, T::COLLECTION)?;
        let entries = entries.into_iter().map(|entry| self.entry(entry)).collect();
        Ok((entries, meta.and_then(|meta| meta.pagination).unwrap_or_default()))
    }

    /// Decodes one entry. Of an odd one it keeps what can be kept, and warns once.
    fn entry<T: Listed>(&self, text: &RawValue) -> Result<T, ApiError> {
        serde_json::from_str(text.get()).or_else(|error| {
            let fields: Value = serde_json::from_str(text.get()).unwrap_or_default();
            let which = format!("the {} {} (ID {})", singular::<T>(), fields["name"], fields["id"]);
            let salvaged = T::salvage(&fields);
            if lock(&self.odd_entries).insert(which.clone()) {
                let fate = if salvaged.is_some() { "it is counted and never deleted" } else { "it is left out" };
                tracing::warn!("cannot read what Hetzner says of {which}, so {fate}: {error}");
            }
            salvaged.ok_or_else(|| unreadable(format!("{which}: {error}")))
        })
    }
}

fn singular<T: Listed>() -> &'static str {
    T::COLLECTION.trim_end_matches('s')
}
