//! What must hold, whatever has happened.

use super::chart;
use super::wishes::{self, DRIFTING, Kind, NS, VALUES};
use super::world::{Site, World, name_of};
use crate::case::*;

/// The allocator keeps some of what a burst has used.
const MEMORY_ALLOWANCE: f64 = 24.0;
/// The Lease, a scrape, and a watch for the passing AddonSet.
const TASK_ALLOWANCE: f64 = 3.0;
/// The pipes of a second and a third KCL worker, and a scrape.
const FILE_ALLOWANCE: f64 = 8.0;

impl World {
    /// Waits until the fleet and the hub are as wished, and checks what was done on the way.
    pub fn converge(&mut self) {
        let lack = || {
            self.sites
                .iter()
                .find_map(|site| self.lack_on(site))
                .or_else(|| self.lack_on_hub())
        };
        eventually_eq(lack, None::<String>);
        self.check_records();
        assert!(!self.daemon.log().contains("panicked"));
        self.released = self.wishes.absent().iter().map(name_of).collect();
    }

    fn lack_on(&self, site: &Site) -> Option<String> {
        let name = &site.member.name;
        let wrong = self
            .wishes
            .present(name)
            .into_iter()
            .find(|object| !site.has(object));
        let wrong = wrong.or_else(|| {
            self.wishes
                .absent()
                .into_iter()
                .find(|it| site.member.get(it).is_object())
        });
        if let Some(object) = wrong {
            return Some(format!(
                "{name} has {} for {object}",
                site.member.get(&object)
            ));
        }
        let records = self.records(site);
        let entries = self.entries(site);
        let mut sources = self.wishes.once.clone().map(wishes::once_source);
        let is_recorded = |source: Value| {
            records
                .iter()
                .any(|record| record["name"] == source["metadata"]["name"])
        };
        let sets = 2 + usize::from(self.wishes.passing[Kind::AddonSet as usize]);
        let is_ready =
            entries.len() == sets && entries.iter().all(|entry| entry["state"] == "Ready");
        let is_whole =
            sources.all(is_recorded) && is_recorded(source(NS, "reconciled", &[])) && is_ready;
        (!is_whole).then(|| {
            format!(
                "{name} has the records {} and {}",
                json!(records),
                json!(entries)
            )
        })
    }

    fn lack_on_hub(&self) -> Option<String> {
        let mut wanted = Vec::from(self.wishes.sets().map(|set| self.hub.get(&set)));
        wanted.push(self.hub.get(&self.chart_set()));
        wanted.push(self.home.get(&wishes::collection()));
        for kind in Kind::ALL {
            let passing = self.hub_of(kind).get(&kind.passing());
            if self.wishes.passing[kind as usize] {
                wanted.push(passing);
            } else if passing.is_object() {
                return Some(format!("a finalizer holds {passing}"));
            }
        }
        let objects = self.home.list(&managed("", "", &Value::Null));
        let composites = self.home.list(&wishes::composite(""));
        let objects = objects
            .into_iter()
            .filter(|it| name_of(it) != "junk")
            .collect::<Vec<_>>();
        let claims = self.claims();
        // One for each cluster and for each claim, the collection's member, and maybe the passing
        // one.
        let expected = self.sites.len()
            + claims.len()
            + 1
            + usize::from(self.wishes.passing[Kind::Object as usize]);
        if (composites.len(), objects.len()) != (claims.len(), expected) {
            let [objects, composites] =
                [objects, composites].map(|all| all.iter().map(name_of).collect::<Vec<_>>());
            return Some(format!(
                "the Objects are {objects:?}, and the composites {composites:?}"
            ));
        }
        let is_well = |object: &Value| {
            let conditions = object["status"]["conditions"]
                .as_array()
                .cloned()
                .unwrap_or_default();
            let mut verdicts = conditions
                .iter()
                .filter(|it| {
                    ["Ready", "Synced", APPLIED]
                        .iter()
                        .any(|type_| it["type"] == *type_)
                })
                .peekable();
            verdicts.peek().is_some() && verdicts.all(|it| it["status"] == "True")
        };
        wanted
            .into_iter()
            .chain(objects)
            .chain(claims)
            .find(|it| !is_well(it))
            .map(|it| it.to_string())
    }

    fn claims(&self) -> Vec<Value> {
        self.home.list(&Kind::Claim.passing())
    }

    /// No binding claims what is not there, and no object of an AddonSet is there without a trace.
    /// Call it only while no daemon is at work.
    pub fn check_records(&mut self) {
        for index in 0..self.sites.len() {
            let site = &self.sites[index];
            let records = self.records(site);
            let entries = self.entries(site);
            for object in records.iter().flat_map(claimed) {
                assert!(
                    site.has(&object),
                    "{} lacks {object} of {}",
                    site.member.name,
                    json!(records)
                );
            }
            let items: Vec<_> = entries
                .iter()
                .filter_map(|entry| entry["objects"].as_array())
                .flatten()
                .collect();
            for item in items.iter().filter(|item| item["sent"].is_string()) {
                let [api_version, kind, namespace, name] =
                    ["apiVersion", "kind", "namespace", "name"]
                        .map(|field| item[field].as_str().unwrap_or_default());
                let is_there = site
                    .member
                    .get(&object(api_version, kind, namespace, name))
                    .is_object();
                assert!(
                    is_there || name == DRIFTING || self.released.contains(name),
                    "{} lacks {item}",
                    site.member.name
                );
            }
            for object in VALUES
                .iter()
                .flat_map(|value| Kind::AddonSet.delivered(value, ""))
            {
                let is_listed = items
                    .iter()
                    .any(|item| item["name"] == object["metadata"]["name"]);
                assert!(
                    is_listed || site.member.get(&object).is_null(),
                    "{} has no record of {object}",
                    site.member.name
                );
            }
            let site = &mut self.sites[index];
            site.check_password();
            let once = pluck(&json!(records), "name");
            for source in once.into_iter().filter(|source| source.starts_with("once")) {
                site.recorded
                    .entry(source)
                    .or_insert(site.member.writes().len());
            }
        }
        self.check_writes();
    }

