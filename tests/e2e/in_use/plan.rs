//! What `outfitter plan` prints is what applying the files does.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

const ITEMS: [&str; 5] = ["a", "b", "c", "d", "e"];
const STEPS: usize = 10;

/// For each object, what happens to it, with the paths of the fields that change.
type Effects = BTreeMap<String, (String, BTreeSet<String>)>;

struct Changes {
    case: Case,
    random: fastrand::Rng,
}

impl Changes {
    fn some<'a>(&mut self, names: &[&'a str]) -> Vec<&'a str> {
        let chosen = names.iter().filter(|_| self.random.u8(..3) > 0);
        chosen.copied().collect()
    }

    fn item(&mut self, name: &str) -> Value {
        let keys = self.some(&["x", "y", "z"]).into_iter().chain(["always"]);
        let data = keys.map(|key| (key, json!(self.random.u8(..2).to_string())));
        config_map(self.case.ns, name, data.collect())
    }

    fn manifests(&mut self) -> Vec<Value> {
        let mut main = json!({"env": variables(&self.some(&["A", "B", "C"]))});
        if self.random.bool() {
            main["readinessProbe"] = json!({"tcpSocket": {"port": 80}});
        }
        let mut containers = vec![container("app", main)];
        containers.extend(self.random.bool().then(|| container("sidecar", json!({}))));
        let strategy = self.random.bool().then(|| json!({"type": "Recreate"}));
        let app = app(&self.case, json!({"containers": containers}))
            .with(json!({"spec": {"strategy": strategy}}));
        let items = self.some(&ITEMS).into_iter().map(|name| self.item(name));
        items.chain([app]).collect()
    }

    /// The set and its source. Whether it prunes is sometimes left to the hub's object.
    fn files(&mut self, manifests: &[Value]) -> String {
        let strategies = [ONCE, RECONCILE, RECONCILE, "Enforce", "Enforce"];
        let spec = json!({
            "strategy": self.random.choice(strategies),
            "prune": self.random.bool().then_some(true),
            "takeOver": (self.random.u8(..4) == 0).then_some(true),
            "maxRemovals": STEPS,
        });
        let source = source(self.case.ns, "all", &Vec::from_iter(manifests));
        stream(&[&source, &addon_set(self.case.ns, "all", &[&source], spec)])
    }

    /// Someone edits or deletes an object, or patches `prune` onto the set.
    fn meddle(&mut self) {
        let Case { hub, east, ns, .. } = self.case;
        let item = self.case.item(self.random.choice(ITEMS).unwrap(), "");
        let set = addon_set(ns, "all", &[], json!({}));
        match self.random.u8(..4) {
            0 if east.has(&item) => east.delete(&item),
            1 if east.has(&item) => east.patch(&item, &json!({"data": {"x": "edited"}})),
            2 if hub.has(&set) => hub.patch(&set, &json!({"spec": {"prune": true}})),
            _ => {}
        }
    }
}

/// What users have written of each object, by name.
fn snapshot(case: &Case) -> BTreeMap<String, Value> {
    let objects = ITEMS
        .iter()
        .map(|name| case.item(name, ""))
        .chain([case.app("")]);
    let live = objects.map(|object| case.east.get(&object));
    live.filter_map(|live| {
        let name = live["metadata"]["name"].as_str()?.to_owned();
        Some((name, json!({"data": live["data"], "spec": live["spec"]})))
    })
    .collect()
}

fn changed_fields(path: &str, before: &Value, after: &Value) -> BTreeSet<String> {
    match (before, after) {
        _ if before == after => BTreeSet::new(),
        (Value::Object(old), Value::Object(new)) => (old.keys().chain(new.keys()))
            .flat_map(|key| changed_fields(&format!("{path}.{key}"), &before[key], &after[key]))
            .collect(),
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => (0..old.len())
            .flat_map(|at| changed_fields(&format!("{path}[{at}]"), &old[at], &new[at]))
            .collect(),
        _ => BTreeSet::from([path[1..].to_owned()]),
    }
}

fn observed(before: &BTreeMap<String, Value>, after: &BTreeMap<String, Value>) -> Effects {
    let effect = |name: &String| match (before.get(name), after.get(name)) {
        (Some(old), Some(new)) if old == new => None,
        (Some(old), Some(new)) => Some(("change".into(), changed_fields("", old, new))),
        (Some(_), None) => Some(("delete".into(), BTreeSet::new())),
        (None, _) => Some(("create".into(), BTreeSet::new())),
    };
    (before.keys().chain(after.keys()))
        .filter_map(|name| Some((name.clone(), effect(name)?)))
        .collect()
}

