//! Holds every collective against a serial model. Each rank can work out every rank's input from
//! the seed, and so what it must get.

use std::fmt::Debug;

use ragtag::{Element, Group, Max, Min, Product, Result, Sum};

ragtag::element! {
    /// Has padding, and fields whose size or byte order differs between architectures.
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub struct Mixed {
        flag: bool,
        index: usize,
        pair: (u8, i32),
        position: [f64; 2],
    }
}

/// A map `x -> a * x + b`. Composing them is associative and not commutative.
type Affine = [u64; 2];

fn compose([a, b]: Affine, [c, d]: Affine) -> Affine {
    [a.wrapping_mul(c), b.wrapping_mul(c).wrapping_add(d)]
}

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub seed: u64,
    /// The longest input, in elements.
    pub len: usize,
}

impl Case {
    fn number(self, from: usize, to: usize, at: usize) -> u64 {
        let place = (from as u64) << 48 | (to as u64) << 32 | at as u64;
        let mixed = (self.seed ^ place).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed ^ (mixed >> 31)).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 8
    }

    /// Empty, short or long.
    fn uneven_len(self, from: usize, to: usize) -> usize {
        let number = self.number(from, to, 1 << 30);
        [0, self.len.min(3), (number % (self.len as u64 + 1)) as usize, self.len]
            [(number >> 40) as usize % 4]
    }

    fn root(self, group: &Group) -> usize {
        (self.number(0, 0, 1 << 29) % group.size() as u64) as usize
    }

    pub fn check(self, group: &Group) -> Result<()> {
        group.barrier()?;
        self.check_movement(group, |number| number as f64)?;
        self.check_movement(group, |number| Mixed {
            flag: number % 2 == 0,
            index: (number % 4_000_000_000) as usize,
            pair: (number as u8, (number >> 8) as i32),
            position: [number as f64, -0.5],
        })?;
        self.check_values(group)?;
        self.check_operators(group)?;
        self.check_closures(group)
    }

    fn check_movement<T: Element + Debug + PartialEq>(
        self,
        group: &Group,
        make: impl Fn(u64) -> T,
    ) -> Result<()> {
        let (rank, ranks, root) = (group.rank(), 0..group.size(), self.root(group));
        let one = |from, to| make(self.number(from, to, 0));
        let part = |from, to| -> Vec<T> {
            (0..self.uneven_len(from, to)).map(|at| make(self.number(from, to, at))).collect()
        };
        let ones_to = |to| ranks.clone().map(|from| one(from, to)).collect::<Vec<_>>();
        let parts_to = |to| ranks.clone().map(|from| part(from, to)).collect::<Vec<_>>();
        let my_ones: Vec<_> = ranks.clone().map(|to| one(rank, to)).collect();
        let my_parts: Vec<_> = ranks.clone().map(|to| part(rank, to)).collect();
        let is_root = rank == root;

        assert_eq!(group.broadcast(root, one(rank, 0))?, one(root, 0));
        let mut data = part(rank, 0);
        group.broadcast_in_place(root, &mut data)?;
        assert!(data == part(root, 0));

        assert_eq!(group.gather(root, one(rank, 0))?, is_root.then(|| ones_to(0)));
        assert!(group.gather_slices(root, &my_parts[0])? == is_root.then(|| parts_to(0)));
        assert_eq!(group.all_gather(one(rank, 0))?, ones_to(0));
        assert!(group.all_gather_slices(&my_parts[0])? == parts_to(0));
        assert_eq!(group.scatter(root, &my_ones)?, one(root, rank));
        assert!(group.scatter_slices(root, &my_parts)? == part(root, rank));
        assert_eq!(group.all_to_all(&my_ones)?, ones_to(rank));
        assert!(group.all_to_all_slices(&my_parts)? == parts_to(rank));

        let counts: Vec<_> = ranks.clone().map(|from| self.uneven_len(from, 0)).collect();
        let (partition, whole) = (group.partition_by_counts(&counts)?, parts_to(0).concat());
        assert!(group.scatter_partitioned(root, &whole, &partition)? == my_parts[0]);
        let mut gathered = vec![make(0); whole.len()];
        group.gather_partitioned(root, &my_parts[0], &mut gathered, &partition)?;
        assert!(!is_root || gathered == whole);
        gathered[partition.local()].copy_from_slice(&my_parts[0]);
        group.all_gather_partitioned(&mut gathered, &partition)?;
        assert!(gathered == whole);
        Ok(())
    }

    fn check_values(self, group: &Group) -> Result<()> {
        let (rank, ranks, root) = (group.rank(), 0..group.size(), self.root(group));
        let text = |from, to| format!("{from}→{to};").repeat(self.uneven_len(from, to).min(2000));
        let texts_to = |to| ranks.clone().map(|from| text(from, to)).collect::<Vec<_>>();
        let mine: Vec<_> = ranks.clone().map(|to| text(rank, to)).collect();
        let (is_root, join) = (rank == root, |left: String, right: String| left + &right);

        assert_eq!(group.broadcast_value(root, is_root.then(|| text(rank, 0)))?, text(root, 0));
        assert_eq!(group.gather_values(root, &mine[0])?, is_root.then(|| texts_to(0)));
        assert_eq!(group.all_gather_values(&mine[0])?, texts_to(0));
        assert_eq!(group.scatter_values(root, &mine)?, text(root, rank));
        assert_eq!(group.all_to_all_values(&mine)?, texts_to(rank));
        assert_eq!(
            group.reduce_value(root, text(rank, 0), join)?,
            is_root.then(|| texts_to(0).concat())
        );
        assert_eq!(group.all_reduce_value(text(rank, 0), join)?, texts_to(0).concat());
        Ok(())
    }

    fn check_operators(self, group: &Group) -> Result<()> {
        let (rank, size, root) = (group.rank(), group.size(), self.root(group));
        let small = |from, at| (self.number(from, 0, at) % 1000) as i64 - 500;
        let firsts = |ranks: usize| (0..ranks).map(|from| small(from, 0));
        let sums = |ranks: usize| -> Vec<f64> {
            (0..self.len)
                .map(|at| (0..ranks).map(|from| small(from, at)).sum::<i64>() as f64)
                .collect()
        };
        let mine: Vec<f64> = (0..self.len).map(|at| small(rank, at) as f64).collect();
        let after = |call: &dyn Fn(&mut [f64]) -> Result<()>| {
            let mut data = mine.clone();
            call(&mut data).map(|()| data)
        };

        assert_eq!(group.all_reduce(small(rank, 0), Sum)?, firsts(size).sum::<i64>());
        assert_eq!(
            group.all_reduce(small(rank, 0) % 3, Product)?,
            firsts(size).map(|it| it % 3).product::<i64>()
        );
        assert_eq!(Some(group.all_reduce(small(rank, 0), Max)?), firsts(size).max());
        assert_eq!(
            Some(group.all_reduce((small(rank, 0), rank), Min)?),
            firsts(size).zip(0..).min()
        );
        assert_eq!(
            group.reduce(root, small(rank, 0), Sum)?,
            (rank == root).then(|| firsts(size).sum::<i64>())
        );
        assert_eq!(group.scan(small(rank, 0), Sum)?, firsts(rank + 1).sum::<i64>());
        assert_eq!(group.exclusive_scan(small(rank, 0), Sum)?, firsts(rank).sum::<i64>());
        assert!(after(&|data| group.all_reduce_in_place(data, Sum))? == sums(size));
        assert!(
            after(&|data| group.reduce_in_place(root, data, Sum))? == sums(size) || rank != root
        );
        assert!(after(&|data| group.scan_in_place(data, Sum))? == sums(rank + 1));
        assert!(after(&|data| group.exclusive_scan_in_place(data, Sum))? == sums(rank));

        // These sums round, so only their agreement can be checked.
        let mut rounded: Vec<f64> =
            (0..self.len).map(|at| 1.0 / self.number(rank, 0, at) as f64).collect();
        group.all_reduce_in_place(&mut rounded, Sum)?;
        let digest = rounded.iter().fold(0_u64, |digest, it| digest.rotate_left(5) ^ it.to_bits());
        assert_eq!(group.all_gather(digest)?, vec![digest; size]);
        Ok(())
    }

    fn check_closures(self, group: &Group) -> Result<()> {
        const IDENTITY: Affine = [1, 0];
        let (rank, size, root) = (group.rank(), group.size(), self.root(group));
        let map = |from, at| [self.number(from, 1, at) | 1, self.number(from, 2, at)];
        let composed =
            |ranks: usize, at| (0..ranks).map(|from| map(from, at)).fold(IDENTITY, compose);
        let all_composed = |ranks| (0..self.len).map(|at| composed(ranks, at)).collect::<Vec<_>>();
        let after = |call: &dyn Fn(&mut [Affine]) -> Result<()>| {
            let mut data: Vec<_> = (0..self.len).map(|at| map(rank, at)).collect();
            call(&mut data).map(|()| data)
        };

        assert_eq!(group.all_reduce_with(map(rank, 0), compose)?, composed(size, 0));
        assert_eq!(
            group.reduce_with(root, map(rank, 0), compose)?,
            (rank == root).then(|| composed(size, 0))
        );
        assert_eq!(group.scan_with(map(rank, 0), compose)?, composed(rank + 1, 0));
        assert_eq!(group.exclusive_scan_with(map(rank, 0), IDENTITY, compose)?, composed(rank, 0));
        assert!(
            after(&|data| group.all_reduce_in_place_with(data, compose))? == all_composed(size)
        );
        let reduced = after(&|data| group.reduce_in_place_with(root, data, compose))?;
        assert!(rank != root || reduced == all_composed(size));
        assert!(after(&|data| group.scan_in_place_with(data, compose))? == all_composed(rank + 1));
        assert!(
            after(&|data| group.exclusive_scan_in_place_with(data, IDENTITY, compose))?
                == all_composed(rank)
        );
        Ok(())
    }
}
