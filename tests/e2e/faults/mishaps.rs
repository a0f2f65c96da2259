//! What goes wrong.

use std::sync::Arc;
use std::time::Duration;

use super::chart;
use super::moving::move_all;
use super::wishes::NS;
use super::world::{Site, World};
use crate::case::*;
use lab::simulator::Fault;

#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    Kills,
    HubRestart,
    Outage,
    NewToken,
    NewAuthority,
    FrozenLeader,
    Recreation,
    RecreationWhileDown,
    /// The Cluster has a new UID, and is the same cluster.
    Restore,
    Move,
    Undecodable,
    EndlessReply,
    /// A cluster's tokens last seconds, and for a while nobody issues new ones.
    ExpiringTokens,
    /// The chart's repository is down while the daemon restarts.
    LostOrigin,
    ClosedWindow,
}

impl Mishap {
    pub const ALL: [Self; 15] = [
        Self::Kills,
        Self::HubRestart,
        Self::Outage,
        Self::NewToken,
        Self::NewAuthority,
        Self::FrozenLeader,
        Self::Recreation,
        Self::RecreationWhileDown,
        Self::Restore,
        Self::Move,
        Self::Undecodable,
        Self::EndlessReply,
        Self::ExpiringTokens,
        Self::LostOrigin,
        Self::ClosedWindow,
    ];

    pub fn ends_the_process(self) -> bool {
        matches!(
            self,
            Self::Kills
                | Self::FrozenLeader
                | Self::RecreationWhileDown
                | Self::Restore
                | Self::LostOrigin
                | Self::ClosedWindow
        )
    }
}

impl World {
    pub fn suffer(&mut self, mishap: Mishap) {
        let site = self.random.usize(..self.sites.len());
        match mishap {
            Mishap::Kills => (0..12).for_each(|_| self.while_down(Self::stir)),
            Mishap::HubRestart => {
                self.stir();
                self.hub.restart();
            }
            Mishap::Outage => {
                let faults = [
                    Fault::Cut,
                    Fault::Silent,
                    Fault::Busy,
                    Fault::Slow(Duration::from_secs(2)),
                ];
                self.disturb(&faults);
            }
            Mishap::EndlessReply => self.disturb(&[Fault::Endless, Fault::EndlessLists]),
            Mishap::NewToken | Mishap::NewAuthority => {
                self.stir();
                let member = &self.sites[site].member;
                if matches!(mishap, Mishap::NewToken) {
                    member.rotate_token();
                } else {
                    member.rotate_authority();
                }
                self.stir();
                self.store_kubeconfig(&self.sites[site]);
            }
            Mishap::FrozenLeader => self.freeze_leader(),
            Mishap::Recreation => {
                self.stir();
                self.recreate(site);
            }
            Mishap::RecreationWhileDown => self.while_down(|world| world.recreate(site)),
            Mishap::Restore => self.while_down(|world| {
                world.hub.delete(&world.sites[site].cluster());
                world.hub.create(&world.sites[site].cluster());
            }),
            Mishap::Move => self.move_there_and_back(),
            Mishap::Undecodable => self.store_undecodable(),
            Mishap::ExpiringTokens => self.let_tokens_expire(site),
            Mishap::LostOrigin => {
                self.while_down(|world| world.services.repository.set_down(true));
                self.stir();
                self.services.repository.set_down(false);
            }
            Mishap::ClosedWindow => self.close_window(site),
        }
        self.stir();
    }

    fn while_down(&mut self, meanwhile: impl FnOnce(&mut Self)) {
        self.stir();
        self.kill_and_restart(meanwhile);
    }

    fn kill_and_restart(&mut self, meanwhile: impl FnOnce(&mut Self)) {
        assert!(!self.daemon.has_exited(), "the daemon exited by itself");
        self.daemon.kill();
        self.kills += 1;
        self.check_records();
        meanwhile(self);
        self.daemon = self.services.launch(&self.home, "daemon", &[]);
        // Now and then the next kill comes while it starts.
        if self.random.u8(..4) > 0 {
            eventually_eq(|| self.daemon.probe("/readyz"), Some(200));
        }
    }

    /// Each fault strikes a cluster in the middle of its waves.
    fn disturb(&mut self, faults: &[Fault]) {
        for fault in faults {
            self.stir();
            self.any_member().set_fault(*fault);
        }
        self.stir();
        // Mostly within every deadline, and sometimes past them all.
        let longest = if self.random.u8(..4) > 0 {
            3_000
        } else {
            30_000
        };
        self.pause(longest);
        self.sites
            .iter()
            .for_each(|site| site.member.set_fault(Fault::None));
    }

