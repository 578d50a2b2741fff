use crate::cluster::Cluster;
use crate::error::Result;
use crate::group::Group;
use crate::wire::{Call, Operation, TypeCode};

impl Group {
    /// Divides the ranks into groups by `color`, and returns this rank's. Ranks keep their order,
    /// and are numbered from 0 again. The group has its own table of cores, and all of a job's
    /// calls; it shares the rank's pool.
    pub fn split(&self, color: usize) -> Result<Group> {
        self.collective(Call::new(Operation::Split, TypeCode::default()), |call| {
            // All members derive the same context, and no other call anywhere does.
            let origin =
                [self.shared.context, call.route.key.tag, color as u64].map(u64::to_le_bytes);
            let mut context = [0; 8];
            blake3::Hasher::new().update(origin.as_flattened()).finalize_xof().fill(&mut context);
            let context = u64::from_le_bytes(context);
            // A peer may send on the new group as soon as it has this rank's color.
            call.endpoint().open_context(context);
            let colors = call.all_gather_one(color as u64)?;
            let ranks = || (0..self.size()).filter(|&rank| colors[rank] == color as u64);
            let members = ranks().map(|rank| self.shared.members[rank]).collect();
            let nodes = ranks().map(|rank| self.cluster().nodes()[rank].clone()).collect();
            let (endpoint, pool) = (self.shared.endpoint.clone(), self.shared.pool.clone());
            Ok(Group::new(endpoint, pool, members, context, Cluster::new(nodes)))
        })
    }
}
