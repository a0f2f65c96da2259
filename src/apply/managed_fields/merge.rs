//! What a server-side apply makes of an object, worked out without the server.
//!
//! A dry run cannot show an apply that follows a change of `managedFields`, since it stores
//! nothing. There is no schema here: the field sets show which lists have keys and which maps are
//! atomic. The result lacks the defaults that the server would add.

use kube::core::ObjectMeta;
use serde_json::{Map, Value};

use super::field_set::{
    Fields, ITSELF, child, children, field_step, is_field, item_steps, position, steps,
};
use super::{APPLY, entries, everyones, installers, is, metadata, united};

/// The server fills these with defaults, so one that was applied as `{}` looks like an atomic map.
const DEFAULTED_MAPS: [&str; 2] = ["strategy", "updateStrategy"];

/// `live` after `manager` has applied the manifest, if its fields were owned as `owners` says.
pub fn applied(live: &Value, owners: &ObjectMeta, manifest: &Value, manager: &str) -> Value {
    let (ours, others) = entries(owners).partition::<Vec<_>, _>(|entry| is(entry, manager, APPLY));
    let (ours, others) = (united(ours.into_iter()), united(others.into_iter()));
    merged(live, manifest, &ours, others, everyones(owners))
}

/// `live` after the tool that writes as `manager` has applied the manifest, on either side.
pub fn applied_by_installer(live: &Value, manifest: &Value, manager: &str) -> Value {
    let owners = metadata(live);
    let (ours, others) = entries(&owners).partition::<Vec<_>, _>(|entry| {
        installers::writer(entry).is_some_and(|writer| installers::is_same_tool(writer, manager))
    });
    let (ours, others) = (united(ours.into_iter()), united(others.into_iter()));
    merged(live, manifest, &ours, others, everyones(&owners))
}

fn merged(live: &Value, manifest: &Value, ours: &Fields, others: Fields, all: Fields) -> Value {
    let mut result = live.clone();
    remove_dropped(&mut result, Some(manifest), ours, &others.into());
    overlay(&mut result, manifest, &all.into());
    result
}

/// Removes what only we own and the manifest lacks. `wanted` is what it has at this place.
fn remove_dropped(value: &mut Value, wanted: Option<&Value>, ours: &Fields, others: &Value) {
    for (step, our_part) in steps(ours) {
        let wanted = wanted.and_then(|wanted| child(wanted, step));
        // Owning a field in a list item does not keep the item.
        let is_held = others[step].as_object().is_some_and(|theirs| {
            is_field(step) || theirs.is_empty() || theirs.contains_key(ITSELF)
        });
        let inside = match (step.strip_prefix("f:"), position(value, step), &mut *value) {
            (Some(name), _, Value::Object(fields)) if wanted.is_none() && !is_held => {
                fields.remove(name);
                continue;
            }
            (None, Some(index), Value::Array(items)) if wanted.is_none() && !is_held => {
                items.remove(index);
                continue;
            }
            (Some(name), _, value) => value.get_mut(name),
            (None, index, value) => index.and_then(|index| value.get_mut(index)),
        };
        if let Some((inside, our_part)) = inside.zip(children(our_part)) {
            remove_dropped(inside, wanted, our_part, &others[step]);
        }
    }
}

/// `owned` is the field set of all managers at this place.
fn overlay(value: &mut Value, wanted: &Value, owned: &Value) {
    match (&mut *value, wanted, children(owned)) {
        (Value::Object(fields), Value::Object(wanted), _) => overlay_map(fields, wanted, owned),
        (Value::Array(_), Value::Array(_), Some(owned)) => overlay_list(value, wanted, owned),
        _ => value.clone_from(wanted),
    }
}

