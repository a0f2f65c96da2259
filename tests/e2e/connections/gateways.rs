//! Answers that are not the API server's, and servers that are not quite like others.

use super::behind_a_front;
use crate::case::*;

const CONTACT: &str = "/namespaces/kube-system?";

#[test]
fn a_new_request_id_changes_no_status_and_a_new_cause_does() {
    let (case, front, _daemon) = behind_a_front();
    let say = |cause: &'static str| {
        front.answer(move |_| {
            let message = format!(
                "the agent of this cluster is {cause} (request id {:x})",
                fastrand::u64(..)
            );
            Some(Reply::status(503, "ServiceUnavailable", &message))
        });
    };
    say("disconnected");
    let resources = case.publish("resources", ONCE, &[&case.item("a", "1")]);
    let addons = case.addons("addons", json!({}), &[&case.item("b", "1")]);
    let both_show = |cause: &str| {
        case.message(&resources, cause);
        case.state_is(&addons, "Unreachable", cause);
    };
    both_show("disconnected");
    let bindings = || [case.binding("east"), case.addon_binding("east")];
    let (before, tries) = (bindings(), front.count(&[CONTACT]));
    eventually(|| front.count(&[CONTACT]) >= tries + 3);
    assert_eq!(bindings(), before);

    say("upgrading");
    both_show("upgrading");
}

#[test]
fn a_cause_that_changes_with_every_try_does_not_end_the_pauses_between_tries() {
    let (case, front, _daemon) = behind_a_front();
    front.answer(|_| {
        let word: String = std::iter::repeat_with(fastrand::lowercase)
            .take(6)
            .collect();
        Some(Reply::status(503, "ServiceUnavailable", &word))
    });
    case.publish("resources", ONCE, &[&case.item("a", "1")]);
    case.addons("addons", json!({}), &[&case.item("b", "1")]);
    // The pauses grow until one is this long.
    eventually(|| {
        let tries = front.count(&[CONTACT]);
        std::thread::sleep(std::time::Duration::from_secs(4));
        tries > 0 && front.count(&[CONTACT]) == tries
    });
    assert!(front.count(&[CONTACT]) < 25, "{}", front.count(&[CONTACT]));
}

#[test]
fn an_answer_that_is_not_the_api_servers_is_no_delivery() {
    let (case, front, _daemon) = behind_a_front();
    let dense = format!(
        r#"{{"metadata": {{"finalizers": [{}""]}}}}"#,
        r#""","#.repeat(600_000)
    );
    let mut set = None;
    for (matching, code, body, cause) in [
        ("POST", 200, "{}", "(200 OK) is not an API server's"),
        (
            "POST",
            201,
            "<html>Sign in</html>",
            "(201 Created) is not an API server's",
        ),
        (
            "",
            404,
            r#"{"message": "no route"}"#,
            "(404 Not Found) is not an API server's",
        ),
        (
            "",
            404,
            r#"{"kind": "Status", "message": "no such cluster"}"#,
            "no such cluster",
        ),
        ("", 302, "", "redirects are not supported"),
        ("", 200, &dense, "past the limit of 500000 values"),
    ] {
        let body = body.to_owned();
        front.answer(move |request| {
            request
                .starts_with(matching)
                .then(|| Reply::Whole(code, body.clone()))
        });
        // A change of the Cluster ends the pause between tries.
        case.label("east", json!({"round": fastrand::u32(..).to_string()}));
        let set = set.get_or_insert_with(|| case.publish("base", ONCE, &[&case.item("item", "1")]));
        case.message(set, cause);
    }
    front.answer(|_| None);
    eventually_eq(|| case.value(case.east, "item"), "1");
}

#[test]
fn a_gateways_404_or_empty_answer_is_no_removal() {
    let (case, front, _daemon) = behind_a_front();
    let item = object("rbac.authorization.k8s.io/v1", "Role", case.ns, "item");
    let set = case.ready_addons("base", json!({"onLeave": "Remove"}), &[&item]);
    for (code, body) in [(404, "404 page not found\n"), (200, "{}")] {
        front.answer(move |request| {
            request
                .starts_with("DELETE")
                .then(|| Reply::Whole(code, body.into()))
        });
        case.hub.delete(&set);
        eventually(|| {
            case.addon_binding("east")["spec"]["unreachable"]
                .to_string()
                .contains(&format!("({code} "))
        });
        assert!(case.hub.has(&set));
    }
    front.answer(|_| None);
    eventually(|| !case.hub.has(&set) && !case.east.has(&item));
}

#[test]
fn the_api_servers_own_plain_404_is_believed_through_a_gateway() {
    let (case, _front, _daemon) = behind_a_front();
    let group = format!("{}.example.org", case.ns);
    let definition = crd(&group, "Widget");
    case.east.install(std::slice::from_ref(&definition));
    let widget = object(&format!("{group}/v1"), "Widget", case.ns, "widget");
    let set = case.ready_addons("base", json!({"onLeave": "Remove"}), &[&widget]);
    case.east.delete(&definition);
    eventually(|| !case.east.has(&definition));
    case.hub.delete(&set);
    eventually(|| !case.hub.has(&set));
}

#[test]
fn a_server_without_kube_system_gets_its_addons() {
    let (case, front, _daemon) = behind_a_front();
    let missing = r#"namespaces "kube-system" not found"#;
    front.answer(move |request| {
        request
            .contains(CONTACT)
            .then(|| Reply::status(404, "NotFound", missing))
    });
    case.reason(
        &case.publish("resources", ONCE, &[&case.item("a", "1")]),
        "Applied",
    );
    case.ready_addons("addons", json!({}), &[&case.item("b", "1")]);
}

#[test]
fn of_two_resources_with_one_kind_the_one_that_can_be_applied_is_used() {
    let (case, front, _daemon) = behind_a_front();
    let group = format!("{}.example.org", case.ns);
    case.east.install(&[crd(&group, "Template")]);
    let resource = |name: &str, verbs: &[&str]| json!({"name": name, "singularName": "", "namespaced": true, "kind": "Template", "verbs": verbs});
    let served = json!({"kind": "APIResourceList", "resources": [
        resource("processedtemplates", &["create"]),
        resource("templates", &["create", "get", "patch"]),
        resource("viewedtemplates", &["get"]),
    ]});
    let discovery = format!("GET /apis/{group}/v1?");
    front.answer(move |request| {
        request
            .starts_with(&discovery)
            .then(|| Reply::Whole(200, served.to_string()))
    });
    let template = object(&format!("{group}/v1"), "Template", case.ns, "one");
    case.reason(&case.publish("base", RECONCILE, &[&template]), "Applied");
    assert!(case.east.has(&template));
}

#[test]
fn large_replies_to_many_writes_end_at_a_limit() {
    let (case, front, _daemon) = behind_a_front();
    let reply = json!({"metadata": {"name": "any"}, "padding": "x".repeat(4 << 20)}).to_string();
    front.answer(move |request| {
        (!request.starts_with("GET")).then(|| Reply::Whole(200, reply.clone()))
    });
    let items: Vec<_> = (0..100)
        .map(|number| case.item(&format!("item{number}"), "1"))
        .collect();
    let set = case.addons("base", json!({}), &Vec::from_iter(&items));
    case.state_is(
        &set,
        "Unreachable",
        "together are past the limit of 128 MiB",
    );
}
