//! A hub, its daemon and its clusters, and the users who keep changing them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::chart;
use super::checks::Footprint;
use super::mishaps::Mishap;
use super::wishes::{self, CLUSTERS, DRIFTING, Kind, NS, VALUES, Wishes};
use crate::case::*;
use lab::origins::HelmRepository;
use lab::simulator::{Member, Simulator};

pub struct World {
    pub random: fastrand::Rng,
    pub daemon: Daemon,
    /// Has the Objects and claims, which do not move.
    pub home: Arc<Plane>,
    /// Has the Clusters and sets. It is `home`, except during a move.
    pub hub: Arc<Plane>,
    pub spare: Arc<Plane>,
    pub simulator: Simulator,
    pub services: Services,
    pub sites: Vec<Site>,
    pub wishes: Wishes,
    /// The names of what was unwanted at any time since the fleet last converged.
    pub released: HashSet<String>,
    pub kills: usize,
    usual: Option<Footprint>,
}

/// What a daemon needs apart from API servers.
pub struct Services {
    pub repository: HelmRepository,
    pub cloud: Cloud,
}

impl Services {
    /// Starts a daemon that can reach them.
    pub fn launch(&self, hub: &Plane, user: &str, flags: &[&str]) -> Daemon {
        let usual = [
            "--enable-compositions",
            "--identity-namespace=default",
            "--identity-namespace=kube-public",
            &self.repository.flag(),
        ];
        let mut command =
            Daemon::command(&hub.lab, &hub.kubeconfig(user), &[&usual, flags].concat());
        command.envs(self.cloud.environment());
        Daemon::launch(&hub.lab, command)
    }
}

pub struct Site {
    pub member: Arc<Member>,
    /// How many of its writes have been checked.
    pub checked: usize,
    /// For each ApplyOnce source that was seen recorded, how many writes it had had by then.
    pub recorded: HashMap<String, usize>,
    /// The chart's password, from when it was first seen.
    pub password: Option<Value>,
}

impl Site {
    pub fn new(simulator: &Simulator, name: &str) -> Self {
        Self {
            member: simulator.cluster(name),
            checked: 0,
            recorded: HashMap::new(),
            password: None,
        }
    }

    pub fn cluster(&self) -> Value {
        cluster(NS, &self.member.name).with(labels(json!({"name": self.member.name})))
    }
}

impl World {
    pub fn new(seed: u64) -> Self {
        println!("SEED={seed}");
        kcl_python();
        let [home, spare] = Lab::new().planes(["home", "spare"]).map(Arc::new);
        for hub in [&home, &spare] {
            hub.install(&Plane::crds(&["--all"]));
            hub.start_controllers();
        }
        let simulator = Simulator::new(Duration::from_millis(30));
        let services = Services {
            repository: chart::repository(),
            cloud: Cloud::start(&home.lab),
        };
        let mut world = Self {
            random: fastrand::Rng::with_seed(seed),
            daemon: services.launch(&home, "daemon", &[]).ready(),
            sites: CLUSTERS
                .iter()
                .map(|name| Site::new(&simulator, name))
                .collect(),
            wishes: Wishes {
                values: [VALUES[0]; 4],
                passing: [false; 4],
                once: 0..3,
                chart: VALUES[0],
            },
            hub: Arc::clone(&home),
            released: HashSet::new(),
            kills: 0,
            usual: None,
            home,
            spare,
            simulator,
            services,
        };
        world.populate();
        world.converge();
        world.usual = Some(Footprint::at_rest(&world.daemon));
        world
    }

    pub fn chart_set(&self) -> Value {
        chart::set(&self.services.repository, self.wishes.chart)
    }

    fn populate(&self) {
        for site in &self.sites {
            self.store_kubeconfig(site);
            self.hub.create(&site.cluster());
            self.hub.create(&provider_config(
                &site.member.name,
                "kube-public",
                &site.member.name,
            ));
        }
        let sources = self.wishes.once.clone().map(wishes::once_source);
        let others = wishes::platform()
            .into_iter()
            .chain(self.wishes.sets())
            .chain([wishes::collection(), self.chart_set()]);
        for object in sources.chain(others).chain(
            Kind::ALL
                .into_iter()
                .flat_map(|kind| kind.edited(VALUES[0])),
        ) {
            eventually(|| self.hub.try_create("lab", &object).is_ok());
        }
    }

