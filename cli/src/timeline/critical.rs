//! The chain of work that a run's length comes from, found by walking back from its end.
//!
//! The record says which step a plan made another wait for. On one host the waits are not recorded: machines share a
//! download and a few slots, and none starts until all are prepared. There, what a bar waited for is what ended last
//! before it began.

use super::{Place, Row};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// In milliseconds: two reports may have been put on the leader's clock with slightly different delays.
const SLACK: i64 = 10;

pub fn path(rows: &[Row]) -> Vec<Place> {
    let bar = |(row, bar): Place| &rows[row].bars[bar];
    let by_id: BTreeMap<_, _> = rows.iter().enumerate().map(|(index, row)| (&row.change.id, index)).collect();
    let mut by_host = BTreeMap::<_, Vec<Place>>::new();
    for (index, row) in rows.iter().enumerate() {
        by_host.entry(&row.change.host).or_default().extend((0..row.bars.len()).map(|bar| (index, bar)));
    }
    // Of those that end together, the longest counts.
    let lateness = |place: &Place| (bar(*place).ended, Reverse(bar(*place).began));
    by_host.values_mut().for_each(|places| places.sort_by_key(lateness));

    let before = |place @ (index, position): Place| {
        let (row, began) = (&rows[index], bar(place).began);
        let own = position.checked_sub(1).map(|position| (index, position));
        if own.is_some_and(|own| bar(own).ended + SLACK >= began) {
            return own;
        }
        if let Some(&awaited) = by_id.get(&row.waited_for).filter(|_| own.is_none()) {
            return Some((awaited, rows[awaited].bars.len().checked_sub(1)?));
        }
        let neighbours = &by_host[&row.change.host];
        let ended = &neighbours[..neighbours.partition_point(|other| bar(*other).ended <= began + SLACK)];
        ended.iter().rev().find(|other| bar(**other).began < began).copied().or(own)
    };
    let last = by_host.values().filter_map(|places| places.last().copied()).max_by_key(lateness);
    let mut seen = BTreeSet::new();
    let mut path: Vec<_> =
        std::iter::successors(last, |place| before(*place)).take_while(|it| seen.insert(*it)).collect();
    path.reverse();
    path
}
