//! The signature of a collective call, which every one of its frames carries.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::TypeCode;

/// Defines an enum whose variants have a byte on the wire and a name in errors.
macro_rules! named_codes {
    ($(#[$doc:meta])* $type:ident { $($variant:ident $name:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Serialize, Deserialize)]
        pub(crate) enum $type {
            #[default]
            $($variant,)+
        }

        impl $type {
            pub(crate) fn from_byte(byte: u8) -> Option<Self> {
                [$(Self::$variant),+].get(usize::from(byte)).copied()
            }

            pub(crate) const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }
        }
    };
}

named_codes! {
    /// Which collective was called.
    Operation {
        Finish "finish",
        Refused "a collective with invalid arguments",
        Partition "a partition method",
        Init "init",
        Barrier "barrier",
        Broadcast "broadcast",
        Reduce "reduce",
        AllReduce "all_reduce",
        Gather "gather",
        AllGather "all_gather",
        Scatter "scatter",
        AllToAll "all_to_all",
        Scan "scan",
        ExclusiveScan "exclusive_scan",
        Split "split",
        Balance "Balancer::step",
        LoopSum "sum",
        LoopReduce "reduce",
        LoopCollect "collect",
        LoopCollectOn "collect_on",
        LoopCollectLocal "collect_local",
        LoopForEach "for_each",
        ArrayReduce "a reduction",
        Halo "a halo exchange",
        FetchPlan "fetch_plan",
        Fetch "fetch",
        Migrate "migrate",
        ArrayScatter "scatter",
        ArrayGather "gather",
        ArrayAllGather "all_gather",
        Read "read",
        Write "write",
        Save "save",
        Load "load",
    }
}

impl Operation {
    /// Whether some ranks may exchange no frame in it, and so compare nothing.
    #[inline]
    pub(crate) fn is_sparse(self) -> bool {
        use Operation::{ArrayGather, ArrayScatter, Fetch, Halo, Migrate, Refused};
        matches!(self, Refused | Halo | Fetch | Migrate | ArrayScatter | ArrayGather)
    }
}

named_codes! {
    /// How a reduction combines its operands.
    OperatorCode {
        None "",
        Sum "Sum",
        Product "Product",
        Min "Min",
        Max "Max",
        Closure "a closure",
        WrappingSum "WrappingSum",
        WrappingProduct "WrappingProduct",
    }
}

/// What all ranks of a group must agree on in one collective call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Call {
    pub(crate) operation: Operation,
    pub(crate) operator: OperatorCode,
    pub(crate) element: TypeCode,
    /// How many elements each rank brings, where that must be the same.
    pub(crate) count: Option<u64>,
    /// The root, or whatever else the operation needs agreed.
    pub(crate) argument: Option<u64>,
    pub(crate) partitions: PartitionDigests,
}

/// The partitions that a rank made at one source location before a call. Zeros mean none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PartitionDigest {
    pub(crate) line: u16,
    /// A hash of the rest of the location, and of the number of partitions.
    pub(crate) origin: u16,
    /// A hash of their cuts.
    pub(crate) cuts: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PartitionDigests(pub(crate) [PartitionDigest; Self::LEN]);

impl PartitionDigests {
    pub(crate) const LEN: usize = 3;

    /// Adds the locations of `other` that are new, while there are free slots. Returns both sides'
    /// digests if they made different partitions at one location.
    fn merge(&mut self, other: &Self) -> Result<(), [PartitionDigest; 2]> {
        for &remote in other.0.iter().take_while(|digest| digest.line != 0) {
            let is_usable = |slot: &&mut PartitionDigest| {
                slot.line == 0 || (slot.line, slot.origin) == (remote.line, remote.origin)
            };
            match self.0.iter_mut().find(is_usable) {
                Some(slot) if slot.line == 0 => *slot = remote,
                Some(&mut slot) if slot != remote => return Err([slot, remote]),
                _ => {}
            }
        }
        Ok(())
    }
}

impl Call {
    pub(crate) fn new(operation: Operation, element: TypeCode) -> Self {
        Self { operation, element, ..Self::default() }
    }

    /// Compares another rank's call with this one, and adds its partitions for later comparisons.
    /// An `Err` has what this side and the other side did.
    #[inline]
    pub(crate) fn merge(&mut self, other: &Self) -> Result<(), Box<[Self; 2]>> {
        let describe = |digest: PartitionDigest| {
            let call = Self::new(Operation::Partition, TypeCode::default());
            Self { count: Some(digest.line.into()), argument: Some(digest.cuts.into()), ..call }
        };
        self.partitions
            .merge(&other.partitions)
            .map_err(|digests| Box::new(digests.map(describe)))?;
        let is_same_call = *self == Self { partitions: self.partitions, ..*other };
        if is_same_call { Ok(()) } else { Err(Box::new([*self, *other])) }
    }

    pub(crate) fn count(self, count: usize) -> Self {
        Self { count: Some(count as u64), ..self }
    }

    pub(crate) fn root(self, root: usize) -> Self {
        Self { argument: Some(root as u64), ..self }
    }

    pub(crate) fn operator(self, operator: OperatorCode) -> Self {
        Self { operator, ..self }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.operation.name())?;
        if self.operation == Operation::Partition {
            let (line, cuts) = (self.count.unwrap_or(0), self.argument.unwrap_or(0));
            return write!(f, " at line {line} and got the ranges #{cuts:08x}");
        }
        if (Operation::LoopSum..=Operation::LoopForEach).contains(&self.operation) {
            let (start, len) = (self.argument.unwrap_or(0), self.count.unwrap_or(0));
            // The code covers the result's type, and any partition, block size and root.
            let (end, variant) = (start.saturating_add(len), self.element.0 >> 8 & 0xffff);
            return write!(f, " in a loop over {start}..{end} (variant #{variant:04x})");
        }
        match self.count {
            Some(count) => write!(f, " on {count} × {}", self.element)?,
            None if self.element == TypeCode::default() => {}
            None if self.element.is_value() => write!(f, " on {}", self.element)?,
            None => write!(f, " on slices of {}", self.element)?,
        }
        if self.operator != OperatorCode::None {
            write!(f, " with {}", self.operator.name())?;
        }
        if (Operation::ArrayReduce..=Operation::Load).contains(&self.operation) {
            // The code covers the partition, and any columns, halo, root, plan, offset and names.
            return write!(f, " (layout #{:04x})", self.argument.unwrap_or(0) >> 8 & 0xffff);
        }
        self.argument.map_or(Ok(()), |root| write!(f, " (root {root})"))
    }
}
