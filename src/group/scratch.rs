//! Memory that a group's collectives use again from call to call. Fresh memory would cost a page
//! fault for every 4 KiB, which is more than receiving into it does.

use std::any::Any;
use std::ops::{Deref, DerefMut};

use parking_lot::Mutex;

use super::Group;
use crate::wire::Element;

/// More than this is given back to the system after the call.
const MOST_KEPT: usize = 8 << 20;
/// So that a few element types in turn do not push each other out.
const MOST_BUFFERS: usize = 4;

#[derive(Default)]
pub(super) struct Shelf(Mutex<Vec<Box<dyn Any + Send>>>);

/// A vector with any length and contents.
pub(crate) struct Scratch<'a, T: Element> {
    #[allow(clippy::box_collection, reason = "the box is what goes on the shelf")]
    buffer: Option<Box<Vec<T>>>,
    shelf: &'a Shelf,
}

impl Group {
    pub(crate) fn borrow_scratch<T: Element>(&self) -> Scratch<'_, T> {
        let shelf = &self.shared.shelf;
        let mut buffers = shelf.0.lock();
        let at = buffers.iter().position(|buffer| buffer.is::<Vec<T>>());
        let buffer = at.and_then(|at| buffers.remove(at).downcast().ok());
        Scratch { buffer: Some(buffer.unwrap_or_default()), shelf }
    }
}

impl<T: Element> Deref for Scratch<'_, T> {
    type Target = Vec<T>;

    fn deref(&self) -> &Vec<T> {
        self.buffer.as_ref().expect("only `drop` takes the buffer")
    }
}

impl<T: Element> DerefMut for Scratch<'_, T> {
    fn deref_mut(&mut self) -> &mut Vec<T> {
        self.buffer.as_mut().expect("only `drop` takes the buffer")
    }
}

impl<T: Element> Drop for Scratch<'_, T> {
    fn drop(&mut self) {
        if let Some(buffer) =
            self.buffer.take().filter(|it| it.capacity() * size_of::<T>() <= MOST_KEPT)
        {
            let mut buffers = self.shelf.0.lock();
            buffers.truncate(MOST_BUFFERS - 1);
            buffers.insert(0, buffer);
        }
    }
}