fn overlay_map(fields: &mut Map<String, Value>, wanted: &Map<String, Value>, owned: &Value) {
    for (name, wanted) in wanted {
        let owned = &owned[field_step(name)];
        if wanted.is_null() {
            fields.remove(name);
        } else if is_atomic(name, wanted, owned) {
            fields.insert(name.clone(), wanted.clone());
        } else {
            overlay(fields.entry(name).or_insert(Value::Null), wanted, owned);
        }
    }
}

/// Whether a field is replaced as a whole, as a selector is. Its field set then ends there.
pub(super) fn is_atomic(name: &str, wanted: &Value, owned: &Value) -> bool {
    owned.as_object().is_some_and(Fields::is_empty)
        && !DEFAULTED_MAPS.contains(&name)
        && !wanted.as_object().is_some_and(Map::is_empty)
}

/// The manifest's items come in its order, and each other item stays after its neighbour.
fn overlay_list(list: &mut Value, wanted: &Value, owned: &Fields) {
    let steps = item_steps(list, owned);
    let live = list.as_array_mut().map(std::mem::take).unwrap_or_default();
    let mut merged = wanted.as_array().cloned().unwrap_or_default();
    // The items that only the live list has, by the index in `merged` that they precede.
    let mut foreign = vec![Vec::new(); merged.len() + 1];
    let mut next = 0;
    for (mut item, step) in live.into_iter().zip(steps) {
        match step.and_then(|step| Some((step, position(wanted, step)?))) {
            Some((step, index)) => {
                overlay(&mut item, &wanted[index], &owned[step]);
                merged[index] = item;
                next = index + 1;
            }
            None if wanted.as_array().is_some_and(|items| items.contains(&item)) => {}
            None => foreign[next].push(item),
        }
    }
    let mut merged = merged.into_iter();
    *list = foreign
        .into_iter()
        .flat_map(|before| before.into_iter().chain(merged.next()))
        .collect();
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::tests::{entry, with_entries};
    use super::*;

    fn port(number: u16) -> String {
        format!(r#"k:{{"port":{number},"protocol":"TCP"}}"#)
    }

    #[test]
    fn what_only_we_own_goes_and_the_rest_is_merged() {
        let item = json!({".": {}, "f:port": {}});
        let ours = json!({
            "f:gone": {}, "f:shared": {}, "f:selector": {}, "f:args": {},
            "f:ports": {port(1): item, port(2): item},
        });
        let theirs = json!({"f:shared": {}, "f:ports": {port(2): {"f:name": {}}, port(3): item}});
        let owners = with_entries(&[
            entry("ours", "Apply", &ours),
            entry("other", "Update", &theirs),
        ]);
        let tcp = |number: u16| json!({"port": number, "protocol": "TCP"});
        let live = json!({
            "metadata": {}, "gone": 1, "shared": 1, "unowned": 1, "selector": {"a": 1},
            "args": [1, 2], "ports": [tcp(1), tcp(2), tcp(3)],
        });
        let manifest = json!({
            "selector": {"b": 1}, "args": [3], "ports": [{"port": 1, "name": "a"}, {"port": 4}],
        });
        assert_eq!(
            applied(&live, &owners, &manifest, "ours"),
            json!({
                "metadata": {}, "shared": 1, "unowned": 1, "selector": {"b": 1}, "args": [3],
                "ports": [{"port": 1, "protocol": "TCP", "name": "a"}, tcp(3), {"port": 4}],
            })
        );
    }

    #[test]
    fn kubectl_drops_what_it_has_applied_on_either_side_and_nothing_that_was_patched() {
        let owning = |name: &str| json!({"f:spec": {format!("f:{name}"): {}}});
        let entries = [
            entry("kubectl-client-side-apply", "Update", &owning("applied")),
            entry("kubectl-patch", "Update", &owning("patched")),
        ];
        let live =
            json!({"metadata": {"managedFields": entries}, "spec": {"applied": 1, "patched": 1}});
        assert_eq!(
            applied_by_installer(&live, &json!({"spec": {"new": 1}}), "kubectl")["spec"],
            json!({"new": 1, "patched": 1})
        );
    }
}
