//! Scheduled backups of the controllers. Those of etcd are tested with each kind of cluster.

use crate::names;
use steading_tests::{Cluster, Host, Reach, wait_until};

/// Each host has its own.
const FOLDER: &str = "/var/lib/libvirt/backups";

fn backups(host: &Host<'_>) -> Vec<String> {
    host.list(&format!("[[ ! -d {FOLDER} ]] || find {FOLDER} -name 'steading-*'"))
}

lab_tests! {
    fn scheduled_backups_are_pruned_outlast_their_leader_show_failures_and_recover(home, attic, barn, spare) {
        let cluster = Cluster::of_three([&home, &attic, &barn], Reach::Hidden);
        home.run("age-keygen -o key").ok();
        let schedule = |options: &str| home.steading(&format!("backups schedule {FOLDER} --key key --keep 2 {options}"));
        home.steading("backups schedule here --key key").exits(1).says("whole path");
        home.steading("backups schedule --to nonsense").exits(1).says("age1");
        home.steading("backups schedule /var/lib/libvirt/unmounted/b --key key").exits(1).says("above it must exist");
        for host in [&home, &attic] {
            host.run(&format!("mkdir {FOLDER}; echo mine >{FOLDER}/mine.age")).ok();
        }
        cluster.wait_for_write("door");

        let first = schedule("--every 1s --json").json()["series"][0]["file"].as_str().unwrap().to_owned();
        let all = || [backups(&home), backups(&attic)].concat();
        wait_until("the first has been pruned", || !all().contains(&first));
        home.wait_for("two are kept", "backups list", |listed| listed["series"][0]["count"] == 2);
        schedule("").exits(0);

        // The other one that listens cannot write, which `doctor` says before it leads, and `status` afterwards.
        let leader = cluster.leader();
        let heir = if leader.host.name == home.name { &attic } else { &home };
        heir.run(&format!("rm -f {FOLDER}/steading-*; mount --bind -o ro {FOLDER} {FOLDER}")).ok();
        home.steading("doctor").exits(1).says(&format!("controller {}: cannot write in {FOLDER}", heir.name));
        leader.kill();
        home.wait_for("the failure shows", "status", |status| status["backups"]["series"][0]["failure"].is_string());
        home.steading("status").says("The backup of the controllers has failed").says("ReadWritePaths");
        home.steading("doctor").exits(1).says("the backup of the controllers has failed");

        // A restart tries again, and the next finds that nothing is due.
        heir.run(&format!("umount {FOLDER}")).ok();
        let restart_heir = || {
            cluster.controller(heir).stop();
            cluster.controller(heir).start();
            let is_done = |series: &serde_json::Value| series["count"] == 1 && series["failure"].is_null();
            home.wait_for("it has a backup", "backups list", |listed| is_done(&listed["series"][0]));
            backups(heir)
        };
        let newest = restart_heir();
        assert_eq!(restart_heir(), newest);
        assert_eq!(heir.run(&format!("cat {FOLDER}/mine.age; stat -c %a {}", newest[0])).ok(), "mine\n600");
        assert_eq!(leader.host.run(&format!("cat {FOLDER}/mine.age")).ok(), "mine");

        [heir, &barn].into_iter().for_each(|host| cluster.controller(host).kill());
        heir.run(&format!("cp {} {}", newest[0], spare.path("backup").display())).ok();
        std::fs::copy(home.path("key"), spare.path("key")).unwrap();
        // The official program opens it too.
        assert_eq!(spare.run("age -d -i key -o plain backup; head -n1 plain; age-keygen -o other").ok(), "steading backup 1");
        let recover = format!("steading controller recover {} --from backup", spare.as_controller());
        spare.run(&recover).exits(1).says("--key");
        spare.run(&format!("{recover} --key other")).exits(1).says("the key is wrong");
        spare.run(&format!("{recover} --key key")).ok();
        let _recovered = Cluster::start(&spare);
        assert_eq!(names(&spare.steading("secret list --json").json()["secrets"]), ["door"]);
        assert_eq!(spare.steading("backups list --json").json()["series"], serde_json::json!([]));
        spare.steading("backups stop").exits(0);
        spare.steading("backups list").exits(0).says("No backups are scheduled");
    }
}
