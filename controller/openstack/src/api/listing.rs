//! Whole lists, however they are paged. Callers that want the same list at the same time share one reading.

use super::{Api, ApiError, Method, Result, Service, decode};
use crate::keyed::Keyed;
use reqwest::Url;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;
use tokio::time::Instant;

/// How often a list is begun again because the item that marked its place has gone.
const RESTARTS: usize = 8;

pub trait Resource: DeserializeOwned + Send + Sync + 'static {
    const SERVICE: Service;
    const PATH: &str;
    /// The key around one, or empty if it comes bare.
    const ONE: &str;
    const MANY: &str;
    /// What follows `PATH` for a list with every field.
    const DETAIL: &str = "";
    /// Neutron is much quicker when it is told which fields matter.
    const FIELDS: &[&str] = &[];
    /// Its pages have no links.
    const PAGES_BY_OFFSET: bool = false;
}

pub type Listed<T> = Arc<Vec<T>>;

/// By URL: when the last reading began, and what it gave.
pub type Listings = Keyed<Option<(Instant, Result<Arc<dyn Any + Send + Sync>>)>>;

impl Api {
    /// The answer is never older than the call. A cloud may ignore a filter, so each item must still be checked.
    pub async fn list<T: Resource>(&self, filters: &[(&str, &str)]) -> Result<Listed<T>> {
        self.list_at(&format!("{}{}", T::PATH, T::DETAIL), filters).await
    }

    pub async fn list_at<T: Resource>(&self, path: &str, filters: &[(&str, &str)]) -> Result<Listed<T>> {
        let asked = Instant::now();
        let fields = T::FIELDS.iter().map(|field| ("fields", *field));
        let query: Vec<_> = filters.iter().copied().chain(fields).collect();
        let url = self.url(T::SERVICE, path, &query).await?;
        let mut last = self.listings.lock(url.as_str()).await;
        let items = match &*last {
            Some((began, items)) if *began >= asked => items.clone(),
            _ => {
                // Lets in those who are about to ask.
                tokio::task::yield_now().await;
                let began = Instant::now();
                let items = self.read_whole::<T>(&url).await.map(|items| Arc::new(items) as Arc<dyn Any + Send + Sync>);
                last.insert((began, items)).1.clone()
            }
        };
        items?.downcast().map_err(|_| ApiError::unusable(format!("two kinds of list are at {}", T::PATH)))
    }

    /// Those of our project, even if the login may see others'.
    pub async fn list_own<T: Resource>(&self) -> Result<Listed<T>> {
        self.list(&[("project_id", &self.session().await?.project)]).await
    }

    async fn read_whole<T: Resource>(&self, first: &Url) -> Result<Vec<T>> {
        let (mut url, mut items, mut restarts) = (first.clone(), Vec::new(), 0);
        let mut visited = BTreeSet::new();
        loop {
            let mut page = match self.call_url(T::SERVICE, Method::GET, &url, &Value::Null).await {
                Err(error) if url != *first && (error.is(404) || error.is(400)) => {
                    if restarts == RESTARTS {
                        // Its status must not be taken for that of the list.
                        return Err(ApiError { cause: super::error::Cause::NoReply, ..error });
                    }
                    (url, items, restarts, visited) = (first.clone(), Vec::new(), restarts + 1, BTreeSet::new());
                    continue;
                }
                page => page?,
            };
            let found: Vec<T> = decode(page.get_mut(T::MANY).map(Value::take).unwrap_or_default())?;
            let count = items.len() + found.len();
            let next = if T::PAGES_BY_OFFSET { Some(format!("offset={count}")) } else { next_query(&page) };
            let next = next.filter(|_| !found.is_empty());
            items.extend(found);
            let Some(next) = next else { return Ok(items) };
            url.set_query(Some(&next));
            if !visited.insert(next) {
                return Err(ApiError::unusable(format!("{}'s list of {} has no end", T::SERVICE.name(), T::MANY)));
            }
        }
    }
}

/// Only the query of a link is used. Its origin is often wrong behind a proxy, and must not be sent the token.
fn next_query(page: &Value) -> Option<String> {
    let lists = page.as_object()?.iter().filter(|(key, _)| key.ends_with("_links"));
    let link = lists.filter_map(|(_, links)| links.as_array()).flatten().find(|link| link["rel"] == "next");
    Some(link.map_or(&page["next"], |link| &link["href"]).as_str()?.split_once('?')?.1.to_owned())
}
