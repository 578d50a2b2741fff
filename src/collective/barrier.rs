use crate::error::Result;
use crate::group::{Collective, Group};
use crate::wire::{Call, Operation, TypeCode};

impl Group {
    /// Waits until every rank has called this.
    pub fn barrier(&self) -> Result<()> {
        self.collective(Call::new(Operation::Barrier, TypeCode::default()), |call| call.barrier())
    }
}

impl Collective<'_> {
    pub(crate) fn barrier(&self) -> Result<()> {
        self.merge_everywhere(&mut [0_u8; 0], |_, _, _| Ok(()))
    }
}
