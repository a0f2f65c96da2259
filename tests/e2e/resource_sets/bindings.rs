//! The life of bindings and owner references.

use crate::case::*;

#[test]
fn ten_sets_reach_a_new_cluster_with_one_write_of_its_binding() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    let _daemon = case.start(&[]);
    let shared = hub.create(&source(ns, "shared", &[&case.item("shared", "1")]));
    let sets = (0..10).map(|number| {
        let own = hub.create(&source(
            ns,
            &format!("set{number}"),
            &[&case.item(&format!("item{number}"), "1")],
        ));
        hub.create(&resource_set(
            ns,
            &format!("set{number}"),
            RECONCILE,
            &[&shared, &own],
        ))
    });
    let sets: Vec<_> = sets.collect();
    hub.create(&kubeconfig_secret(ns, "east", &east.kubeconfig(ns)));
    for set in &sets {
        case.reason(set, "NoClusters");
    }
    hub.create(&cluster(ns, "east"));
    for set in &sets {
        case.reason(set, "Applied");
    }
    eventually_eq(
        || {
            (
                case.entries("east").len(),
                case.owners(&binding(ns, "east")).len(),
                case.owners(&shared).len(),
            )
        },
        (10, 10, 10),
    );
    let writes = hub.writes(ns);
    assert_eq!(
        writes
            .iter()
            .filter(|write| write.uri.contains("bindings"))
            .count(),
        1
    );
    assert_eq!(writes.iter().find(|write| write.code >= 400), None);
}

#[test]
fn deleting_a_set_cleans_every_binding_that_names_it_and_no_cluster() {
    let (case, _daemon) = Case::running();
    let Case {
        hub,
        east,
        west,
        ns,
    } = case;
    let leaving = case.register(west);
    let [first, second] =
        ["first", "second"].map(|name| case.publish(name, ONCE, &[&case.item(name, "1")]));
    eventually(|| {
        ["east", "west"]
            .iter()
            .all(|name| case.entries(name) == ["first", "second"])
    });
    hub.patch(&leaving, &labels(json!({"addons": null})));
    stays(|| case.entries("west") == ["first", "second"]);

    hub.delete(&first);
    eventually(|| !hub.has(&first));
    for name in ["east", "west"] {
        assert_eq!(
            (case.entries(name), case.owners(&binding(ns, name))),
            (vec!["second".into()], vec!["second".into()])
        );
        assert!(case.state(name)["sets"]["first"].is_null());
    }
    hub.delete(&second);
    eventually(|| !hub.has(&second));
    assert!(case.binding("east").is_null() && case.binding("west").is_null());
    assert!(
        [east, west]
            .iter()
            .all(|plane| case.value(plane, "first") == "1" && case.value(plane, "second") == "1")
    );
}

#[test]
fn a_set_deleted_in_the_middle_of_a_delivery_leaves_no_entry() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    let far = Link::new(east, std::time::Duration::from_millis(500));
    hub.register(ns, "east", &far.carry(east.kubeconfig(ns)));
    let _daemon = case.start(&[]);
    let last = workload("Deployment", ns, "last");
    let set = case.publish(
        "base",
        ONCE,
        &[&namespace(ns), &case.item("item", "1"), &last],
    );
    eventually(|| !east.writes(ns).is_empty());
    hub.delete(&set);
    eventually(|| !hub.has(&set));
    stays(|| case.binding("east").is_null());
}

#[test]
fn a_new_set_inherits_nothing_from_one_whose_finalizer_was_stripped() {
    // With no garbage collector, as when the new set comes before it has taken the source and the
    // binding.
    let case = Case::with_own_hub(&Plane::crds(&["clusters", "resource-sets"]));
    case.register(case.east);
    let _daemon = case.start(&[]);
    let Case { hub, east, ns, .. } = case;
    let set = case.publish("base", ONCE, &[&case.item("old", "1")]);
    case.reason(&set, "Applied");
    hub.delete(&set);
    // The daemon may have let go of it first.
    drop(hub.try_patch(&set, "", &json!({"metadata": {"finalizers": null}})));
    case.rewrite("base", &[&case.item("new", "1")]);
    let successor = hub.create(&resource_set(ns, "base", ONCE, &[&source(ns, "base", &[])]));
    eventually_eq(|| case.value(east, "new"), "1");
    let owners = || {
        pluck(
            &hub.get(&source(ns, "base", &[]))["metadata"]["ownerReferences"],
            "uid",
        )
    };
    eventually_eq(owners, [successor["metadata"]["uid"].as_str().unwrap()]);
}

#[test]
fn a_binding_goes_with_its_cluster_but_not_ahead_of_it() {
    let (case, _daemon) = Case::running();
    let Case { hub, east, ns, .. } = case;
    let early = binding(ns, "restored-early");
    hub.create(
        &early
            .clone()
            .with(json!({"spec": {"clusterName": "restored-early"}})),
    );
    case.reason(
        &case.publish("base", ONCE, &[&case.item("item", "1")]),
        "Applied",
    );
    let member = cluster(ns, "east");
    hub.patch(
        &member,
        &json!({"metadata": {"finalizers": ["example.org/hold"]}}),
    );
    hub.delete(&member);
    stays(|| !case.binding("east").is_null());

    hub.patch(&member, &json!({"metadata": {"finalizers": null}}));
    eventually(|| case.binding("east").is_null());
    assert!(hub.has(&early) && case.value(east, "item") == "1");
}

