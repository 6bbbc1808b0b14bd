//! Keeps clusters' virtual IPs from being given to machines.

use super::ledger::Ledger;
use crate::draft::Draft;
use crate::kubernetes::vip::{self, Vip};
use crate::networks::Segments;
use crate::placement::Hosts;
use steading_model::spec::Problem;

pub(super) fn reserve(draft: &mut Draft<'_>, ledger: &mut Ledger, hosts: &Hosts, segments: &Segments) {
    let (spec, world) = (draft.spec, draft.world);
    for (stack, stored) in &world.state.stacks {
        // A cluster that this plan takes out holds its VIP until its members are gone, but may hand it to another.
        let objects = stored.target().objects.values();
        for (object, (host, wire, Vip { address, .. })) in objects.flat_map(|object| {
            vip::held(object, stored.target(), world.state).into_iter().map(move |held| (object, held))
        }) {
            if *stack == spec.name {
                ledger.avoid(world, host, &wire, address);
            } else {
                ledger.reserve(world, host, &wire, address, format!("the VIP of cluster {stack}/{}", object.name));
            }
        }
    }
    for (name, cluster, vip) in spec.clusters.iter().flat_map(|(name, it)| vip::all(it).map(move |vip| (name, it, vip)))
    {
        let (address, berths) = (vip.address, vip::berths(draft, cluster, vip, hosts, segments));
        let Some(berth) = berths.first() else { continue };
        let holder =
            ledger.reserve(world, berth.host, &berth.segment.wire(), address, format!("the VIP of cluster {name}"));
        // A cluster that has its VIP keeps it, whatever has turned up beside it since.
        let has_it =
            draft.prior("cluster", name, "").into_iter().flat_map(vip::of_object).any(|had| had.address == address);
        if let Some(holder) = holder.filter(|_| !has_it) {
            let message = format!("{address} is taken by {holder}");
            draft.refuse(Problem::new("clusters", name, &vip.key(), message).help("choose another address"));
        }
    }
}
