//! One receive, from posting to its last byte.

use super::Route;
use super::mailbox::{Mailbox, Ticket};
use super::queues::ANY;
use super::state::State;
use crate::error::{Error, Result};
use crate::wire::{Class, Shape, Target, TypeCode};

pub(crate) struct Receive<'a> {
    /// The rank to receive from, and once the receive is matched the rank that sent.
    pub(super) from: usize,
    target: &'a mut dyn Target,
    /// The type that the message must have. In a collective the call has been checked instead.
    element: TypeCode,
    stage: Stage,
    shape: Shape,
}

enum Stage {
    New,
    Posted(Ticket),
    Filling(Ticket),
    /// The message does not fit: the text says what would have.
    Refusing(Ticket, String),
    Done,
}

impl<'a> Receive<'a> {
    /// From any rank if `from` is `None`.
    #[inline]
    pub(crate) fn new(from: Option<usize>, target: &'a mut dyn Target) -> Self {
        let (element, shape) = Default::default();
        Self { from: from.unwrap_or(ANY), target, element, stage: Stage::New, shape }
    }

    /// Who sent the message.
    pub(crate) fn source(&self) -> usize {
        self.from
    }

    /// Adopts a ticket that was posted earlier.
    pub(super) fn posted(self, ticket: Ticket, route: &Route) -> Self {
        Self { stage: Stage::Posted(ticket), element: route.checked_element(), ..self }
    }

    #[inline]
    pub(super) fn post(&mut self, slot: usize, route: &Route, mailbox: &mut Mailbox) {
        if matches!(self.stage, Stage::New) {
            self.element = route.checked_element();
            self.stage = Stage::Posted(mailbox.post(route.key, self.from, slot));
        }
    }

    pub(super) fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Done)
    }

    pub(super) fn has_begun(&self) -> bool {
        matches!(self.stage, Stage::Filling(_))
    }

    /// The target, ready for the message's next bytes, if `ticket` is this receive's.
    #[inline]
    pub(super) fn target_for(
        &mut self,
        ticket: Ticket,
        mailbox: &mut Mailbox,
    ) -> Option<&mut dyn Target> {
        if !matches!(self.stage, Stage::Posted(own) | Stage::Filling(own) if own == ticket) {
            return None;
        }
        self.catch_up(mailbox);
        self.has_begun().then_some(&mut *self.target)
    }

    /// Takes what has arrived. After an error the receive is done.
    #[inline]
    pub(super) fn advance(&mut self, route: &Route, state: &mut State) -> Result<()> {
        let is_whole = self.catch_up(&mut state.mailbox);
        let expected = match &mut self.stage {
            Stage::Filling(ticket) if is_whole => {
                state.mailbox.release(*ticket);
                self.target.close().err()
            }
            // The message stays, so that a receive of the right kind can still have it.
            Stage::Refusing(ticket, expected) => {
                state.mailbox.withdraw(*ticket);
                Some(std::mem::take(expected))
            }
            _ => return Ok(()),
        };
        self.stage = Stage::Done;
        state.relieve(self.from, route.key);
        expected.map_or(Ok(()), |expected| Err(self.misfit(route, state, expected)))
    }

    pub(super) fn cancel(&mut self, mailbox: &mut Mailbox) {
        match std::mem::replace(&mut self.stage, Stage::Done) {
            Stage::Posted(ticket) | Stage::Refusing(ticket, _) => mailbox.withdraw(ticket),
            Stage::Filling(ticket) => mailbox.release(ticket),
            Stage::New | Stage::Done => {}
        }
    }

    /// Moves stored bytes to the target, and says whether it now has them all.
    #[inline]
    fn catch_up(&mut self, mailbox: &mut Mailbox) -> bool {
        let (Stage::Posted(ticket) | Stage::Filling(ticket)) = self.stage else { return false };
        let Some(message) = mailbox.matched(ticket) else { return false };
        if !self.has_begun() {
            (self.from, self.shape) = (message.source, message.shape);
            let is_unchecked = self.element == TypeCode::default();
            let opened = match is_unchecked || self.element == self.shape.element {
                true => self.target.open(self.shape),
                false => Err(self.element.to_string()),
            };
            if let Err(expected) = opened {
                self.stage = Stage::Refusing(ticket, expected);
                return false;
            }
            self.stage = Stage::Filling(ticket);
        }
        message.drain(|piece| self.target.write(piece));
        message.missing == 0
    }

    #[cold]
    fn misfit(&self, route: &Route, state: &State, expected: String) -> Error {
        let (from, to) = (state.config.peer(self.from), state.config.me());
        let sent = match route.key.class {
            Class::Message => format!("{} with tag {}", self.shape, route.key.tag),
            _ => self.shape.to_string(),
        };
        Error::WrongMessage { operation: route.operation, from, to, sent, expected }
    }
}
