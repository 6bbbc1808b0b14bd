//! A Talos cluster that virsh and the real talosctl made, on real libvirt with simulated nodes.

use steading_tests::talos::{Code, Effect, Fact, Nodes, is_a_change};
use steading_tests::{Cluster, Host, wait_until};

const WITH_AGENT: &str = "ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515";
const PASSWORD: &str = "hunter2-of-the-registry";
const NODES: [(&str, &str); 3] = [("cp-0", "192.0.2.50"), ("w-0", "192.0.2.51"), ("w-1", "192.0.2.52")];
/// w-1 has its address by DHCP, and a name that Talos has made up.
const NAMES: [&str; 3] = ["cp-0", "talos-192-0-2-52", "w-0"];
const NEWCOMER: &str = "      w-2: {ip: 192.0.2.53/24}\n";

fn own_patch(name: &str, link: &str) -> String {
    format!(
        "machine: {{network: {{interfaces: [{{interface: eth0, {link}}}]}}}}\n---\n\
         {{apiVersion: v1alpha1, kind: HostnameConfig, auto: 'off', hostname: {name}}}\n"
    )
}

fn make_by_hand(host: &Host<'_>, nodes: &Nodes) {
    let factory = nodes.factory_url();
    let registry = factory.trim_start_matches("http://");
    NODES.iter().for_each(|(name, address)| nodes.lease(name, address));
    host.write("schematic", "customization: {systemExtensions: {officialExtensions: [siderolabs/qemu-guest-agent]}}");
    host.write(
        "all.patch",
        format!(
            "machine:
  sysctls: {{vm.swappiness: '010'}}
  features: {{hostDNS: {{$patch: delete}}}}
  registries: {{config: {{registry.example: {{auth: {{username: me, password: {PASSWORD}}}}}}}}}
cluster: {{network: {{podSubnets: [10.200.0.0/16]}}}}"
        ),
    );
    host.write("cp-0.patch", own_patch("cp-0", "addresses: [192.0.2.50/24], vip: {ip: 192.0.2.10}"));
    host.write("w-0.patch", own_patch("w-0", "addresses: [192.0.2.51/24]"));
    host.write("w-1.patch", "machine: {nodeLabels: {rack: b}}");
    host.with_tools(&format!(
        "set -e; pool=/var/lib/libvirt/p; mkdir $pool
         curl -fsS --data-binary @schematic {factory}/schematics
         curl -fsS {factory}/image/{WITH_AGENT}/v1.12.6/nocloud-amd64.raw.xz | xz -d >talos.raw
         for name in cp-0 w-0 w-1; do
           qemu-img convert -f raw -O qcow2 talos.raw $pool/$name.qcow2; qemu-img resize -q $pool/$name.qcow2 10G
           echo \"<domain type='qemu'><name>s-$name</name><memory unit='GiB'>2</memory><vcpu>2</vcpu>
             <os><type arch='x86_64'>hvm</type></os><devices>
             <disk type='file'><driver name='qemu' type='qcow2'/><source file='$pool/$name.qcow2'/>
               <target dev='vda'/><boot order='1'/></disk>
             <interface type='bridge'><source bridge='vmbr0'/><model type='virtio'/></interface>
             </devices></domain>\" >$name.xml
         done
         virsh -q \"pool-define-as p dir --target $pool; pool-start p\"
         for name in cp-0 w-0 w-1; do virsh -q \"define $name.xml; start s-$name\"; done
         talosctl gen secrets
         talosctl gen config Prod https://192.0.2.10:6443 --with-secrets secrets.yaml --kubernetes-version 1.34.3 \\
           --install-image {registry}/nocloud-installer/{WITH_AGENT}:v1.12.6 --config-patch @all.patch
         talosctl config endpoint 192.0.2.50; talosctl config node 192.0.2.50"
    ))
    .ok();
    for (name, address) in NODES {
        let file = if name == "cp-0" { "controlplane" } else { "worker" };
        wait_until("it is in maintenance mode", || {
            nodes.journal().iter().any(|entry| entry.node == name && entry.fact == Fact::Maintenance)
        });
        host.with_tools(&format!("talosctl apply-config -i -n {address} -e {address} -f {file}.yaml -p @{name}.patch"))
            .ok();
    }
    let works = |script: &str| host.with_tools(&format!("{script} && echo worked")).stdout.contains("worked");
    wait_until("it takes the bootstrap", || works("talosctl bootstrap"));
    host.with_tools("talosctl kubeconfig kubeconfig").ok();
    let is_ready = |name: &&str| nodes.journal().iter().any(|it| it.node == *name && it.fact == Fact::Ready);
    NAMES.iter().for_each(|name| wait_until("its Node is Ready", || is_ready(name)));
}

