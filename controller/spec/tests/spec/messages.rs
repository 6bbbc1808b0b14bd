//! What a user is told about a bad spec.

use crate::folder::{Folder, HEAD, KEY, errors};
use insta::assert_snapshot;
use miette::{Diagnostic, NarratableReportHandler};
use steading_model::spec::Problem;
use steading_spec::defaults::SPANNING_NETWORKS;

#[test]
fn one_pass_reports_each_slip_once_and_suggests_the_fix() {
    assert_snapshot!(errors(
        "vars: {workers: 2}
networks: {lan: , Wan: }
memory: 1G
defaults: {network: lna, count: 2, disk: 20, ready: boted}
machines:
  web: {count: 30, imgae: base, Memory: 1G, ram: 1G, colour: red}
  db: {image: bsae, count: '${worker}', cpus: 0, cpus: 1}
  idle: {count: 0, image: base, memory: 2MiB, first_boot: none, ready: booted}
  blank: {count: 3, disk: null}
  odd: {image: base, count: 2, each: {odd-2: {}, odd-0: gone}, cloud_init: {runcmd: ['ls ${HOME}']}}
  Web_2: [1]"
    ));
}

#[test]
fn keys_of_the_design_that_are_not_built_are_refused_by_name() {
    let errors = errors("networks: {a: {mtu: 1400}}\nmachines: {nas: {image: base, model: e1000}}");
    assert_eq!(errors, "spec.yaml:4:16: `mtu` is not supported yet\nspec.yaml:5:31: `model` is not supported yet");
}

#[test]
fn images_and_pools_are_checked() {
    assert_snapshot!(Folder::new().errors_of_whole(
        "version: 2
prefix: My_
images:
  gone: gone.img
  ftp: ftp://example.net/x
  login: https://ann:hunter2@example.net/x
  sum: {source: base.img, checksum: 'md5:00'}
  both: {source: base.img, volume: {pool: p, name: v}}
  half: {volume: {pool: p}}
  empty:
pools: {a: {path: vms}, b: {path: /a/../b}, c: {path: /}, d: {path: /srv}, e: {path: /srv/}, f: }"
    ));
}

#[test]
fn networks_are_checked() {
    assert_snapshot!(errors(
        "networks:
  bits: {ipv4: 10.0.0.1/24, ipv6: 'fd00::/48'}
  huge: {ipv4: 10.0.0.0/8}
  tiny: {ipv4: 10.0.0.0/31}
  lan: {mode: bridge, bridge: br0, ipv4: 10.1.0.0/16}
  twin: {mode: bridge, bridge: br1, ipv4: 10.1.0.0/20}
  inside: {ipv4: 10.1.2.0/24}
  outside: {ipv4: 10.2.0.0/24, gateway: 10.3.0.1, range: 10.2.0.9-10.2.0.255}
  open: {range: 10.4.0.2-10.4.0.9, domain: 'a..b', dns: one}
  modeless: {bridge: br0}
  bare: {mode: bridge}
  backwards: {mode: existing, range: 10.5.0.9-10.5.0.2, dhcp: false}"
    ));
}

#[test]
fn addresses_are_checked_against_their_networks_and_each_other() {
    assert_snapshot!(errors(
        "networks:
  nat: {ipv4: 10.0.0.0/24, ipv6: 'fd00::/64'}
  open:
  quiet: {ipv4: 10.1.0.0/29, dhcp: false}
  lan: {mode: bridge, bridge: br0, gateway: 192.0.2.1}
defaults: {image: base, network: nat}
machines:
  a: {each: {a1: {ip: 10.9.0.1}, a2: {ip: 10.0.0.1}, a3: {ip: 10.0.0.255}, a4: {ip: 10.0.0.4/16}}}
  b: {count: 3, ip: 10.0.0.5, mac: '52:54:00:00:00:01', hostname: b}
  c: {each: {c1: {mac: '01:00:00:00:00:01'}, c2: {mac: 'fe:54:00:00:00:01'}, c3: {ip: [10.0.0.6, 10.0.0.7]}}}
  d: {network: lan, each: {d1: {ip: 192.0.2.5}, d2: {ip: 198.51.100.5/24}}}
  e: {network: open, ip: 10.7.0.5}
  f: {first_boot: none, ip: 'fd00::5', cloud_init: {runcmd: [a]}}
  g: {network: quiet, count: 6, ip: dhcp}
  h: {network: null, count: 2, ip: none, ready: ssh}
  i: {each: {i1: {host: one}, i2: {host: two}, b-0: }}"
    ));
}

#[test]
fn a_group_that_no_hosts_could_spread_is_refused_once() {
    assert_snapshot!(errors(
        "networks: {nat: , lan: {mode: bridge, bridge: br0}}
defaults: {image: base, network: lan}
machines:
  a: {count: 3, spread: host, host: one}
  b: {count: 3, spread: site, site: attic}
  c: {count: 3, spread: host, extra_nics: {back: nat}}
  d: {count: 3, spread: host, each: {d-1: {spread: site}}}
  e: {count: 3, spread: hosts}
  fine: {count: 3, spread: host, site: attic}
  alone: {spread: site, network: nat, extra_nics: {again: nat}}"
    ));
}

