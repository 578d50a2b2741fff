//! The octree of Barnes and Hut (1986), as one list in the order of a walk through it.

use std::array;
use std::ops::Range;

use rayon::prelude::*;

pub type Vector = [f64; 3];

/// A cell counts as one mass if its side is less than this part of its distance.
const OPENING: f64 = 0.5;
/// Keeps close encounters finite, and makes a body's pull on itself zero.
const SOFTENING: f64 = 0.005;
const LEAF_BODIES: usize = 8;
/// Three bits for each level fit in a key of 64.
const LEVELS: u32 = 21;

/// Bodies of mass 1.
pub struct Tree {
    cells: Vec<Cell>,
    /// Sorted so that each cell's bodies lie together. Each body has its index in the caller's list.
    pub positions: Vec<Vector>,
    pub indices: Vec<usize>,
}

struct Cell {
    centre_of_mass: Vector,
    mass: f64,
    /// The square of the distance beyond which it need not be opened.
    far: f64,
    bodies: Range<usize>,
    /// The first cell that is not inside this one.
    next: usize,
}

impl Tree {
    pub fn new(positions: &[Vector]) -> Self {
        let reach = positions.as_flattened().iter().fold(SOFTENING, |most, it| it.abs().max(most));
        let side = 2.001 * reach;
        let mut keys: Vec<_> =
            positions.par_iter().enumerate().map(|(index, &it)| (key(it, side), index)).collect();
        keys.par_sort_unstable();
        let (keys, indices): (Vec<_>, Vec<_>) = keys.into_iter().unzip();
        let positions = indices.iter().map(|&index| positions[index]).collect();
        let mut tree = Self { cells: Vec::new(), positions, indices };
        tree.add_cell(&keys, 0..keys.len(), LEVELS, side);
        tree
    }

    /// Adds a cell and all inside it, and returns the sum of its bodies' positions.
    fn add_cell(&mut self, keys: &[u64], bodies: Range<usize>, levels: u32, side: f64) -> Vector {
        let (at, mass, far) = (self.cells.len(), bodies.len() as f64, (side / OPENING).powi(2));
        let Range { mut start, end } = bodies;
        self.cells.push(Cell { centre_of_mass: [0.0; 3], mass, far, bodies, next: 0 });
        let mut sum = [0.0; 3];
        if end - start <= LEAF_BODIES || levels == 0 {
            sum = self.positions[start..end].iter().fold(sum, |sum, &it| add(sum, 1.0, it));
        } else {
            let octant = |key: &u64| key >> (3 * (levels - 1));
            while start < end {
                let len =
                    keys[start..end].partition_point(|key| octant(key) == octant(&keys[start]));
                sum =
                    add(sum, 1.0, self.add_cell(keys, start..start + len, levels - 1, side / 2.0));
                start += len;
            }
        }
        self.cells[at].centre_of_mass = sum.map(|it| it / mass);
        self.cells[at].next = self.cells.len();
        sum
    }

    /// The pull of all bodies at `place`. It costs most where they are densest.
    pub fn pull(&self, place: Vector) -> Vector {
        let (mut total, mut at) = ([0.0; 3], 0);
        while let Some(cell) = self.cells.get(at) {
            let offset = add(cell.centre_of_mass, -1.0, place);
            if square(offset) > cell.far {
                (total, at) = (attract(total, cell.mass, offset), cell.next);
                continue;
            }
            at += 1;
            if cell.next == at {
                total = direct_pull(total, &self.positions[cell.bodies.clone()], place);
            }
        }
        total
    }
}

/// Adds the pull of each of `bodies` to `total`.
pub fn direct_pull(total: Vector, bodies: &[Vector], place: Vector) -> Vector {
    bodies.iter().fold(total, |total, &body| attract(total, 1.0, add(body, -1.0, place)))
}

fn attract(total: Vector, mass: f64, offset: Vector) -> Vector {
    let square = square(offset) + SOFTENING * SOFTENING;
    add(total, mass / (square * square.sqrt()), offset)
}

pub fn add(one: Vector, factor: f64, other: Vector) -> Vector {
    array::from_fn(|axis| one[axis] + factor * other[axis])
}

pub fn square([x, y, z]: Vector) -> f64 {
    x * x + y * y + z * z
}

/// The octants that lead to `position` in a cube around the origin, from the largest down.
fn key(position: Vector, side: f64) -> u64 {
    let [x, y, z] = position.map(|it| ((it / side + 0.5) * f64::from(1 << LEVELS)) as u64);
    let octant = |level: u32| (x >> level & 1) << 2 | (y >> level & 1) << 1 | z >> level & 1;
    (0..LEVELS).fold(0, |key, level| key | octant(level) << (3 * level))
}