    pub fn store_kubeconfig(&self, site: &Site) {
        self.store_as_kubeconfig(site, &site.member.kubeconfig());
    }

    /// One copy for the Cluster, and one for the config.
    pub fn store_as_kubeconfig(&self, site: &Site, kubeconfig: &Value) {
        for (hub, namespace) in [(&self.hub, NS), (&self.home, "kube-public")] {
            put(
                hub,
                &kubeconfig_secret(namespace, &site.member.name, kubeconfig),
            );
        }
    }

    pub fn endure(&mut self, mishap: Mishap) {
        let began = Instant::now();
        self.suffer(mishap);
        self.converge();
        let footprint = self.usual.unwrap().await_return(&self.daemon);
        println!(
            "{mishap:?}: {:.0?}, {} kills so far, {footprint:?}",
            began.elapsed(),
            self.kills
        );
    }

    /// Makes a few edits, and then gives the daemon too little time to finish them.
    pub fn stir(&mut self) {
        for _ in 0..self.random.usize(1..5) {
            let kind = self.random.choice(Kind::ALL).unwrap();
            match self.random.u8(..12) {
                0 => self.list_another_source(),
                1 => self.any_member().delete(&wishes::item(DRIFTING, "")),
                2..5 => self.toggle_passing(kind),
                5..7 => self.edit_chart(),
                _ => self.edit(kind),
            }
            self.released
                .extend(self.wishes.absent().iter().map(name_of));
        }
        self.pause(400);
    }

    pub fn pause(&mut self, most_milliseconds: u64) {
        sleep(Duration::from_millis(self.random.u64(..most_milliseconds)));
    }

    pub fn any_member(&mut self) -> Arc<Member> {
        Arc::clone(&self.random.choice(&self.sites).unwrap().member)
    }

    pub fn hub_of(&self, kind: Kind) -> &Plane {
        if kind.is_set() { &self.hub } else { &self.home }
    }

    fn edit(&mut self, kind: Kind) {
        let value = self.random.choice(VALUES).unwrap();
        self.wishes.values[kind as usize] = value;
        kind.edited(value)
            .iter()
            .for_each(|object| put(self.hub_of(kind), object));
    }

    /// Gives the chart another value.
    pub fn edit_chart(&mut self) {
        let others = VALUES.into_iter().filter(|it| *it != self.wishes.chart);
        self.wishes.chart = self.random.choice(others.collect::<Vec<_>>()).unwrap();
        put(&self.hub, &self.chart_set());
    }

    fn list_another_source(&mut self) {
        let std::ops::Range { start, end } = self.wishes.once;
        self.wishes.once = start + 1..end + 1;
        self.hub.create(&wishes::once_source(end));
        put(&self.hub, &self.wishes.sets()[0]);
        self.hub.delete(&wishes::once_source(start));
    }

    /// One that is still on its way out does not come back yet.
    fn toggle_passing(&mut self, kind: Kind) {
        let hub = self.hub_of(kind);
        let object = kind.passing();
        let is_wanted = self.wishes.passing[kind as usize];
        if is_wanted {
            hub.delete(&object);
        } else if hub.has(&object) || (kind == Kind::Claim && self.has_remains_of_claim()) {
            return;
        } else {
            put(hub, &kind.passing_source());
            hub.create(&object);
        }
        self.wishes.passing[kind as usize] = !is_wanted;
    }

    /// A claim goes before its composite and its Object. That Object would delete its successor's target.
    fn has_remains_of_claim(&self) -> bool {
        let kinds = [wishes::composite(""), managed("", "", &Value::Null)];
        let mut all = kinds.iter().flat_map(|kind| self.home.list(kind));
        all.any(|object| name_of(&object).starts_with("passing-"))
    }
}

pub fn name_of(object: &Value) -> String {
    object["metadata"]["name"].as_str().unwrap().into()
}

fn put(hub: &Plane, object: &Value) {
    hub.try_patch(object, "", object)
        .or_else(|_| hub.try_create("lab", object))
        .unwrap();
}
