//! Lists, which come in pages.

use std::fmt;

use kube::core::ListMeta;
use serde::de::{Error as _, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::raw_object::RawObject;
use super::watch::Detail;
use super::{Client, Request, RequestError, Unreachable, decode};
use crate::api::Kind;

const PAGE_SIZE: usize = 100;
/// An aggregated API may ignore the size that was asked for, and send everything as one page.
const MAX_PAGE_ITEMS: usize = 200_000;
/// A list may take this much for each object that its caller allows, or else [`SMALL_LIST_BYTES`].
const BYTES_PER_OBJECT: usize = 16 << 10;
const SMALL_LIST_BYTES: usize = 128 << 20;

#[derive(Deserialize)]
pub(super) struct ListPage {
    pub metadata: ListMeta,
    #[serde(default, deserialize_with = "limited_items")]
    pub items: Vec<RawObject>,
}

#[derive(Default)]
pub struct PartialList {
    pub objects: Vec<RawObject>,
    is_whole: bool,
}

impl Client {
    /// Lists, page by page, what `selector` matches in `namespace`, or in all if that is empty.
    /// More than `limit` objects are an error.
    pub async fn list(
        &self,
        kind: &Kind,
        namespace: &str,
        selector: &str,
        detail: Detail,
        limit: usize,
    ) -> Result<Vec<RawObject>, RequestError> {
        let list = self
            .list_some(kind, namespace, selector, detail, limit)
            .await?;
        if !list.is_whole || list.objects.len() > limit {
            let message = format!("there are more than the limit of {limit}");
            return Err(RequestError::Unusable(message));
        }
        Ok(list.objects)
    }

    /// Like [`Self::list`], but past the `limit` it returns the pages that it has read.
    pub async fn list_some(
        &self,
        kind: &Kind,
        namespace: &str,
        selector: &str,
        detail: Detail,
        limit: usize,
    ) -> Result<PartialList, RequestError> {
        let limit_bytes = limit.saturating_mul(BYTES_PER_OBJECT).max(SMALL_LIST_BYTES);
        let mut bytes = 0;
        let mut list = PartialList::default();
        let mut after = String::new();
        // A page may be empty, so the limit applies to pages too.
        for _ in 0..limit {
            let request = Request::list(kind, namespace, selector, &after, detail, PAGE_SIZE);
            let reply = self.send(request).await?;
            bytes += reply.0.len();
            if bytes > limit_bytes {
                return Err(Unreachable::ReplyTooLarge { limit_bytes }.into());
            }
            let page: ListPage = decode::envelope(&reply.0)?;
            list.objects.extend(page.items);
            after = page.metadata.continue_.unwrap_or_default();
            list.is_whole = after.is_empty();
            if list.is_whole || list.objects.len() > limit {
                break;
            }
        }
        Ok(list)
    }
}

/// Reads a list of at most [`MAX_PAGE_ITEMS`] objects, or null.
fn limited_items<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<RawObject>, D::Error> {
    struct Items;
    impl<'de> Visitor<'de> for Items {
        type Value = Vec<RawObject>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list of objects")
        }

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(Vec::new())
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Self::Value, A::Error> {
            let mut items = Vec::new();
            while let Some(item) = sequence.next_element()? {
                if items.len() == MAX_PAGE_ITEMS {
                    return Err(A::Error::invalid_length(items.len(), &self));
                }
                items.push(item);
            }
            Ok(items)
        }
    }
    deserializer.deserialize_any(Items)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_may_lack_items_and_may_not_have_too_many() {
        let count = |items: &str| {
            let page = format!(r#"{{"metadata": {{}} {items}}}"#);
            decode::envelope::<ListPage>(page.as_bytes()).map(|page| page.items.len())
        };
        let items = |count| {
            format!(
                r#", "items": [{}]"#,
                vec![r#"{"metadata":{}}"#; count].join(",")
            )
        };
        assert_eq!(count(""), Ok(0));
        assert_eq!(count(r#", "items": null"#), Ok(0));
        assert_eq!(count(&items(2)), Ok(2));
        assert!(count(&items(MAX_PAGE_ITEMS + 1)).is_err());
    }
}
