//! What an Object's policies allow.

use crate::api::provider_kubernetes::object::{
    DeletionPolicy, ManagementAction, ObjectSpec, OldPolicy,
};

#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "independent permissions")]
pub struct Policy {
    pub create: bool,
    pub update: bool,
    /// The target goes with the Object.
    pub delete: bool,
    /// A missing target that may not be created is no error.
    pub tolerates_absence: bool,
}

impl Policy {
    /// `None` for the empty list, which pauses the Object.
    pub fn of(spec: &ObjectSpec) -> Result<Option<Self>, String> {
        let actions = &spec.management_policies;
        let has = |action| actions.contains(&action);
        let all = has(ManagementAction::All);
        if actions.is_empty() {
            return Ok(None);
        }
        let supported = if all {
            actions
                .iter()
                .all(|action| *action == ManagementAction::All)
        } else {
            let needs_create = has(ManagementAction::Delete)
                && (has(ManagementAction::Update) || has(ManagementAction::LateInitialize));
            has(ManagementAction::Observe) && (has(ManagementAction::Create) || !needs_create)
        };
        if !supported {
            return Err(format!(
                "`spec.managementPolicies` is set to {}, which is not supported: `*` stands alone, any other list \
                 needs Observe, and Delete with Update or LateInitialize needs Create",
                serde_json::json!(actions)
            ));
        }
        let old = spec.management_policy.unwrap_or(OldPolicy::Default);
        let writes = matches!(old, OldPolicy::Default | OldPolicy::ObserveCreateUpdate);
        let (create, update) = (
            writes && (all || has(ManagementAction::Create)),
            writes && (all || has(ManagementAction::Update)),
        );
        let may_delete = matches!(old, OldPolicy::Default | OldPolicy::ObserveDelete)
            && (all || has(ManagementAction::Delete));
        // A policy that names Delete outranks `deletionPolicy`.
        let orphans =
            all && old == OldPolicy::Default && spec.deletion_policy == DeletionPolicy::Orphan;
        let tolerates_absence = !update && (may_delete || has(ManagementAction::LateInitialize));
        Ok(Some(Self {
            create,
            update,
            delete: may_delete && !orphans,
            tolerates_absence,
        }))
    }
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
        let policy = Policy::of(&serde_json::from_str(&spec.to_string()).unwrap()).ok()?;
        let flags = policy.iter().flat_map(|it| {
            [
                it.create,
                it.update,
                it.delete,
                it.tolerates_absence && !it.create,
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
                .map(|it| it.1)
                .collect()
        };
        let mut valid: Vec<String> = (0..64)
            .map(subset)
            .filter(|it: &String| allowed(it, json!({})).is_some())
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
