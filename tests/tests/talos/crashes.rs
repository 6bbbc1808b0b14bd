//! Three controllers, whose leader is killed at every step.

use crate::site::{Site, Story, call};
use std::collections::BTreeSet;
use std::sync::{Mutex, mpsc};
use steading_tests::proxmox::{Pve, Version, options};
use steading_tests::talos::{Effect, Entry, Fact, is_a_change};
use steading_tests::{Host, Reach, wait_until};

fn with_three_controllers(host: &Host<'_>, test: impl FnOnce(&Site<'_>)) {
    let [first, second, third] = ["c1", "c2", "c3"].map(|name| host.lab().bare_host(name));
    let mut pve = Pve::without_agents(host, &first, options(Version::V9, &["pve1"]));
    pve.cluster.add_controller(&second, Reach::Listening);
    pve.cluster.add_controller(&third, Reach::Listening);
    pve.cluster.wait_for_voters();
    pve.add_agents();
    test(&Site::on(pve));
}

fn is_a_step(entry: &Entry) -> bool {
    use Fact::*;
    matches!(
        entry.fact,
        Booted(_) | JoinedEtcd | Ready | Cordoned | Down | LeftEtcd | NodeDeleted | Removed | Uncordoned
    )
}

/// The leader dies as the first of each of the `held` calls arrives, so that it is never carried out; after each call
/// that changes a node, before the reply; and whenever a node has got a step further.
#[track_caller]
fn converge_losing_leaders(site: &Site<'_>, spec: &str, held: &[&str]) -> Story {
    let (sender, calls) = mpsc::channel();
    let seen = Mutex::new(BTreeSet::new());
    site.nodes.after_each_call(move |node, method| {
        if is_a_change(method) && seen.lock().unwrap().insert(format!("{node} {method}")) {
            let (reply, replied) = mpsc::channel::<()>();
            sender.send(reply).ok();
            replied.recv().ok();
        }
    });
    let mut holds: Vec<_> = held.iter().map(|method| site.nodes.on_call(method, Effect::Hold)).collect();
    let count_steps = || site.nodes.journal().iter().filter(|entry| is_a_step(entry)).count();
    let (mut steps, mut kills) = (count_steps(), 0);

    let story = site.during(|| {
        site.desk.write("s.yaml", spec);
        let mut apply = site.desk.start("steading apply s.yaml --yes --allow-destroy");
        wait_until("the run has ended", || {
            let (unanswered, struck) = (calls.try_recv().ok(), holds.extract_if(.., |hold| hold.reached()).count());
            let before = std::mem::replace(&mut steps, count_steps());
            if unanswered.is_some() || struck > 0 || steps > before {
                let leader = site.pve.cluster.leader();
                leader.kill();
                drop(unanswered);
                leader.start();
                kills += 1;
            }
            apply.has_ended()
        });
        apply.finish().exits(0);
    });

    println!("killed {kills} leaders");
    assert_eq!((holds.len(), site.nodes.take_violations()), (0, vec![]));
    site.nodes.after_each_call(|_, _| {});
    site.pve.cluster.leader();
    site.pve.wait_until_sound();
    site.desk.assert_settled(spec);
    story
}

talos_tests! {
    fn a_cluster_is_made_with_one_bootstrap_and_scaled_down_in_order(host) {
        with_three_controllers(host, |site| {
            let story = converge_losing_leaders(site, &site.nodes.spec(3, 2), &["Bootstrap"]);
            assert_eq!([call("Bootstrap"), Fact::FoundedEtcd].map(|fact| story.who(&fact).len()), [1, 1]);
            site.desk.fetch_cluster_configs();
            site.assert_whole(3, 2);

            site.deploy(4);
            let story = converge_losing_leaders(site, &site.nodes.spec(1, 1), &["Reset"]);
            assert_eq!([call("Bootstrap"), Fact::Removed].map(|fact| story.who(&fact).len()), [0, 3]);
            site.assert_whole(1, 1);
        });
    }

    fn an_upgrade_takes_each_node_down_once_and_alone(host) {
        with_three_controllers(host, |site| {
            let spec = site.found(3, 1).replace("v1.12.6", "v1.13.0");
            site.deploy(2);

            let story = converge_losing_leaders(site, &spec, &["Upgrade"]);

            story.assert_took_turns(&["cp-0", "cp-1", "cp-2", "w-0"]);
            assert_eq!(story.who(&Fact::Cordoned), story.who(&Fact::Down), "a drain was begun twice");
            assert!(site.nodes.nodes().into_iter().all(|node| node.release.unwrap().version == "v1.13.0"));
            site.assert_whole(3, 1);
        });
    }
}
