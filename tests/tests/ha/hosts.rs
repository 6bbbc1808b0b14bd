//! Placing machines on several hosts, and giving up on a host.

use crate::{add_lan, lan_spec, names};
use steading_tests::{Cluster, wait_until};

lab_tests! {
    fn spread_keeps_a_group_apart_or_refuses(one, two, far) {
        let mut cluster = Cluster::found(&one, "");
        for (host, site) in [(&one, "home"), (&two, "home"), (&far, "attic")] {
            add_lan(host);
            cluster.add_agent_at(host, site);
        }
        let spec = |web, db| lan_spec(&format!("web: {{count: {web}, spread: host}}, db: {{count: {db}, spread: site}}"));
        one.apply(&spec(2, 1), "").exits(0);
        one.apply(&spec(3, 2), "").exits(0);
        let count = |group| [&one, &two, &far].map(|host| host.running().iter().filter(|name| name.starts_with(group)).count());
        assert_eq!(count("s-web"), [1, 1, 1]);
        assert!(matches!(count("s-db"), [1, 0, 1] | [0, 1, 1]));

        one.apply(&spec(4, 2), "").exits(1).says("spread");
        one.apply(&spec(3, 3), "").exits(1).says("spread");
        assert!(one.plan(&spec(3, 2)).is_empty());
    }

    fn a_dead_hosts_machines_stay_its_own_until_the_operator_forgets_them(home, barn) {
        let mut cluster = Cluster::found(&home, "");
        for host in [&home, &barn] {
            add_lan(host);
            cluster.add_agent(host);
        }
        let spec = |db_host, count| lan_spec(&format!("db: {{host: {db_host}}}, web: {{count: {count}, host: barn}}"));
        home.apply(&spec("barn", 1), "").exits(0);
        home.run("steading host remove barn --yes").exits(1).says("--forget");

        cluster.agent(&barn).kill();
        barn.cut_power();
        cluster.wait_for_host(&barn, false);
        home.apply(&spec("barn", 2), "--detach").exits(0);
        let mut watch = home.start("steading run watch 2 --timeout 5m");
        watch.wait_for_line(&["waiting for host barn"]);
        home.run("steading run cancel 2").exits(0);
        assert_ne!(watch.finish().says("cancelled").code, Some(0));
        home.run("steading run list").exits(0).says("cancelled");
        home.run("steading run show 2").exits(0).says("web-1");

        home.apply(&spec("home", 1), "--allow-destroy").exits(1);
        home.run("steading machine forget s/db").exits(1);
        home.run("steading machine forget s/db --yes").exits(0);
        home.apply(&spec("home", 1), "--allow-destroy --detach").exits(0);
        wait_until("db runs at home", || home.running() == ["s-db"]);

        home.run("steading host remove barn --yes --forget").exits(0);
        assert_eq!(names(&home.run("steading host list --json").json()["hosts"]), ["home"]);
        assert_eq!(names(&home.run("steading status --json").json()["machines"]), ["db"]);
        home.run("steading destroy s --yes").exits(0);

        // What was forgotten is no longer Steading's to delete, and the host is no longer let in.
        barn.power_on();
        let mut agent = barn.start("steading-agent run --state-dir agent");
        agent.wait_for_line(&["revoked"]);
        assert_eq!(names(&home.run("steading host list --json").json()["hosts"]), ["home"]);
        assert_eq!(barn.list("virsh list --all --name"), ["s-db", "s-web-0"]);
    }

    fn a_cancelled_run_is_not_carried_out_when_its_host_returns(home, barn) {
        let mut cluster = Cluster::found(&home, "");
        add_lan(&barn);
        cluster.add_agent(&barn);
        let spec = |machines| lan_spec(machines).replace("defaults: {", "defaults: {host: barn, ");
        home.apply(&spec("old: "), "").exits(0);
        cluster.agent(&barn).stop();
        cluster.wait_for_host(&barn, false);
        home.apply(&spec("new: "), "--allow-destroy --detach").exits(0);
        home.run("steading run cancel 2").exits(0);

        let before = barn.defined();
        cluster.agent(&barn).start();
        cluster.wait_for_host(&barn, true);
        // A later run on the same host shows that the agent has caught up.
        home.apply(&spec("old: , other: "), "").exits(0);
        assert_eq!(barn.list("virsh list --all --name"), ["s-old", "s-other"]);
        assert_eq!(barn.defined()[0], before[0]);
    }
}
