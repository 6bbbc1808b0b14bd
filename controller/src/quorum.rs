//! Which losses the controllers survive.

use std::collections::BTreeSet;
use steading_proto::rpc::overview::Controller;

/// Whether the voters that are online and not `lost` can elect a leader. Those that only dial out cannot reach each
/// other, but all of them reach one that listens.
pub fn holds(controllers: &[Controller], lost: impl Fn(&Controller) -> bool) -> bool {
    let voters = || controllers.iter().filter(|controller| controller.voter);
    let left: Vec<_> = voters().filter(|voter| voter.online && !lost(voter)).collect();
    let listens = |voter: &&Controller| !voter.address.is_empty();
    let (all, listening) = (voters().count(), left.iter().copied().filter(listens).count());
    // A lost leader may leave the longest log with one that only dials out, which then needs the listeners' votes.
    let longest_log_can_win = listening == voters().filter(listens).count() || 2 * (listening + 1) > all;
    2 * left.len() > all && listening > 0 && longest_log_can_win
}

pub fn in_words(controllers: &[Controller]) -> Vec<String> {
    let voters: Vec<_> = controllers.iter().filter(|controller| controller.voter).collect();
    if voters.len() < 2 {
        return vec!["There is one controller. Losing it loses quorum, and machines keep running.".into()];
    }
    let mut sentences: Vec<_> = voters
        .iter()
        .filter(|voter| !voter.online)
        .map(|voter| format!("Controller {} is offline.", voter.name))
        .collect();
    if !holds(controllers, |_| false) && !voters.iter().any(|voter| voter.leader) {
        sentences.push("There is no quorum.".into());
        return sentences;
    }
    let reason = |lost: &dyn Fn(&Controller) -> bool| {
        let enough = 2 * voters.iter().filter(|voter| voter.online && !lost(voter)).count() > voters.len();
        if enough { ": too few of the others listen, and those that do not cannot reach each other" } else { "" }
    };
    let sites: BTreeSet<_> = voters.iter().map(|voter| &voter.site).collect();
    let fatal_sites: Vec<_> =
        sites.into_iter().filter(|site| !holds(controllers, |voter| voter.site == **site)).collect();
    sentences.extend(
        fatal_sites
            .iter()
            .map(|site| format!("Losing site {site} loses quorum{}.", reason(&|voter| voter.site == **site))),
    );
    let fatal = |one: &&&Controller| !holds(controllers, |voter| voter.name == one.name);
    let shares_site = |one: &&&Controller| voters.iter().any(|other| other.site == one.site && other.name != one.name);
    sentences.extend(
        voters
            .iter()
            .filter(fatal)
            .filter(shares_site)
            .map(|one| format!("Losing controller {} loses quorum.", one.name)),
    );
    if fatal_sites.is_empty() {
        sentences.push("Quorum survives losing any one site.".into());
    } else if !voters.iter().any(|one| fatal(&one)) {
        sentences.push("Quorum survives losing any one controller.".into());
    }
    sentences
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is `NAME@SITE`. A name with `h` is hidden, and one with `x` is offline.
    fn words(controllers: &str) -> String {
        let controller = |text: &str| {
            let (name, site) = text.split_once('@').unwrap();
            let address = if name.contains('h') { "" } else { "somewhere" }.into();
            Controller {
                name: name.into(),
                site: site.into(),
                address,
                voter: true,
                online: !name.contains('x'),
                leader: false,
            }
        };
        in_words(&controllers.split(' ').map(controller).collect::<Vec<_>>()).join(" ")
    }

    #[test]
    fn losses_are_counted_by_site_and_by_who_can_reach_whom() {
        assert_eq!(words("a@home b@attic h@barn"), "Quorum survives losing any one site.");
        assert_eq!(
            words("a@home b@home c@barn"),
            "Losing site home loses quorum. Quorum survives losing any one controller."
        );
        assert_eq!(
            words("a@home h1@attic h2@barn"),
            "Losing site home loses quorum: too few of the others listen, and those that do not cannot reach each other."
        );
        assert_eq!(
            words("a@home b@attic x@barn"),
            "Controller x is offline. Losing site attic loses quorum. Losing site home loses quorum."
        );
        assert_eq!(words("a@a b@b h1@c h2@d h3@e").matches("too few of the others listen").count(), 2);
        assert_eq!(words("a@home x@attic"), "Controller x is offline. There is no quorum.");
    }
}
