//! What an Object's `managementPolicies`, `managementPolicy` and `deletionPolicy` allow together.

use serde_json::json;

use crate::api::provider_kubernetes::object::{
    DeletionPolicy, ManagementAction, ObjectSpec, OldPolicy,
};

#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "independent permissions")]
pub struct ManagementPolicy {
    pub create: bool,
    pub update: bool,
    /// The target is deleted with the Object.
    pub delete: bool,
    /// It is no error if the target is missing and may not be created.
    pub tolerates_absence: bool,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "`spec.managementPolicies` is set to {}, which is not supported: `*` stands alone, any other \
     list needs Observe, and Delete with Update or LateInitialize needs Create",
    json!(.actions)
)]
pub struct UnsupportedActions {
    actions: Vec<ManagementAction>,
}

impl ManagementPolicy {
    /// `None` if `managementPolicies` is empty, which pauses the Object.
    pub fn of(spec: &ObjectSpec) -> Result<Option<Self>, UnsupportedActions> {
        let actions = &spec.management_policies;
        if actions.is_empty() {
            return Ok(None);
        }
        if !is_supported(actions) {
            return Err(UnsupportedActions {
                actions: actions.clone(),
            });
        }
        let allows_all = actions.contains(&ManagementAction::All);
        let allows = |action| allows_all || actions.contains(&action);

        // An action needs the consent of both the list and v1alpha1's single policy.
        let old = spec.management_policy.unwrap_or(OldPolicy::Default);
        let old_allows_writes = matches!(old, OldPolicy::Default | OldPolicy::ObserveCreateUpdate);
        let old_allows_delete = matches!(old, OldPolicy::Default | OldPolicy::ObserveDelete);
        let create = old_allows_writes && allows(ManagementAction::Create);
        let update = old_allows_writes && allows(ManagementAction::Update);
        let may_delete = old_allows_delete && allows(ManagementAction::Delete);

        // A policy that names Delete outranks `deletionPolicy`.
        let orphans = allows_all
            && old == OldPolicy::Default
            && spec.deletion_policy == DeletionPolicy::Orphan;
        let late_initializes = actions.contains(&ManagementAction::LateInitialize);
        Ok(Some(Self {
            create,
            update,
            delete: may_delete && !orphans,
            tolerates_absence: !update && (may_delete || late_initializes),
        }))
    }
}

fn is_supported(actions: &[ManagementAction]) -> bool {
    use ManagementAction::{All, Create, Delete, LateInitialize, Observe, Update};
    let has = |action| actions.contains(&action);
    if has(All) {
        return actions.iter().all(|action| *action == All);
    }
    let needs_create = has(Delete) && (has(Update) || has(LateInitialize));
    has(Observe) && (has(Create) || !needs_create)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// What the actions with these initials allow, as initials; `T` is for a tolerated absence.
    fn allowed(initials: &str, mut spec: Value) -> Option<String> {
        let names = [
            "*",
            "Observe",
            "Create",
            "Update",
            "Delete",
            "LateInitialize",
        ];
        spec["managementPolicies"] = names
            .into_iter()
            .filter(|name| initials.contains(&name[..1]))
            .collect();
        spec["forProvider"] = json!({"manifest": {}});
        let policy =
            ManagementPolicy::of(&serde_json::from_str(&spec.to_string()).unwrap()).ok()?;
        let flags = policy.iter().flat_map(|policy| {
            [
                policy.create,
                policy.update,
                policy.delete,
                policy.tolerates_absence && !policy.create,
            ]
        });
        Some(
            flags
                .zip("CUDT".chars())
                .filter_map(|(set, initial)| set.then_some(initial))
                .collect(),
        )
    }

    #[test]
    fn exactly_fifteen_sets_are_valid() {
        let subset = |bits: u8| {
            "*OCUDL"
                .chars()
                .enumerate()
                .filter(|(at, _)| bits >> at & 1 == 1)
                .map(|(_, initial)| initial)
                .collect()
        };
        let mut valid: Vec<String> = (0..64)
            .map(subset)
            .filter(|initials: &String| allowed(initials, json!({})).is_some())
            .collect();
        valid.sort();
        assert_eq!(
            valid.join(" "),
            " * O OC OCD OCDL OCL OCU OCUD OCUDL OCUL OD OL OU OUL"
        );
    }

    #[test]
    fn only_the_full_policy_heeds_the_deletion_policy() {
        for (initials, by_default, orphaning) in [
            ("*", "CUD", "CU"),
            ("OCUD", "CUD", "CUD"),
            ("OC", "C", "C"),
            ("OU", "U", "U"),
            ("OD", "DT", "DT"),
            ("OL", "T", "T"),
            ("O", "", ""),
        ] {
            assert_eq!(allowed(initials, json!({})).unwrap(), by_default);
            assert_eq!(
                allowed(initials, json!({"deletionPolicy": "Orphan"})).unwrap(),
                orphaning
            );
        }
    }

    #[test]
    fn neither_form_of_policy_widens_the_other() {
        for (old, initials, expected) in [
            ("Observe", "*", ""),
            ("ObserveDelete", "*", "DT"),
            ("ObserveCreateUpdate", "*", "CU"),
            ("Default", "O", ""),
            ("ObserveDelete", "OCU", ""),
        ] {
            assert_eq!(
                allowed(initials, json!({"managementPolicy": old})).unwrap(),
                expected,
                "{old} {initials}"
            );
        }
    }
}
