//! Making a cluster where that is not plain sailing.

use crate::example::shared;
use crate::site::{Site, Story, call, patched};
use steading_tests::talos::{Ailment, Code, Effect, Fact};
use steading_tests::wait_until;

talos_tests! {
    fn nodes_without_first_boot_data_are_configured_in_maintenance_mode_from_the_users_secrets(host) {
        let site = Site::new(host);
        host.with_tools("talosctl gen secrets; talosctl gen config k https://192.0.2.10:6443 --with-secrets secrets.yaml").ok();
        site.nodes.lease("cp-0", "192.0.2.50");
        site.nodes.lease("w-0", "192.0.2.51");
        let spec = site.nodes.spec(1, 1).replace("disk: 10GiB", "disk: 10GiB, first_boot: none");

        let story = site.converge(&format!("{spec}      secrets: {{file: secrets.yaml}}\n"));

        let steps = [Fact::Maintenance, call("ApplyConfiguration"), Fact::Registered, Fact::Ready];
        assert_eq!([story.of("cp-0", &steps), story.of("w-0", &steps)], [steps.clone(), steps]);
        // Both configs are talosctl's own.
        host.with_tools("talosctl -e 192.0.2.50 -n 192.0.2.50 kubeconfig kubeconfig").ok();
        site.assert_whole(1, 1);
    }

    fn a_bootstrap_that_is_accepted_is_not_done_until_etcd_is_healthy(host) {
        let site = Site::new(host);
        let spec = site.nodes.spec(3, 0);
        site.nodes.afflict("cp-0", Ailment::NoEtcd);
        site.nodes.afflict("cp-0", Ailment::NoTime);
        site.nodes.on_call("Bootstrap", Effect::Fail(Code::Unavailable, "connection reset by peer"));

        host.write("s.yaml", &spec);
        let apply = host.start("steading apply s.yaml --yes --timeout 15s");
        let refused = Fact::Call { method: "Bootstrap".into(), code: Code::FailedPrecondition };
        wait_until("it has been refused", || !Story(site.nodes.journal()).who(&refused).is_empty());
        site.nodes.cure("cp-0", Ailment::NoTime);
        apply.finish().exits(3).says("etcd to be healthy on cp-0");
        assert_eq!(Story(site.nodes.journal()).who(&call("Bootstrap")), ["cp-0"]);
        host.steading("cluster health").exits(1);

        site.nodes.cure("cp-0", Ailment::NoEtcd);
        site.converge(&spec);
        host.fetch_cluster_configs();
        site.assert_whole(3, 0);
    }

    /// So none of them can be a year old.
    fn each_client_certificate_is_issued_when_it_is_asked_for(host) {
        let site = Site::new(host);
        site.found(1, 0);
        let certificate = |config: &str, key: &str| {
            let extract = format!("awk '$1 == \"{key}:\" {{ gsub(/\"/, \"\"); print $2 }}' {config} | base64 -d");
            host.run(&format!("{extract} | openssl x509 -checkend {}", 364 * 24 * 3600)).exits(0);
            host.run(&extract).ok()
        };
        let both = || [certificate("talosconfig", "crt"), certificate("kubeconfig", "client-certificate-data")];
        let first = both();

        host.with_tools("rm talosconfig kubeconfig; steading cluster talosconfig --merge; steading cluster kubeconfig --merge").ok();

        assert!(both().iter().all(|certificate| !first.contains(certificate)));
        host.with_tools("talosctl version; kubectl get nodes").exits(0).says("cp-0");
    }

    fn a_patch_that_cannot_work_on_1_12_is_named_with_its_fix_before_any_machine_exists(host) {
        let site = Site::new(host);
        for (file, fix) in [("16-json6902.yaml", "strategic merge"), ("13-hostname-legacy.yaml", "hostname")] {
            let patch = format!("{{file: {}}}", shared(&format!("talos/patches/{file}")));
            host.apply(&patched(&site.nodes.spec(1, 1), &patch), "").exits(1).says(file).says(fix);
        }
        assert_eq!(site.pve.sim.vms(), []);
    }
}
