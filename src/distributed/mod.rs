//! Arrays that are spread over the ranks of a group.
//!
//! An [`Array`] is a [`layout`], which says who holds which rows, and a [`store`] with this rank's
//! cells. The other files each add one thing that can be done with it.

mod array;
mod checkpoint;
mod directory;
mod fetch;
mod file;
mod file_access;
mod file_identity;
mod format;
mod halo;
mod layout;
mod migrate;
mod reduce;
mod shared_file;
mod slot_range;
mod stencil;
mod step;
mod store;
mod zip;

pub use self::array::Array;
pub use self::checkpoint::AnyArray;
pub use self::fetch::{FetchPlan, Fetched, Slot};
pub use self::halo::Halo;
pub use self::reduce::Float;
pub use self::stencil::Window;
pub use self::zip::{Zip, Zippable, zip};