#[test]
fn the_implicit_network_may_span_hosts_until_a_plan_and_so_may_those_advised_in_its_place() {
    let advised: Vec<_> = SPANNING_NETWORKS.split('`').filter(|quoted| quoted.starts_with("networks: ")).collect();
    assert_eq!(advised.len(), 2);
    for machines in ["{web: {count: 2, spread: host}}", "{a: {host: one}, b: {host: two}}"] {
        let with = |networks| format!("{networks}\ndefaults: {{image: base}}\nmachines: {machines}");
        for networks in advised.iter().copied().chain([""]) {
            Folder::new().load(&with(networks));
        }
        assert!(errors(&with("networks: {default: }")).contains("lives on one host"));
    }
}

#[test]
fn content_is_checked_without_being_shown() {
    let folder = Folder::new()
        .with("private", "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2\n")
        .with("cut.pub", format!("# hunter2\n{}\n", &KEY[..64]))
        .with("twice.yaml", "hunter2: 1\nhunter2: 2\n")
        .with("broken.yaml", "a: 1\nb: [hunter2\n")
        .with("broken.j2", "a\n{% hunter2 %}\n")
        .with("latin1", b"hunter2\ncaf\xe9");
    let errors = folder.errors(
        "defaults: {image: base}
machines:
  a: {ssh_keys: [{file: private}, {file: cut.pub}, ~/.ssh/id.pub, {flie: x}]}
  b: {cloud_init: {file: twice.yaml}}
  c: {cloud_init: {file: broken.yaml}}
  d: {cloud_init: {template: broken.j2}}
  e: {cloud_init: {write_files: [{content: {file: latin1}}, {content: {file: gone}}]}}
  f: {cloud_init: user-data.yaml}
  g: {count: 2, cloud_init: {user: {name: other}}}
  h: {user: root, cloud_init: {disable_root: true}}
  i: {cloud_init: {cloud_init_modules: [bootcmd]}}",
    );
    assert!(!errors.contains("hunter2"));
    assert_snapshot!(errors);
}

#[test]
fn no_excerpt_shows_a_private_key_or_a_password() {
    let text = "version: 1
name: lab
images: {base: 'https://ann:hunter2@example.net/x'}
defaults:
  ssh_keys: |
    -----BEGIN OPENSSH PRIVATE KEY----- hunter2
    hunter2
    -----END OPENSSH PRIVATE KEY-----
  cpus: many
  ssh_kyes: -----BEGIN RSA PRIVATE KEY----- hunter2 -----END RSA PRIVATE KEY-----";
    let mut shown = String::new();
    let diagnostics = Folder::new().load_whole(text, &[]).unwrap_err();
    NarratableReportHandler::new().render_report(&mut shown, &diagnostics).unwrap();
    assert!(shown.contains("cpus: many") && !shown.contains("hunter2"), "{shown}");
    assert_eq!(diagnostics.related().unwrap().count(), 4);
}

#[test]
fn a_file_that_is_not_a_spec_is_told_why() {
    let texts: [&[u8]; 10] = [
        b"# nothing\n",
        b"- a\n",
        b"\xff\xfev\0",
        b"version: 1\nname: caf\xe9\n",
        b"machines:\n\tweb: {}\n",
        b"machines: {web: {count: ${n}}}\n",
        b"version: 1\n---\nname: b\n",
        b"version: 1\nname: !env NAME\n",
        b"a: &a [*a]\n",
        b"version:\xc2\xa01\nname: lab\n",
    ];
    assert_snapshot!(texts.map(|text| Folder::new().errors_of_whole(text)).join("\n"));
}

#[test]
fn a_misspelt_section_does_not_make_every_use_of_it_wrong() {
    let errors = errors("var: {n: 2}\nnetwork: {lan: }\nmachines: {web: {image: base, network: lan, count: '${n}'}}");
    assert_eq!(errors.lines().count(), 2, "{errors}");
}

#[test]
fn vars_must_be_declared_and_have_values() {
    let folder = Folder::new();
    let text = format!("{HEAD}vars: {{size: , list: [1], a: '${{b'}}\nmachines: {{web: {{disk: '${{size}}'}}}}");
    assert_snapshot!(folder.show(&folder.load_whole(text, &[("sise", "1G")]).unwrap_err()));
}

#[test]
fn the_planners_problems_land_where_the_key_was_written() {
    let folder = Folder::new();
    let loaded = folder.load(
        "networks: {lab: {ipv4: 10.0.0.0/24}}
sites: {attic: {defaults: {storage: slow}}}
defaults: {image: base, memory: 64G, disk: {size: 1G}}
machines:
  web:
    count: 3
    site: attic
    extra_disks: {data: 1G}
    each: {web-2: {memory: 99G, disk: 2T}}",
    );
    let about = |name: &str, key: &str| Problem::new("machines", name, key, format!("{key} of {name}"));
    let problems = [
        about("web-0", "memory"),
        about("web-1", "memory"),
        about("web-2", "memory"),
        about("web-0", "disk").help("free some space"),
        about("web-1", "disk").help("free some space"),
        about("web-2", "disk"),
        about("web-0", "extra_disks.data.size"),
        about("web-0", "extra_disks.data.storage"),
        about("web-0", "host"),
        about("web-2", "host"),
        Problem::new("networks", "lab", "ipv4", "the subnet"),
        Problem::new("images", "base", "checksum", "the image"),
        Problem::new("", "", "", "the stack as a whole"),
        Problem::new("pools", "gone", "", "a pool that was taken out"),
    ];
    assert_snapshot!(folder.show(&loaded.explain(&problems)));
}