fn printed(plan: &Value) -> Effects {
    let effect = |change: &Value| {
        let lines = change["diff"].as_str().unwrap_or_default().lines();
        let paths = lines.filter(|line| !line.starts_with([' ', '+', '-']));
        let paths = paths.map(|path| path.trim_end_matches(':').to_owned());
        let text = |field: &str| change[field].as_str().unwrap().to_owned();
        (text("name"), (text("action"), paths.collect()))
    };
    plan["sets"][0]["changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(effect)
        .collect()
}

fn plans_equal_what_follows(seed: u64) {
    println!("SEED={seed}");
    let case = Case::new();
    case.register(case.east);
    let mut changes = Changes {
        case,
        random: fastrand::Rng::with_seed(seed),
    };
    let side: &[&str] = if changes.random.bool() {
        &["--server-side"]
    } else {
        &[]
    };
    kubectl_apply(case.east, side, &Vec::from_iter(&changes.manifests()));

    for step in 0..STEPS {
        changes.meddle();
        let manifests = changes.manifests();
        let files = changes.files(&manifests);
        let plan = text(&case.outfitter("plan -o json -f -", &files).stdout);
        println!("step {step}: {plan}");
        let plan: Value = plan.parse().unwrap();
        let before = snapshot(&case);

        // No daemon runs between the writes of the source and of the set.
        let apply = ["apply", "--server-side", "--force-conflicts", "-f", "-"];
        case.hub.kubectl(&apply, &files);
        let flags = ["--namespace", case.ns];
        let _daemon = Daemon::start_with_timings(case.hub, case.ns, &flags, "prune-quiet=100ms");
        eventually(|| {
            let entry = &case.addon_binding("east")["spec"]["sets"][0];
            let is_listed =
                |name: &String| manifests.iter().any(|it| it["metadata"]["name"] == **name);
            entry["revision"] == plan["sets"][0]["revision"]
                && pluck(&entry["objects"], "name").iter().all(is_listed)
        });
        case.state_is(&addon_set(case.ns, "all", &[], json!({})), "Ready", "");
        eventually_eq(|| observed(&before, &snapshot(&case)), printed(&plan));
        stays(|| observed(&before, &snapshot(&case)) == printed(&plan));
    }
}

/// `SEED=N` tries another series of changes.
#[test]
fn for_random_changes_the_plan_equals_the_writes_that_follow() {
    match std::env::var("SEED") {
        Ok(seed) => plans_equal_what_follows(seed.parse().unwrap()),
        Err(_) => (1..=2).for_each(plans_equal_what_follows),
    }
}

#[test]
fn a_key_that_was_patched_onto_a_source_outlasts_the_file() {
    let (case, _daemon) = Case::running();
    let [item, patched] = ["item", "patched"].map(|name| case.item(name, "1"));
    let file = source(case.ns, "all", &[&item]);
    kubectl_apply(case.hub, &["--server-side", "--field-manager=ci"], &[&file]);
    case.hub
        .patch(&file, &json!({"data": {"more": patched.to_string()}}));
    let set = case
        .hub
        .create(&addon_set(case.ns, "all", &[&file], json!({"prune": true})));
    case.state_is(&set, "Ready", "");

    let renamed = config_map(
        case.ns,
        "all",
        json!({"other": case.item("new", "1").to_string()}),
    );
    let plan = |flags: &str| text(&case.outfitter(flags, &renamed.to_string()).stdout);
    assert!(!plan("plan -f -").contains("delete ConfigMap"));
    let as_ci = plan("plan --field-manager ci -f -");
    assert!(
        as_ci.contains(&format!("delete ConfigMap {}/item", case.ns)),
        "{as_ci}"
    );
    assert!(!as_ci.contains("patched"), "{as_ci}");
}

#[test]
fn equal_daemon_set_changes_are_one_and_another_sets_crd_counts() {
    let (case, _daemon) = Case::pair();
    let Case { ns, .. } = case;
    let agent = |tag| workload("DaemonSet", ns, "agent").with(image(tag));
    case.ready_addons("agent", json!({}), &[&agent("agent:1")]);
    case.east
        .kubectl(&["rollout", "restart", "-n", ns, "daemonset/agent"], "");

    let group = format!("{ns}.example.org");
    let crds = source(ns, "crds", &[&crd(&group, "Issuer")]);
    let issuers = source(
        ns,
        "issuers",
        &[&object(&format!("{group}/v1"), "Issuer", ns, "a")],
    );
    let files = stream(&[
        &source(ns, "agent", &[&agent("agent:2")]),
        &crds,
        &issuers,
        &resource_set(ns, "crds", RECONCILE, &[&crds]),
        &addon_set(ns, "issuers", &[&issuers], json!({})),
    ]);
    let planned = case.outfitter("plan -f -", &files);
    let said = text(&planned.stdout);
    assert_eq!(planned.status.code(), Some(1), "{said}");
    assert_eq!(said.matches("change DaemonSet").count(), 1, "{said}");
    assert!(said.contains("create Issuer"), "{said}");
}
