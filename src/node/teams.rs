//! Gives each core of a node to one team of its ranks, which then splits the team's cores.
//!
//! A launcher knows which ranks share a node, but a binding or a wrapper such as `taskset` may give
//! each its own cores, and `HWLOC_XMLFILE` another machine altogether. So the ranks compare.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::{Machine, Placement};
use crate::settings::Settings;

/// Where a rank could run.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Reach {
    /// Tells one modelled machine from another, and from the real one.
    model: Option<[u8; 32]>,
    /// The ids of its cores.
    cores: Vec<usize>,
}

impl Machine {
    pub(crate) fn reach(&self) -> Reach {
        let model = self.modelled.then(|| blake3::hash(format!("{self:?}").as_bytes()).into());
        Reach { model, cores: self.cores.iter().map(|core| core.id).collect() }
    }

    /// Narrows the machine and the placement to this rank's team. `ranks` has the reach of each of
    /// the placement's sharers.
    pub(crate) fn narrow_to_team(
        &mut self,
        placement: &mut Placement,
        settings: &Settings,
        ranks: &[&Reach],
    ) {
        let Some(mine) = ranks.get(placement.index) else { return };
        let alike = ranks.iter().enumerate().filter(|(_, other)| other.model == mine.model);
        let (teams, owners) = form_teams(alike.map(|(index, other)| (index, &other.cores[..])));
        let place = teams.iter().enumerate().find_map(|(team, members)| {
            Some((team, members.iter().position(|&member| member == placement.index)?))
        });
        let Some((team, index)) = place else { return };
        (placement.index, placement.sharers) = (index, teams[team].len());
        self.cores.retain(|core| owners.get(&core.id) == Some(&team));

        // What was given to the node is for all of its teams.
        let (owned, all) = (owners.values().filter(|&&it| it == team).count(), owners.len());
        let part = |whole: usize| whole.saturating_mul(owned) / all;
        placement.grant.slots = placement.grant.slots.map(|slots| slots.map(part));
        placement.core_cap = placement.core_cap.into_iter().chain(settings.cores).min().map(part);
        self.memory = self.memory.map(|bytes| (bytes as u128 * owned as u128 / all as u128) as u64);
    }
}

/// Each team's members, and each core's team. Ranks that reach the same cores form a team. Where
/// teams overlap, the one with less choice goes first, and one that is left with nothing joins the
/// team that has its first core.
fn form_teams<'a>(
    ranks: impl Iterator<Item = (usize, &'a [usize])>,
) -> (Vec<Vec<usize>>, HashMap<usize, usize>) {
    let mut by_reach = BTreeMap::<_, Vec<usize>>::new();
    for (rank, cores) in ranks {
        by_reach.entry((cores.len(), cores)).or_default().push(rank);
    }
    let (mut teams, mut owners) = (Vec::<Vec<usize>>::new(), HashMap::new());
    for ((_, cores), members) in by_reach {
        let is_covered = cores.iter().all(|core| owners.contains_key(core));
        let team = cores.first().filter(|_| is_covered).map_or(teams.len(), |core| owners[core]);
        teams.resize(teams.len().max(team + 1), Vec::new());
        cores.iter().for_each(|&core| _ = owners.entry(core).or_insert(team));
        teams[team].extend(members);
    }
    (teams, owners)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each rank's index in its team, the team's size, and the cores that the rank keeps.
    fn split(masks: &[&[usize]]) -> Vec<(usize, usize, Vec<usize>)> {
        let machine = |mask: &[usize]| {
            let mut machine = Machine { modelled: false, ..Machine::simulated(4) };
            machine.cores.retain(|core| mask.contains(&core.id));
            machine
        };
        let reaches: Vec<_> = masks.iter().map(|mask| machine(mask).reach()).collect();
        let place = |index| {
            let mut placement = Placement { index, sharers: masks.len(), ..Placement::alone() };
            let mut machine = machine(masks[index]);
            machine.narrow_to_team(&mut placement, &Settings::default(), &Vec::from_iter(&reaches));
            (placement.index, placement.sharers, machine.reach().cores)
        };
        (0..masks.len()).map(place).collect()
    }

    #[test]
    fn no_core_goes_to_two_teams() {
        let two_sockets = split(&[&[0, 1], &[2, 3], &[0, 1]]);
        assert_eq!(two_sockets, [(0, 2, vec![0, 1]), (0, 1, vec![2, 3]), (1, 2, vec![0, 1])]);
        assert_eq!(split(&[&[0, 1, 2], &[1]]), [(0, 1, vec![0, 2]), (0, 1, vec![1])]);
        let covered = split(&[&[0], &[1], &[0, 1]]);
        assert_eq!(covered, [(0, 2, vec![0]), (0, 1, vec![1]), (1, 2, vec![0])]);
    }
}