/// The calls that change a node, and each node's going down, since that many entries of the journal.
fn disturbances(nodes: &Nodes, since: usize) -> Vec<String> {
    nodes.look();
    let told = nodes.journal().into_iter().skip(since).filter_map(|entry| match entry.fact {
        Fact::Call { method, .. } if is_a_change(&method) => Some(format!("{} {method}", entry.node)),
        Fact::Down => Some(format!("{} down", entry.node)),
        _ => None,
    });
    told.collect()
}

import_tests! {
    fn a_running_talos_cluster_is_adopted_untouched_and_then_scaled_and_upgraded(lab) {
        let host = &lab.host("one");
        host.run("ip link add vmbr0 up type bridge").ok();
        let nodes = Nodes::on_libvirt(host);
        let mut cluster = Cluster::found(host, "");
        cluster.add_agent(host);
        make_by_hand(host, &nodes);
        let (began, configs) = (nodes.journal().len(), || NODES.map(|(name, _)| nodes.node(name).config));
        let before = configs();

        let import = "steading import --stack s --host one --talosconfig talosconfig --talos-node 192.0.2.51";
        host.run(&format!("{import} --talos-node 192.0.2.60")).exits(1).says("192.0.2.60 cannot be reached");
        let output = host.run(&format!("{import} --talos-node 192.0.2.52 2>&1 >printed.yaml && cat printed.yaml")).ok();
        let bundle = host.run("awk 'length($2) > 20 { print $2 }' secrets.yaml").ok();
        assert!(bundle.lines().count() > 10 && bundle.lines().chain([PASSWORD]).all(|it| !output.contains(it)));
        // An installer's name does not tell that its factory has no TLS.
        let spec = host.run("sed s,https://,http://, printed.yaml").ok() + "\n";
        assert!(["vip: 192.0.2.10", "qemu-guest-agent", "hostname: talos-192-0-2-52"].iter().all(|it| spec.contains(it)));
        let plan = host.plan(&spec);
        assert!(plan.contains(&"adopt cluster prod live".into()) && plan.iter().all(|it| it.starts_with("adopt")), "{plan:?}");
        host.apply(&spec.replace("adopt: true", "adopt: false"), "").exits(1).says("give it `adopt: true`");

        let wrong = spec.replace("10.200.0.0", "10.201.0.0").replace("version: v1.12.6", "version: v1.12.5");
        host.apply(&wrong, "").exits(3).says("cluster.network.podSubnets[0]").says("runs v1.12.6");
        // The retry is an adoption too, whatever the spec says by then.
        host.apply(&wrong.replace("adopt: true", "adopt: false"), "").exits(3).says("no node was changed");
        nodes.on_call("Version", Effect::Fail(Code::Unavailable, "reset"));
        host.converge(&spec);
        host.steading("cluster health").exits(0);
        assert_eq!(disturbances(&nodes, began), [""; 0]);

        let spec = spec.replace("count: 2", "count: 3").replace("    each:\n", &format!("    each:\n{NEWCOMER}"));
        host.converge(&spec);
        assert_eq!(disturbances(&nodes, began), [""; 0]);
        assert_eq!(host.kubernetes_nodes(), NAMES.iter().chain(&["w-2"]).map(|it| format!("{it} Ready")).collect::<Vec<_>>());
        let newcomer = nodes.node("w-2").config.unwrap();
        assert!([PASSWORD, "10.200.0.0/16", "clusterName: Prod"].iter().all(|it| newcomer.contains(it)));
        assert!(["192.0.2.5", "w-0", "rack", "hostDNS"].iter().all(|it| !newcomer.contains(&format!(" {it}"))));
        assert!(configs() == before);

        let spec = spec.replace("version: v1.12.6", "version: v1.12.7");
        host.converge(&spec);
        for release in nodes.nodes().into_iter().map(|node| node.release.unwrap()) {
            assert_eq!((release.version.as_str(), release.schematic.as_deref()), ("v1.12.7", Some(WITH_AGENT)));
        }
        assert!(disturbances(&nodes, began).iter().all(|it| !it.contains("Bootstrap")));
        assert_eq!(nodes.etcd_clusters(), [["cp-0"]]);

        // Both leave, and only the one that Steading made is wiped.
        let (start, end) = (spec.find("      w-1:").unwrap(), spec.find("\nclusters:").unwrap());
        let fewer = [&spec[..start], &spec[end..]].concat().replace("count: 3", "count: 1").replace(NEWCOMER, "");
        host.apply(&fewer, "--allow-destroy").exits(0).says("kept at /var/lib/libvirt/p/w-1.qcow2");
        assert_eq!(host.kubernetes_nodes(), ["cp-0 Ready", "w-0 Ready"]);
        let wiped = nodes.journal().into_iter().filter(|entry| entry.fact == Fact::Wiped);
        assert_eq!(wiped.map(|entry| entry.node).collect::<Vec<_>>(), ["w-2"]);
    }
}
