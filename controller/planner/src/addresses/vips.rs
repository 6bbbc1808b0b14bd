//! Keeps the virtual IPs of clusters and load balancers from being given to machines.

use super::ledger::Ledger;
use crate::balancers;
use crate::draft::Draft;
use crate::kubernetes::vip;
use crate::networks::Segments;
use crate::placement::Hosts;
use steading_model::spec::Problem;

pub(super) fn reserve<'a>(draft: &mut Draft<'a>, ledger: &mut Ledger<'_, 'a>, hosts: &Hosts, segments: &Segments) {
    let (spec, world) = (draft.spec, draft.world);
    // A cluster that this plan takes out holds its VIP until its members are gone, but may hand it to another.
    for (stored, object) in world.state.hostless() {
        let of_cluster = vip::held(object, stored.target(), world.state).into_iter();
        let held = of_cluster.map(|(host, wire, vip)| (host, wire, vip.address));
        for (host, wire, address) in held.chain(balancers::held(object, stored.target())) {
            if object.stack == spec.name {
                ledger.avoid(world, host, &wire, address);
            } else {
                let holder = format!("the VIP of {} {}/{}", object.noun(), object.stack, object.name);
                ledger.set_aside(host, &wire, address, holder);
            }
        }
    }
    for name in spec.load_balancers.keys() {
        let place = balancers::own_address(spec, name).zip(balancers::wanted_place(spec, name, hosts, segments));
        let Some((address, (host, wire))) = place else { continue };
        let holder = ledger.reserve(draft, host, &wire, address, format!("the VIP of load balancer {name}"));
        let prior = draft.prior(balancers::KIND, name, "").and_then(|prior| prior.load_balancer());
        if let Some(holder) = holder.filter(|_| prior.is_none_or(|prior| prior.address != address.to_string())) {
            let message = format!("{address} is taken by {holder}");
            draft.refuse(balancers::problem(name, "vip", message).help("choose another address"));
        }
    }
    for (name, cluster, vip) in spec.clusters.iter().flat_map(|(name, it)| vip::all(it).map(move |vip| (name, it, vip)))
    {
        let (address, berths) = (vip.address, vip::berths(draft, cluster, vip, hosts, segments));
        let Some(berth) = berths.first() else { continue };
        let holder =
            ledger.reserve(draft, berth.host, &berth.segment.wire(), address, format!("the VIP of cluster {name}"));
        // A cluster that has its VIP keeps it, whatever has turned up beside it since.
        let has_it =
            draft.prior("cluster", name, "").into_iter().flat_map(vip::of_object).any(|had| had.address == address);
        if let Some(holder) = holder.filter(|_| !has_it) {
            let message = format!("{address} is taken by {holder}");
            draft.refuse(Problem::new("clusters", name, &vip.key(), message).help("choose another address"));
        }
    }
}
