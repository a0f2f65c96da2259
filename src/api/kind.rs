//! A served kind and the URL paths of its objects.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Key;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b':');

/// One version of a kind, as an API server serves it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Kind {
    pub api_version: String,
    pub name: String,
    pub plural: String,
    pub namespaced: bool,
}

impl Kind {
    /// The API group of an `apiVersion`; empty for the core group.
    pub fn group_of(api_version: &str) -> &str {
        api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// The path under which an `apiVersion` is served.
    pub fn root_of(api_version: &str) -> String {
        match api_version.split_once('/') {
            Some((group, version)) => ["/apis/", &segment(group), "/", &segment(version)].concat(),
            None => ["/api/", &segment(api_version)].concat(),
        }
    }

    pub fn is_secret(&self) -> bool {
        self.api_version == "v1" && self.name == "Secret"
    }

    /// The path of this kind's objects in `namespace`, or in all of them if that is empty.
    pub fn collection_path(&self, namespace: &str) -> String {
        let root = Self::root_of(&self.api_version);
        let plural = segment(&self.plural);
        if self.namespaced && !namespace.is_empty() {
            [&root, "namespaces", &segment(namespace), &plural].join("/")
        } else {
            [&*root, &plural].join("/")
        }
    }

    pub fn path(&self, key: &Key) -> String {
        [&*self.collection_path(&key.namespace), &segment(&key.name)].join("/")
    }
}

/// Makes `text` exactly one path segment.
///
/// An API server decodes a path before it routes it, so one round of escaping would not keep `a/b`
/// or `..` from naming something else. After two, the server sees a name with `%`, which it
/// refuses.
fn segment(text: &str) -> Cow<'_, str> {
    let escaped_once = match text {
        "" | "." | ".." => format!("%{text}"),
        _ if text.contains('/') => text.replace('/', "%2F"),
        _ => return utf8_percent_encode(text, ESCAPED).into(),
    };
    utf8_percent_encode(&escaped_once, ESCAPED)
        .to_string()
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::builtin;

    #[test]
    fn a_name_never_changes_the_shape_of_a_path() {
        let path = |name| builtin::SECRET.path(&Key::new("team", name));
        assert_eq!(
            path("system:a.b"),
            "/api/v1/namespaces/team/secrets/system:a.b"
        );
        assert_eq!(
            path("a?watch=1#b"),
            "/api/v1/namespaces/team/secrets/a%3Fwatch%3D1%23b"
        );
        assert_eq!(path("../x"), "/api/v1/namespaces/team/secrets/..%252Fx");
        assert_eq!(path(".."), "/api/v1/namespaces/team/secrets/%25..");
        assert_eq!(path(""), "/api/v1/namespaces/team/secrets/%25");
    }

    #[test]
    fn a_cluster_scoped_kind_ignores_the_namespace() {
        assert_eq!(
            builtin::NAMESPACE.path(&Key::new("stray", "a")),
            "/api/v1/namespaces/a"
        );
    }
}