    /// Nothing was deleted that was wanted all along, and no recorded ApplyOnce source was sent
    /// again.
    pub fn check_writes(&mut self) {
        for site in &mut self.sites {
            for (position, write) in site.member.writes().iter().enumerate().skip(site.checked) {
                let cluster = &site.member.name;
                let name = write.uri.rsplit('/').next().unwrap();
                assert!(
                    write.verb != "DELETE"
                        || self.released.contains(name)
                        || chart::HOOKS.contains(&name),
                    "deleted on {cluster}: {write:?}"
                );
                assert!(
                    site.recorded.get(name).is_none_or(|by| position < *by),
                    "sent again to {cluster}: {write:?}"
                );
                site.checked = position + 1;
            }
        }
    }

    /// The applied records. Those of an earlier cluster of the name say so, and claim nothing about
    /// this one.
    fn records(&self, site: &Site) -> Vec<Value> {
        let binding = self.hub.get(&binding(NS, &site.member.name));
        let state = binding["metadata"]["annotations"]["outfitter.dev/state"]
            .as_str()
            .unwrap_or_default();
        let entries = binding["spec"]["bindings"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|_| state.contains(&site.id()));
        let records = entries
            .filter_map(|entry| entry["resources"].as_array())
            .flatten();
        records
            .filter(|record| record["applied"] == true)
            .cloned()
            .collect()
    }

    fn entries(&self, site: &Site) -> Vec<Value> {
        let name = format!("cluster-{}", site.member.name);
        let spec = self.hub.get(&object(
            "outfitter.dev/v1alpha1",
            "AddonSetBinding",
            NS,
            &name,
        ))["spec"]
            .take();
        spec["sets"]
            .as_array()
            .filter(|_| spec["kubeSystemUID"] == site.id())
            .cloned()
            .unwrap_or_default()
    }
}

/// The objects that a ClusterResourceSet's record says are there.
fn claimed(record: &Value) -> Vec<Value> {
    let name = record["name"].as_str().unwrap();
    if let Some(number) = name.strip_prefix("once") {
        return wishes::once_objects(number.parse().unwrap()).into();
    }
    let editions = VALUES.map(|value| Kind::ResourceSet.delivered(value, ""));
    let mut editions = editions
        .into_iter()
        .chain([vec![Kind::ResourceSet.passing_item()]]);
    editions
        .find(|objects| record["hash"] == hash(&stream(&Vec::from_iter(objects))))
        .unwrap()
}

impl Site {
    /// Once a cluster has a generated password, it keeps it.
    fn check_password(&mut self) {
        let now = self.member.get(&chart::login()).get("data").cloned();
        assert!(
            self.password.is_none() || self.password == now,
            "{} has another password",
            self.member.name
        );
        self.password = now;
    }

    pub fn has(&self, object: &Value) -> bool {
        let live = self.member.get(object);
        ["kind", "data", "spec"]
            .iter()
            .all(|field| live[field] == object[field])
    }

    fn id(&self) -> String {
        self.member.get(&namespace("kube-system"))["metadata"]["uid"]
            .as_str()
            .unwrap()
            .into()
    }
}

/// What the daemon holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Footprint {
    mebibytes: f64,
    tasks: f64,
    /// Its sockets are most of them.
    files: f64,
}

impl Footprint {
    fn of(daemon: &Daemon) -> Self {
        let [bytes, tasks, files] = [
            "process_resident_memory_bytes",
            "outfitter_tasks",
            "process_open_fds",
        ]
        .map(|name| daemon.metric(name));
        Self {
            mebibytes: (bytes / f64::from(1 << 20)).round(),
            tasks,
            files,
        }
    }

    pub fn at_rest(daemon: &Daemon) -> Self {
        eventually(|| daemon.metric("outfitter_queue_depth") == 0.0);
        Self::of(daemon)
    }

    /// Waits until the daemon holds about as much as this again.
    pub fn await_return(self, daemon: &Daemon) -> Self {
        let excess = |now: &Self| {
            now.mebibytes > self.mebibytes + MEMORY_ALLOWANCE
                || now.tasks > self.tasks + TASK_ALLOWANCE
                || now.files > self.files + FILE_ALLOWANCE
        };
        eventually_eq(
            || Some(Self::of(daemon)).filter(excess).map(|now| (self, now)),
            None,
        );
        Self::of(daemon)
    }
}
