//! Hooks: objects that Helm or Argo CD creates at certain events, and not as a part of the addon.

use std::collections::BTreeSet;
use std::fmt;

use serde_json::Value;

const HELM_ANNOTATION: &str = "helm.sh/hook";
const ARGO_CD_ANNOTATION: &str = "argocd.argoproj.io/hook";

/// When a hook runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HookEvent {
    PreInstall,
    PostInstall,
    PreUpgrade,
    PostUpgrade,
    PreRollback,
    PostRollback,
    PreDelete,
    PostDelete,
    Test,
    /// Helm 2 installed CRDs in this way.
    CrdInstall,
    PreSync,
    Sync,
    PostSync,
    SyncFail,
    /// Argo CD never applies the object.
    Skip,
}

type EventNames = &'static [(&'static str, HookEvent)];

const HELM_EVENTS: EventNames = &[
    ("pre-install", HookEvent::PreInstall),
    ("post-install", HookEvent::PostInstall),
    ("pre-upgrade", HookEvent::PreUpgrade),
    ("post-upgrade", HookEvent::PostUpgrade),
    ("pre-rollback", HookEvent::PreRollback),
    ("post-rollback", HookEvent::PostRollback),
    ("pre-delete", HookEvent::PreDelete),
    ("post-delete", HookEvent::PostDelete),
    ("test", HookEvent::Test),
    ("test-success", HookEvent::Test),
    ("test-failure", HookEvent::Test),
    ("crd-install", HookEvent::CrdInstall),
];

const ARGO_CD_EVENTS: EventNames = &[
    ("PreSync", HookEvent::PreSync),
    ("Sync", HookEvent::Sync),
    ("PostSync", HookEvent::PostSync),
    ("SyncFail", HookEvent::SyncFail),
    ("Skip", HookEvent::Skip),
    ("PreDelete", HookEvent::PreDelete),
    ("PostDelete", HookEvent::PostDelete),
];

impl HookEvent {
    /// Whether it comes with an install or an upgrade that goes well.
    fn is_part_of_delivery(self) -> bool {
        match self {
            Self::PreInstall
            | Self::PostInstall
            | Self::PreUpgrade
            | Self::PostUpgrade
            | Self::CrdInstall
            | Self::PreSync
            | Self::Sync
            | Self::PostSync => true,
            Self::PreRollback
            | Self::PostRollback
            | Self::PreDelete
            | Self::PostDelete
            | Self::Test
            | Self::SyncFail
            | Self::Skip => false,
        }
    }
}

/// Whose annotation makes an object a hook.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Installer {
    Helm,
    ArgoCd,
}

impl Installer {
    fn annotation(self) -> &'static str {
        match self {
            Self::Helm => HELM_ANNOTATION,
            Self::ArgoCd => ARGO_CD_ANNOTATION,
        }
    }

    fn event_names(self) -> EventNames {
        match self {
            Self::Helm => HELM_EVENTS,
            Self::ArgoCd => ARGO_CD_EVENTS,
        }
    }
}

/// What an object's annotations say about when it runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Hook {
    installer: Installer,
    /// Names that the installer does not know are left out, so this can be empty.
    pub events: BTreeSet<HookEvent>,
}

impl Hook {
    /// `None` if the object is no hook. If both annotations name events, Helm's counts.
    pub fn of(object: &Value) -> Option<Self> {
        [Installer::Helm, Installer::ArgoCd]
            .into_iter()
            .filter_map(|installer| Self::read(object, installer))
            .min_by_key(|hook| hook.events.is_empty())
    }

    fn read(object: &Value, installer: Installer) -> Option<Self> {
        let list = object["metadata"]["annotations"][installer.annotation()].as_str()?;
        let event = |word: &str| {
            let mut names = installer.event_names().iter();
            let (_, event) = names.find(|(name, _)| name.eq_ignore_ascii_case(word.trim()))?;
            Some(*event)
        };
        // A template may name any event once it is rendered.
        let events = if list.contains("${") {
            BTreeSet::new()
        } else {
            list.split(',').filter_map(event).collect()
        };
        Some(Self { installer, events })
    }

