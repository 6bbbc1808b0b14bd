//! An adopted machine's CPUs and memory. It keeps its topology, its spare CPUs and its balloon, as far as they fit.

use super::Fault;
use super::tree::Element;
use steading_model::target::Machine;
use steading_model::{MIB, Size};

const LEVELS: [&str; 5] = ["sockets", "dies", "clusters", "cores", "threads"];

fn kibibytes(domain: &Element, name: &str) -> u64 {
    domain.text_at(name).parse().unwrap_or(0)
}

/// Those that are plugged in.
pub fn cpus(domain: &Element) -> u32 {
    domain.attribute("vcpu", "current").parse().or(domain.text_at("vcpu").parse()).unwrap_or(0)
}

/// With the balloon empty. libvirt rounds it up when the machine starts.
pub fn memory(domain: &Element) -> u64 {
    (kibibytes(domain, "memory") << 10).next_multiple_of(MIB)
}

/// What the balloon leaves it at the start, if that is less.
pub fn ballooned(saved: &Element) -> Option<Size> {
    let current = kibibytes(saved, "currentMemory");
    (1..kibibytes(saved, "memory")).contains(&current).then_some(Size(current << 10))
}

pub fn set_memory(domain: &mut Element, wanted: &Element) {
    if ballooned(domain).is_none_or(|current| current.0 >= memory(wanted)) {
        domain.remove("currentMemory");
    }
    domain.set_text("memory", kibibytes(wanted, "memory"));
}

pub fn set_cpus(domain: &mut Element, count: u32) {
    domain.remove("vcpus");
    let most: u32 = domain.text_at("vcpu").parse().unwrap_or(0);
    if cpus(domain) < most && count <= most {
        return domain.set("vcpu", "current", count);
    }
    domain.set_text("vcpu", count);
    domain.set("vcpu", "current", "");
    let Some(topology) = domain.find_mut("cpu/topology") else { return };
    let at = |level: &str| topology.attribute("", level).parse::<u32>().unwrap_or(1).max(1);
    let others = |level: &str| LEVELS.into_iter().filter(|other| *other != level).map(at).product::<u32>();
    let choices = if at("cores") == 1 && at("sockets") > 1 { ["sockets", "cores"] } else { ["cores", "sockets"] };
    match choices.map(|level| (level, others(level))).into_iter().find(|(_, others)| count.is_multiple_of(*others)) {
        Some((level, others)) => topology.set("", level, count / others),
        None => {
            for level in LEVELS {
                if !topology.attribute("", level).is_empty() {
                    topology.set("", level, if level == "cores" { count } else { 1 });
                }
            }
        }
    }
}

/// libvirt takes the totals from the NUMA cells, and only their owner knows how to share out more.
pub fn check(machine: &Machine, saved: &Element) -> Result<(), Fault> {
    let changes =
        [("cpus", cpus(saved) != machine.cpus), ("memory", memory(saved) != machine.memory.next_multiple_of(MIB))];
    match changes.into_iter().find(|(key, changes)| *changes && !machine.ignores(key)) {
        Some((key, _)) if saved.find("cpu/numa/cell").is_some() => Err(Fault::failed(format!(
            "it has NUMA cells, which decide its `{key}`; change them with `virsh edit`, and apply again"
        ))),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn domain(content: &str) -> Element {
        Element::parse(&format!("<domain>{content}</domain>")).unwrap()
    }

    #[test]
    fn a_topology_keeps_its_shape_where_the_count_allows() {
        let cases = [
            ([2, 2, 2], 12, [2, 3, 2]),
            ([1, 4, 2], 2, [1, 1, 2]),
            ([4, 1, 1], 8, [8, 1, 1]),
            ([2, 3, 1], 9, [3, 3, 1]),
            ([2, 2, 2], 3, [1, 3, 1]),
        ];
        for ([sockets, cores, threads], count, expected) in cases {
            let topology = format!("<topology sockets='{sockets}' cores='{cores}' threads='{threads}'/>");
            let mut domain = domain(&format!("<vcpu>{}</vcpu><cpu>{topology}</cpu>", sockets * cores * threads));
            set_cpus(&mut domain, count);
            let levels = ["sockets", "cores", "threads"].map(|level| domain.attribute("cpu/topology", level));
            assert_eq!((cpus(&domain), levels), (count, expected.map(|it: u32| it.to_string())));
        }
    }

    #[test]
    fn spare_cpus_and_a_balloon_stay_while_there_is_room_for_them() {
        let mut roomy = domain("<vcpu current='1'>8</vcpu><memory>4096</memory><currentMemory>2048</currentMemory>");
        set_cpus(&mut roomy, 4);
        set_memory(&mut roomy, &domain("<memory>8192</memory>"));
        assert_eq!((cpus(&roomy), roomy.text_at("vcpu"), ballooned(&roomy)), (4, "8".into(), Some(Size(2 * MIB))));
        set_cpus(&mut roomy, 9);
        set_memory(&mut roomy, &domain("<memory>1024</memory>"));
        assert_eq!((cpus(&roomy), memory(&roomy), roomy.find("currentMemory")), (9, MIB, None));
    }
}
