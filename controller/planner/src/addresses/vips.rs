//! Keeps clusters' virtual IPs from being given to machines.

use super::ledger::Ledger;
use crate::draft::Draft;
use crate::kubernetes::vip;
use crate::networks::Segments;
use crate::placement::Hosts;
use steading_model::spec::Problem;

pub(super) fn reserve(draft: &mut Draft<'_>, ledger: &mut Ledger, hosts: &Hosts, segments: &Segments) {
    let (spec, world) = (draft.spec, draft.world);
    for (stack, stored) in &world.state.stacks {
        // A cluster that this plan takes out holds its VIP until its members are gone, but may hand it to another.
        for object in stored.target().objects.values() {
            let Some((host, wire, address)) = vip::held(object, stored.target()) else { continue };
            if *stack == spec.name {
                ledger.avoid(world, host, &wire, address);
            } else {
                ledger.reserve(world, host, &wire, address, format!("the VIP of cluster {stack}/{}", object.name));
            }
        }
    }
    for (name, cluster) in &spec.clusters {
        let Some(address) = vip::of_spec(cluster) else { continue };
        let berths = vip::berths(spec, cluster, hosts, segments);
        let Some(berth) = berths.first() else { continue };
        let holder =
            ledger.reserve(world, berth.host, &berth.segment.wire(), address, format!("the VIP of cluster {name}"));
        // A cluster that has its VIP keeps it, whatever has turned up beside it since.
        let has_it = draft.prior("cluster", name, "").and_then(vip::of_object) == Some(address);
        if let Some(holder) = holder.filter(|_| !has_it) {
            let message = format!("{address} is taken by {holder}");
            draft.refuse(Problem::new("clusters", name, vip::KEY, message).help("choose another address"));
        }
    }
}