    /// Whether it must not be created with the addon, as an uninstall Job must not. A hook for
    /// `pre-install,pre-delete` is needed to install, and so is not withheld.
    pub fn is_withheld(&self) -> bool {
        !self.events.is_empty() && !self.events.iter().any(|event| event.is_part_of_delivery())
    }

    /// Makes an item of a `List` the hook that the list is, unless it is one itself.
    pub(super) fn pass_to(&self, item: &mut Value) {
        if Self::of(item).is_none()
            && let Some(Value::Object(metadata)) = item.get_mut("metadata")
            && let annotations @ (Value::Null | Value::Object(_)) =
                metadata.entry("annotations").or_insert(Value::Null)
        {
            annotations[self.installer.annotation()] = self.event_list().into();
        }
    }

    /// The events as the annotation spells them.
    fn event_list(&self) -> String {
        let name = |event: &HookEvent| {
            let mut names = self.installer.event_names().iter();
            names
                .find(|(_, known)| known == event)
                .map(|(name, _)| *name)
        };
        let names: Vec<_> = self.events.iter().filter_map(name).collect();
        names.join(",")
    }
}

/// For example "a Helm hook for pre-delete".
impl fmt::Display for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.installer {
            Installer::Helm => "a Helm hook",
            Installer::ArgoCd => "an Argo CD hook",
        })?;
        if !self.events.is_empty() {
            write!(f, " for {}", self.event_list())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn is_withheld(annotations: &Value) -> bool {
        let hook = Hook::of(&json!({"metadata": {"annotations": annotations}}));
        hook.unwrap().is_withheld()
    }

    #[test]
    fn a_hook_is_withheld_unless_an_install_or_an_upgrade_runs_it() {
        for (events, expected) in [
            ("pre-delete", true),
            (" Post-Delete ,PRE-ROLLBACK\n", true),
            ("test-success", true),
            ("test,unheard-of,", true),
            ("pre-install, pre-delete", false),
            ("post-upgrade,post-rollback", false),
            ("crd-install", false),
            ("unheard-of", false),
            ("test,${cluster.event}", false),
        ] {
            assert_eq!(
                is_withheld(&json!({HELM_ANNOTATION: events})),
                expected,
                "{events}"
            );
        }
        for (events, expected) in [
            ("PostDelete", true),
            ("SyncFail, predelete", true),
            ("Skip", true),
            ("PreSync,SyncFail", false),
        ] {
            assert_eq!(
                is_withheld(&json!({ARGO_CD_ANNOTATION: events})),
                expected,
                "{events}"
            );
        }
        for (helm, argo_cd, expected) in [
            ("test", "PostSync", true),
            ("pre-install", "Skip", false),
            ("", "PostDelete", true),
        ] {
            let both = json!({HELM_ANNOTATION: helm, ARGO_CD_ANNOTATION: argo_cd});
            assert_eq!(is_withheld(&both), expected, "{both}");
        }
    }

    #[test]
    fn the_items_of_a_list_that_is_withheld_are_withheld() {
        let list = "
kind: List
metadata: {annotations: {helm.sh/hook: Test-Success}}
items:
- {metadata: {name: a}}
- {metadata: {annotations: {helm.sh/hook: pre-install}}}
- {metadata: {annotations: 7}}";
        let hook = |item| Ok(Hook::of(&item).map(|hook| hook.to_string()));
        let hooks = crate::payload::read_with(list.as_bytes(), hook).unwrap();
        let hooks: Vec<_> = hooks.iter().map(|(_, hook)| hook.as_deref()).collect();
        assert_eq!(
            hooks,
            [
                Some("a Helm hook for test"),
                Some("a Helm hook for pre-install"),
                None
            ]
        );
    }
}