#[test]
fn deleting_a_binding_makes_every_source_due_again() {
    let (case, _daemon) = Case::running();
    let item = case.item("item", "1");
    case.reason(&case.publish("base", ONCE, &[&item]), "Applied");
    case.east.delete(&item);
    case.hub.delete(&binding(case.ns, "east"));
    eventually(|| case.east.has(&item) && case.record("east", "base", "base")["applied"] == true);
}

#[test]
fn a_recreated_cluster_gets_its_addons_again_and_a_moved_one_does_not() {
    let (case, mut daemon) = Case::running();
    let Case {
        hub,
        east,
        west,
        ns,
    } = case;
    let item = case.item("item", "1");
    case.reason(&case.publish("base", ONCE, &[&item]), "Applied");
    east.delete(&item);

    // A move or a restore: the same workload cluster under a new Cluster.
    assert!(daemon.stop().success());
    hub.delete(&cluster(ns, "east"));
    let moved = hub.create(&cluster(ns, "east"));
    let _daemon = case.start(&[]);
    eventually_eq(
        || case.state("east")["clusterUID"].clone(),
        moved["metadata"]["uid"].clone(),
    );

    let server = case.state("east")["server"].clone();
    let elsewhere = Link::new(east, std::time::Duration::ZERO);
    case.set_kubeconfig("east", &elsewhere.carry(east.kubeconfig(ns)));
    eventually(|| case.state("east")["server"] != server);
    assert!(!east.has(&item));

    case.set_kubeconfig("east", &west.kubeconfig(ns));
    eventually_eq(
        || case.state("east")["kubeSystemUID"].clone(),
        west.get(&namespace("kube-system"))["metadata"]["uid"].clone(),
    );
    assert!(west.has(&item));
}

#[test]
fn a_restored_binding_gets_its_owners_and_its_name_back_and_nothing_is_applied() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    let member = case.register(east);
    let item = case.item("item", "1");
    let record = json!({"kind": "ConfigMap", "name": "base", "applied": true, "hash": hash(&stream(&[&item]))});
    let owner = json!({"apiVersion": "cluster.x-k8s.io/v1alpha4", "kind": "Cluster", "name": "east", "uid": member["metadata"]["uid"]});
    hub.create(&binding(ns, "east").with(json!({
        "apiVersion": "addons.cluster.x-k8s.io/v1alpha4",
        "metadata": {"ownerReferences": [owner], "annotations": {"outfitter.dev/state": "damaged"}},
        "spec": {"bindings": [{"clusterResourceSetName": "base", "resources": [record]}]},
    })));
    let set = case.publish("base", RECONCILE, &[&item]);
    let _daemon = case.start(&[]);
    case.reason(&set, "Applied");
    assert_eq!(
        (
            case.owners(&binding(ns, "east")),
            case.record("east", "base", "base")
        ),
        (vec!["base".into()], record)
    );
    assert_eq!(
        (
            case.binding("east")["spec"]["clusterName"].as_str(),
            east.writes(ns)
        ),
        (Some("east"), vec![])
    );
}

#[test]
fn a_dropped_source_is_released_also_if_that_happened_while_the_daemon_was_down() {
    let (case, mut daemon) = Case::running();
    let Case { hub, ns, .. } = case;
    let sources =
        ["a", "b", "c"].map(|name| hub.create(&source(ns, name, &[&case.item(name, "1")])));
    let [a, b, c] = &sources;
    hub.patch(a, &owned_by(&hub.create(&case.item("other", "1"))));
    let set = hub.create(&resource_set(ns, "base", ONCE, &[a, b, c]));
    eventually_eq(
        || sources.each_ref().map(|source| case.owners(source).len()),
        [2, 1, 1],
    );

    hub.patch(&set, &json!({"spec": {"resources": resources(&[b, c])}}));
    eventually_eq(|| case.owners(a), ["other"]);
    assert!(daemon.stop().success());
    hub.patch(&set, &json!({"spec": {"resources": resources(&[c])}}));
    hub.delete(&set);
    let _daemon = case.start(&[]);
    eventually(|| !hub.has(&set));
    // The set still owned `c`, so the garbage collector takes it.
    eventually(|| !hub.has(c));
    assert!(hub.has(b) && case.owners(b).is_empty());
}

#[test]
fn a_write_that_meets_another_controllers_keeps_both() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    let far = Link::new(east, std::time::Duration::from_millis(500));
    hub.register(ns, "east", &far.carry(east.kubeconfig(ns)));
    let _daemon = case.start(&[]);
    let set = case.publish(
        "base",
        ONCE,
        &[
            &namespace(ns),
            &case.item("item", "1"),
            &workload("Deployment", ns, "last"),
        ],
    );
    eventually(|| !east.writes(ns).is_empty());
    far.set_silent(true);
    case.applied_by_cluster_api("theirs", &[]);
    let theirs = case.record("east", "theirs", "theirs");
    far.set_silent(false);

    case.reason(&set, "Applied");
    assert_eq!(
        (
            case.entries("east"),
            case.record("east", "theirs", "theirs")
        ),
        (vec!["base".into(), "theirs".into()], theirs)
    );
    assert_eq!(east.writes(ns).len(), 3, "something was applied twice");
}
