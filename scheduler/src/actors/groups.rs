//! Places the members of a group all at once, or not at all.
//!
//! They are plain actors. Whoever has spawned them ends them all when one dies, and spawns others.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use callsheet_protocol::ids::{ActorId, PeerId};
use callsheet_protocol::messages::{Membership, Placement};

use super::Actors;
use crate::core::{Core, Worker};
use crate::journal::record::ActorState;

/// A worker, and how many members it has room for.
type Offer = (IpAddr, PeerId, u32);

impl Actors {
    pub(super) fn membership(&self, core: &Core, id: ActorId) -> Option<Membership> {
        core.kinds()[self.records.get(&id)?.kind].spec.options.group
    }

    /// The groups whose members are all among these, by their first.
    pub(super) fn waiting_groups(&self, core: &Core, waiting: &[ActorId]) -> BTreeMap<ActorId, Vec<ActorId>> {
        let mut groups: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
        for &id in waiting {
            if let Some(Membership { coordinator, attempt, rank, size, .. }) = self.membership(core, id)
                && matches!(self.records[&id].state, ActorState::Waiting)
            {
                groups.entry((coordinator, attempt, size)).or_default().insert(rank, id);
            }
        }
        let whole = groups.into_iter().filter(|((.., size), members)| members.len() == *size as usize);
        whole.map(|(_, members)| Vec::from_iter(members.into_values())).map(|members| (members[0], members)).collect()
    }

    /// Says whether they have started. If they only wait for tasks, what those give back is kept for them.
    pub(super) fn place_group(&mut self, core: &mut Core, members: &[ActorId]) -> bool {
        let first = self.records[&members[0]].kind;
        let (kind, size) = (&core.kinds()[first].spec, members.len());
        let placement = kind.options.group.map(|member| member.placement).unwrap_or_default();
        let offers = |room: &dyn Fn(&Worker) -> u32| {
            core.workers().values().map(|worker| (worker.spec.address.ip(), worker.id, room(worker))).collect()
        };
        let now = |worker: &Worker| if worker.can_ever_run(kind) { worker.room_for(&kind.options) } else { 0 };
        if let Some(hosts) = choose_hosts(offers(&now), size, placement) {
            members.iter().zip(hosts).for_each(|(&id, host)| self.start_on(core, id, host));
            return true;
        }
        let later = |worker: &Worker| if worker.has_claim() { 0 } else { core.eventual_room(worker, kind) };
        for share in choose_hosts(offers(&later), size, placement).unwrap_or_default().chunk_by(PeerId::eq) {
            core.claim(share[0], first, share.len() as u32);
            self.claimed.push(share[0]);
        }
        false
    }
}

/// A worker for each rank, with the ranks of a machine and of a worker next to each other.
fn choose_hosts(offers: Vec<Offer>, size: usize, placement: Placement) -> Option<Vec<PeerId>> {
    let mut machines: BTreeMap<IpAddr, Vec<(u32, PeerId)>> = BTreeMap::new();
    for (machine, worker, room) in offers {
        machines.entry(machine).or_default().extend((0..room.min(size as u32)).map(|place| (place, worker)));
    }
    let mut places = Vec::new();
    for (machine, mut own) in machines {
        if placement == Placement::Spread {
            own.sort_unstable();
        }
        let room = Reverse(own.len());
        for (turn, (_, worker)) in own.into_iter().enumerate() {
            let round = if placement == Placement::Spread { turn } else { 0 };
            places.push((round, room, machine, turn, worker));
        }
    }
    places.sort_unstable();
    let mut chosen: Vec<_> = places.get(..size)?.iter().map(|&(_, _, machine, _, worker)| (machine, worker)).collect();
    chosen.sort_unstable();
    Some(chosen.into_iter().map(|(_, worker)| worker).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_fill_the_largest_machine_or_go_round_all() {
        let offers = [(1, 1, 1), (2, 2, 2), (2, 3, 2), (3, 4, 0)]
            .map(|(machine, worker, room)| (IpAddr::from([10, 0, 0, machine]), PeerId(worker), room));
        for (placement, size, expected) in [
            (Placement::Packed, 3, Some(&[2, 2, 3][..])),
            (Placement::Packed, 5, Some(&[1, 2, 2, 3, 3])),
            (Placement::Spread, 2, Some(&[1, 2])),
            (Placement::Spread, 3, Some(&[1, 2, 3])),
            (Placement::Spread, 6, None),
        ] {
            let expected = expected.map(|workers| workers.iter().copied().map(PeerId).collect());
            assert_eq!(choose_hosts(offers.to_vec(), size, placement), expected, "{size} {placement:?}");
        }
    }
}