    fn let_tokens_expire(&mut self, index: usize) {
        const LIFE: Duration = Duration::from_secs(5);
        let command =
            "get-token --login spn --server-id s --tenant-id t --client-id c --client-secret own";
        let exec = json!({
            "apiVersion": "client.authentication.k8s.io/v1beta1", "command": "kubelogin",
            "args": command.split(' ').collect::<Vec<_>>(),
        });
        let mut kubeconfig = self.sites[index].member.kubeconfig();
        let user = &mut kubeconfig["users"][0]["user"];
        *user = user.take().with(json!({"token": null, "exec": exec}));
        self.services.cloud.issue_expiring(LIFE);
        self.store_as_kubeconfig(&self.sites[index], &kubeconfig);
        self.edit_chart();
        self.converge();

        self.services.cloud.set_refusing(true);
        let calls = self.services.cloud.calls("").len();
        std::thread::sleep(LIFE);
        self.edit_chart();
        eventually(|| self.services.cloud.calls("").len() > calls);
        self.stir();
        self.services.cloud.set_refusing(false);
        self.converge();
        self.store_kubeconfig(&self.sites[index]);
    }

    /// The others get a new value of the chart, and this cluster does not, even across a restart.
    fn close_window(&mut self, index: usize) {
        let set_windows = |world: &Self, windows: Option<&str>| {
            let change = annotation("outfitter.dev/windows", windows);
            world.hub.patch(&world.sites[index].cluster(), &change);
        };
        self.converge();
        let before = self.wishes.chart;
        let in_three_days = jiff::Timestamp::now() + Duration::from_hours(72);
        let window = in_three_days.strftime("%a 00:00-01:00 UTC").to_string();
        // A running daemon could hear of the edit before it hears of the window.
        self.kill_and_restart(|world| set_windows(world, Some(&window)));
        self.edit_chart();
        self.pause(400);
        self.kill_and_restart(|_| {});

        let has = |site: &Site, value| chart::delivered(value).all(|object| site.has(&object));
        for (_, site) in self.sites.iter().enumerate().filter(|it| it.0 != index) {
            eventually(|| has(site, self.wishes.chart));
        }
        let reason = || self.hub.condition(&self.chart_set(), "Ready")["reason"].clone();
        eventually_eq(reason, "OutsideWindow");
        assert!(has(&self.sites[index], before));
        set_windows(self, None);
    }

    fn recreate(&mut self, index: usize) {
        self.check_writes();
        let name = self.sites[index].member.name.clone();
        self.hub.delete(&self.sites[index].cluster());
        self.sites[index] = Site::new(&self.simulator, &name);
        // Cluster API writes the kubeconfig some time after the Cluster.
        self.hub.create(&self.sites[index].cluster());
        self.pause(400);
        self.store_kubeconfig(&self.sites[index]);
    }

    fn freeze_leader(&mut self) {
        let flags = ["--leader-elect", "--leader-election-namespace", NS];
        assert!(self.daemon.stop().success());
        let mut frozen = self.services.launch(&self.home, "frozen", &flags).ready();
        self.stir();
        frozen.signal("STOP");
        self.daemon = self.services.launch(&self.home, "daemon", &flags).ready();
        self.stir();
        self.converge();
        frozen.signal("CONT");
        eventually(|| frozen.has_exited());
        assert!(frozen.log().contains("lost the leadership"));
        // Nothing would repair what it overwrote for a ClusterResourceSet.
        self.converge();
        assert!(self.daemon.stop().success());
        self.daemon = self.services.launch(&self.home, "daemon", &[]).ready();
    }

    fn move_there_and_back(&mut self) {
        let _theirs = self.services.launch(&self.spare, "daemon", &[]).ready();
        for to in [Arc::clone(&self.spare), Arc::clone(&self.home)] {
            move_all(&self.hub, &to);
            self.hub = to;
            self.stir();
            self.converge();
        }
    }

    /// One of each kind. They stay while the others converge.
    fn store_undecodable(&mut self) {
        let junk: Vec<_> = Plane::crds(&["--all"])
            .iter()
            .map(|crd| self.store_junk(crd))
            .collect();
        self.stir();
        self.converge();
        for junk in &junk {
            self.hub.delete(junk);
        }
    }

    /// As a CRD of another release may have let it in.
    fn store_junk(&self, crd: &Value) -> Value {
        let versions = crd["spec"]["versions"].as_array().unwrap();
        let stored = versions
            .iter()
            .find(|version| version["storage"] == true)
            .unwrap();
        let api_version = format!(
            "{}/{}",
            crd["spec"]["group"].as_str().unwrap(),
            stored["name"].as_str().unwrap()
        );
        let namespace = if crd["spec"]["scope"] == "Namespaced" {
            NS
        } else {
            ""
        };
        let junk = object(
            &api_version,
            crd["spec"]["names"]["kind"].as_str().unwrap(),
            namespace,
            "junk",
        );
        let anything = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let lax = |version: &Value| {
            version
                .clone()
                .with(json!({"schema": null}))
                .with(json!({"schema": anything}))
        };
        self.hub.patch(
            crd,
            &json!({"spec": {"versions": versions.iter().map(lax).collect::<Value>()}}),
        );
        eventually(|| {
            self.hub
                .try_create("lab", &junk.clone().with(json!({"spec": ["no", "spec"]})))
                .is_ok()
        });
        self.hub
            .patch(crd, &json!({"spec": {"versions": versions}}));
        junk
    }
}
