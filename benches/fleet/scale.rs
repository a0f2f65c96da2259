//! Large fleets. The hub is real, and the workload clusters are simulated.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::estate::{Estate, Strategy};
use crate::plot::{self, Point};
use crate::sizes;
use lab::in_parallel;
use lab::manifests::{With, annotation, config_map, secret};
use lab::simulator::Fault;

const NEWCOMERS: usize = 9;
const QUIET: Duration = Duration::from_secs(20);
const UNRELATED: usize = 20_000;

/// What the first delivery costs at each size, and then what a settled fleet, an update and a
/// restart do.
pub fn fleet_size() {
    let mut points = Vec::new();
    for strategy in Strategy::chosen() {
        let mut small = Estate::new(strategy, 5);
        let daemon = small.start();
        small.await_settled();
        let usual = newcomer(&mut small);
        println!("  {strategy:?}, 5 simulated clusters: a new one takes {usual:.0?}");
        drop((daemon, small));
        let sizes = sizes(&[500, 1500, 5000]);
        for size in &sizes {
            points.push(measure(strategy, *size, sizes.last() == Some(size), usual));
        }
    }
    println!("  plot: {}", plot::draw(&points).display());
}

fn measure(strategy: Strategy, size: usize, goes_on: bool, usual: Duration) -> Point {
    let mut estate = Estate::new(strategy, size);
    let began = Instant::now();
    let mut daemon = estate.start();
    estate.await_settled();
    let point = Point {
        strategy,
        size,
        time: began.elapsed(),
        memory: daemon.peak_memory(),
    };
    println!("  {strategy:?}, {size} simulated clusters");
    println!(
        "    {:.1?}, CPU {:.1?}, peak {:.0} MiB",
        point.time,
        daemon.cpu(),
        point.memory
    );
    sleep(Duration::from_secs(3));
    let connections: usize = estate
        .members
        .iter()
        .map(|member| member.most_connections())
        .sum();
    let written = estate.writes();
    let cpu = daemon.cpu();
    println!(
        "    {connections} connections, {} hub writes, {} workload writes",
        written.0, written.1
    );
    if !goes_on {
        return point;
    }
    sleep(QUIET);
    let idle = daemon.cpu().saturating_sub(cpu);
    println!(
        "    idle for {QUIET:?}: {} writes, CPU {idle:.1?}",
        writes_since(&estate, written)
    );

    let settled = newcomer(&mut estate);
    let began = Instant::now();
    let cpu = daemon.cpu();
    estate.edit();
    sleep(Duration::from_secs(2));
    let busy = newcomer(&mut estate);
    let behind = estate
        .members
        .iter()
        .filter(|member| !estate.has_addons(member))
        .count();
    estate.await_settled();
    let [(one, first), (other, second)] =
        [settled, busy].map(|time| (time, time.div_duration_f64(usual)));
    println!(
        "    a new cluster: {one:.0?} ({first:.2} times), and {other:.0?} ({second:.2} times) with {behind} behind"
    );
    let time = began.elapsed();
    let cpu = daemon.cpu().saturating_sub(cpu);
    println!(
        "    that update: {time:.1?}, CPU {cpu:.1?}, peak {:.0} MiB",
        daemon.peak_memory()
    );

    daemon.stop();
    let written = estate.writes();
    let daemon = estate.start();
    estate.await_rest(&daemon);
    let writes = writes_since(&estate, written);
    let cpu = daemon.cpu();
    println!(
        "    restart: {writes} writes, CPU {cpu:.1?}, peak {:.0} MiB",
        daemon.peak_memory()
    );
    point
}

/// The median.
fn newcomer(estate: &mut Estate) -> Duration {
    let mut times: Vec<_> = (0..NEWCOMERS)
        .map(|_| (estate.admit_newcomer(), sleep(Duration::from_millis(300))).0)
        .collect();
    *times.select_nth_unstable(NEWCOMERS / 2).1
}

pub fn writes_since(estate: &Estate, before: (usize, usize)) -> usize {
    let now = estate.writes();
    now.0 + now.1 - before.0 - before.1
}

/// How long an update takes to reach nine tenths of the fleet, while every tenth cluster has a
/// fault.
pub fn bad_tenth() {
    for (strategy, size) in
        Strategy::chosen().flat_map(|it| sizes(&[1500]).into_iter().map(move |size| (it, size)))
    {
        let mut estate = Estate::new(strategy, size);
        let daemon = estate.start();
        estate.await_settled();
        let mut time = |fault| {
            estate.await_rest(&daemon);
            estate
                .members
                .iter()
                .step_by(10)
                .for_each(|member| member.set_fault(fault));
            let began = Instant::now();
            estate.edit();
            estate.await_addons(estate.members.chunks(10).flat_map(|ten| &ten[1..]));
            let time = began.elapsed();
            estate
                .members
                .iter()
                .for_each(|member| member.set_fault(Fault::None));
            estate.await_settled();
            time
        };
        let usual = time(Fault::None);
        println!("  {strategy:?}, {size} simulated clusters: {usual:.1?}");
        // The shorter delay is the worst case: it is just too short for a pass to lose its slot.
        let [slow, slower] = [400, 5000].map(|millis| Fault::Slow(Duration::from_millis(millis)));
        for fault in [Fault::Silent, slow, slower, Fault::Busy] {
            let time = time(fault);
            println!(
                "    {fault:?}: {time:.1?}, {:.2} times as long",
                time.div_duration_f64(usual)
            );
        }
    }
}

/// The CPU that it takes to prune four objects of one set from the whole fleet, and then to remove another.
pub fn withdrawal() {
    let mut costs = Vec::new();
    for size in sizes(&[200, 2000]) {
        let estate = Estate::new(Strategy::Enforce, size);
        let daemon = estate.start();
        estate.await_settled();
        let cost = |work: &dyn Fn()| {
            estate.await_rest(&daemon);
            let before = daemon.cpu();
            work();
            estate.await_rest(&daemon);
            daemon.cpu().saturating_sub(before)
        };
        let (prune, removal) = (cost(&|| estate.prune()), cost(&|| estate.remove()));
        println!("  {size} simulated clusters: CPU {prune:.1?} to prune, {removal:.1?} to remove");
        costs.push((prune, removal));
    }
    if let [first, .., last] = costs[..] {
        println!(
            "  {:.1} and {:.1} times the CPU",
            last.0.div_duration_f64(first.0),
            last.1.div_duration_f64(first.1)
        );
    }
}

/// Peak memory with and without Secrets and ConfigMaps that no set lists.
pub fn unrelated() {
    let estate = Estate::new(Strategy::Reconcile, 5);
    let peak = |meanwhile: &dyn Fn()| {
        let daemon = estate.start();
        meanwhile();
        estate.await_settled();
        estate.await_rest(&daemon);
        daemon.peak_memory()
    };
    let payload = "x".repeat(50_000);
    let create = |number: usize| {
        let name = format!("unrelated{number}");
        let mut object = match number % 2 {
            0 => config_map("kube-public", &name, json!({"key": payload})),
            _ => secret("kube-public", &name, "key", &payload),
        };
        if number < UNRELATED / 4 {
            let copy = object.to_string();
            object = object.with(annotation(
                "kubectl.kubernetes.io/last-applied-configuration",
                Some(&copy),
            ));
        }
        estate.hub.create(&object);
    };
    let without = peak(&|| {});
    let watched = peak(&|| in_parallel(UNRELATED, create));
    let listed = peak(&|| {});
    println!("  {without:.0} MiB without them");
    println!(
        "  {:.0} MiB more if they come while it runs, {:.0} if before",
        watched - without,
        listed - without
    );
}
