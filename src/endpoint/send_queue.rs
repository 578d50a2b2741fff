//! The started sends to one peer that the transport has not accepted yet.
//!
//! Sends with one key leave in the order that they were started. Sends with different keys may
//! overtake each other, so a paused key does not delay one that the peer waits for.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;

use crate::wire::Key;

/// Each send has an id, which ascends. Every key in `by_key` has at least one send, and is in
/// either `ready` or `paused` under the id of its oldest.
pub(super) struct SendQueue<S> {
    by_key: FxHashMap<Key, VecDeque<(u64, S)>>,
    ready: BTreeMap<u64, Key>,
    paused: BTreeMap<u64, Key>,
    next_id: u64,
}

impl<S> Default for SendQueue<S> {
    fn default() -> Self {
        let (by_key, ready, paused) = Default::default();
        Self { by_key, ready, paused, next_id: 0 }
    }
}

impl<S> SendQueue<S> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    pub(super) fn get_next_id(&self) -> u64 {
        self.next_id
    }

    pub(super) fn get_oldest_id(&self, key: Key) -> Option<u64> {
        Some(self.by_key.get(&key)?[0].0)
    }

    pub(super) fn push(&mut self, key: Key, send: S) {
        let sends = self.by_key.entry(key).or_default();
        if sends.is_empty() {
            self.ready.insert(self.next_id, key);
        }
        sends.push_back((self.next_id, send));
        self.next_id += 1;
    }

    /// Takes the oldest send whose key `is_allowed`. Keys that are not stay paused until they are
    /// resumed, so that each call does not scan them again.
    pub(super) fn pop(&mut self, is_allowed: impl Fn(Key) -> bool) -> Option<(Key, u64, S)> {
        loop {
            let (id, key) = self.ready.pop_first()?;
            if !is_allowed(key) {
                self.paused.insert(id, key);
                continue;
            }
            let sends = self.by_key.get_mut(&key)?;
            let (_, send) = sends.pop_front()?;
            match sends.front() {
                Some(&(next_id, _)) => _ = self.ready.insert(next_id, key),
                None => _ = self.by_key.remove(&key),
            }
            return Some((key, id, send));
        }
    }

    /// Undoes the last [`Self::pop`], for a send that is not complete.
    pub(super) fn put_back(&mut self, key: Key, id: u64, send: S) {
        let sends = self.by_key.entry(key).or_default();
        if let Some((next_id, _)) = sends.front() {
            self.ready.remove(next_id);
        }
        sends.push_front((id, send));
        self.ready.insert(id, key);
    }

    pub(super) fn resume_key(&mut self, key: Key) {
        self.ready.extend(self.get_oldest_id(key).and_then(|id| self.paused.remove_entry(&id)));
    }

    pub(super) fn resume_all(&mut self) {
        self.ready.append(&mut self.paused);
    }

    pub(super) fn clear(&mut self) {
        *self = Self { next_id: self.next_id, ..Self::default() };
    }
}

#[test]
fn only_sends_with_another_key_overtake_a_paused_one() {
    let (mut queue, key) = (SendQueue::default(), |tag| Key { tag, ..Key::default() });
    [(0, 'a'), (1, 'b'), (0, 'c'), (2, 'd'), (1, 'e')]
        .into_iter()
        .for_each(|(tag, send)| queue.push(key(tag), send));
    let (popped_key, id, send) = queue.pop(|key| key.tag == 1).unwrap();
    queue.put_back(popped_key, id, send);
    let drain = |queue: &mut SendQueue<char>, tags: &[u64]| -> String {
        std::iter::from_fn(|| queue.pop(|key| tags.contains(&key.tag))).map(|it| it.2).collect()
    };
    assert_eq!(drain(&mut queue, &[1]), "be");
    queue.resume_key(key(2));
    assert_eq!(drain(&mut queue, &[0, 2]), "d");
    queue.resume_all();
    assert_eq!(drain(&mut queue, &[0]), "ac");
    assert!(queue.is_empty());
}
