//! Steps that go through several arrays side by side, cell by cell.

use std::ops::Range;
use std::sync::Arc;

use super::Array;
use super::layout::Layout;
use crate::error::Result;
use crate::group::Group;
use crate::wire::Element;

/// Goes through arrays of the same partition and columns side by side. `arrays` is `&array`,
/// `&mut array`, or a tuple of up to eight of those.
///
/// Each worker takes its own share in a plain loop that the compiler can vectorise. That suits
/// cheap cells of even cost. For others, use [`par_partition`](crate::Group::par_partition).
///
/// ```
/// # ragtag::testing::cluster(&[1, 3], |job| {
/// let x = job.vector(&job.partition(1000), |_| 1.0).unwrap();
/// let mut y = x.clone();
/// // An update and two dot products, in one pass and one collective.
/// let sums = ragtag::zip((&x, &mut y)).sum(|(x, y)| {
///     *y += 2.0 * x;
///     [x * *y, *y * *y]
/// });
/// assert_eq!(sums.unwrap(), [3000.0, 9000.0]);
/// # });
/// ```
#[inline]
pub fn zip<A: Zippable>(arrays: A) -> Zip<A> {
    Zip(arrays)
}

/// A step over arrays, from [`zip`].
#[must_use = "a step does nothing until it is summed, reduced or run with `for_each`"]
pub struct Zip<A>(A);

impl<A: Zippable> Zip<A> {
    /// Pairs each item with its index in the whole array. A grid's cells count row by row.
    #[inline]
    pub fn enumerate(self) -> Zip<impl Zippable<Item = (usize, A::Item)>> {
        Zip(Enumerate(self.0))
    }

    /// Runs `action` on each of this rank's items. It needs no communication, and fails only if
    /// the arrays are laid out differently.
    #[inline]
    pub fn for_each(self, action: impl Fn(A::Item) + Sync) -> Result<()> {
        self.check_layouts()?;
        let (layout, cells) = self.open();
        layout.step(cells, |_, cells| cells.items().for_each(&action));
        Ok(())
    }

    /// The group of the first array.
    #[inline]
    pub(super) fn get_group(&self) -> &Group {
        &self.0.layout().group
    }

    #[inline]
    pub(super) fn check_layouts(&self) -> Result<()> {
        self.0.check_layout(self.0.layout())
    }

    /// The caller must have called [`Self::check_layouts`].
    #[inline]
    pub(super) fn open(self) -> (Arc<Layout>, impl Cells<Item = A::Item>) {
        (self.0.layout().clone(), self.0.cells())
    }
}

/// What [`zip`] takes. You never implement this.
pub trait Zippable {
    /// A reference to one cell of each array.
    type Item;

    /// The layout of the first array.
    #[doc(hidden)]
    fn layout(&self) -> &Arc<Layout>;

    /// Fails unless every array has the `expected` layout.
    #[doc(hidden)]
    fn check_layout(&self, expected: &Layout) -> Result<()>;

    #[doc(hidden)]
    fn cells(self) -> impl Cells<Item = Self::Item>;
}

/// A run of cells in each of some arrays.
pub trait Cells: Send + Sized {
    type Item;

    fn split(self, at: usize) -> (Self, Self);

    /// Built from slices, ranges, `zip` and `map` alone, which loop without bounds checks.
    fn items(self) -> impl Iterator<Item = Self::Item>;
}

macro_rules! references {
    ($local:ident, $split:ident, $iter:ident $(, $mut:tt)?) => {
        impl<'a, T: Element> Zippable for &'a $($mut)? Array<T> {
            type Item = &'a $($mut)? T;

            #[inline]
            fn layout(&self) -> &Arc<Layout> {
                &self.layout
            }

            #[inline]
            fn check_layout(&self, expected: &Layout) -> Result<()> {
                expected.check_same("zip", &self.layout)
            }

            #[inline]
            fn cells(self) -> impl Cells<Item = Self::Item> {
                self.$local()
            }
        }

        impl<'a, T: Send + Sync> Cells for &'a $($mut)? [T] {
            type Item = &'a $($mut)? T;

            #[inline]
            fn split(self, at: usize) -> (Self, Self) {
                self.$split(at)
            }

            #[inline]
            fn items(self) -> impl Iterator<Item = Self::Item> {
                self.$iter()
            }
        }
    };
}

references!(local, split_at, iter);
references!(local_mut, split_at_mut, iter_mut, mut);

struct Enumerate<A>(A);

impl<A: Zippable> Zippable for Enumerate<A> {
    type Item = (usize, A::Item);

    #[inline]
    fn layout(&self) -> &Arc<Layout> {
        self.0.layout()
    }

    #[inline]
    fn check_layout(&self, expected: &Layout) -> Result<()> {
        self.0.check_layout(expected)
    }

    #[inline]
    fn cells(self) -> impl Cells<Item = Self::Item> {
        (self.0.layout().local(), self.0.cells())
    }
}

impl Cells for Range<usize> {
    type Item = usize;

    #[inline]
    fn split(self, at: usize) -> (Self, Self) {
        (self.start..self.start + at, self.start + at..self.end)
    }

    #[inline]
    fn items(self) -> impl Iterator<Item = usize> {
        self
    }
}

/// `$nested` is the pattern of an item of the members' iterators, zipped one after another.
macro_rules! tuple {
    ($nested:pat, $First:ident $first:ident $(, $Member:ident $member:ident)+) => {
        impl<$First: Zippable, $($Member: Zippable),+> Zippable for ($First, $($Member),+) {
            type Item = ($First::Item, $($Member::Item),+);

            #[inline]
            fn layout(&self) -> &Arc<Layout> {
                self.0.layout()
            }

            #[inline]
            fn check_layout(&self, expected: &Layout) -> Result<()> {
                let ($first, $($member),+) = self;
                $($member.check_layout(expected)?;)+
                $first.check_layout(expected)
            }

            #[inline]
            fn cells(self) -> impl Cells<Item = Self::Item> {
                let ($first, $($member),+) = self;
                ($first.cells(), $($member.cells()),+)
            }
        }

        impl<$First: Cells, $($Member: Cells),+> Cells for ($First, $($Member),+) {
            type Item = ($First::Item, $($Member::Item),+);

            #[inline]
            fn split(self, at: usize) -> (Self, Self) {
                let ($first, $($member),+) = self;
                let ($first, $($member),+) = ($first.split(at), $($member.split(at)),+);
                (($first.0, $($member.0),+), ($first.1, $($member.1),+))
            }

            #[inline]
            fn items(self) -> impl Iterator<Item = Self::Item> {
                let ($first, $($member),+) = self;
                $first.items()$(.zip($member.items()))+.map(|$nested| ($first, $($member),+))
            }
        }
    };
}

tuple!((a, b), A a, B b);
tuple!(((a, b), c), A a, B b, C c);
tuple!((((a, b), c), d), A a, B b, C c, D d);
tuple!(((((a, b), c), d), e), A a, B b, C c, D d, E e);
tuple!((((((a, b), c), d), e), f), A a, B b, C c, D d, E e, F f);
tuple!(((((((a, b), c), d), e), f), g), A a, B b, C c, D d, E e, F f, G g);
tuple!((((((((a, b), c), d), e), f), g), h), A a, B b, C c, D d, E e, F f, G g, H h);
