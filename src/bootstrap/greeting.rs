//! Settles the secret and each rank's place, where no `ragtag run` has done so.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{Seat, Starter, open_mpi};
use crate::error::{Error, Result};
use crate::hosts::{Allocation, apply_own_grant};
use crate::node::Placement;
use crate::settings::Settings;
use crate::wire::{PROTOCOL_VERSION, decode_value, encode_message};

#[derive(Serialize, Deserialize)]
struct Greeting {
    host: String,
    saw_binding_chosen: bool,
    /// From rank 0 only.
    terms: Option<Terms>,
}

#[derive(Serialize, Deserialize)]
struct Terms {
    secret: [u8; 32],
    /// Only the job's first host has a scheduler's files.
    allocation: Option<Allocation>,
}

/// A rank that has failed still greets, so that the others learn why and do not wait.
type Message = (u8, Result<Greeting, String>);

/// Greets the other ranks through `starter`.
pub(super) fn take_seat(
    rank: usize,
    size: usize,
    mut starter: Box<dyn Starter>,
    settings: &Settings,
) -> Result<Seat> {
    let deadline = Instant::now() + settings.timeout();
    match greet(rank, &mut *starter, deadline) {
        Ok((secret, placement)) => {
            Ok(Seat { rank, size, secret, placement, starter: Some(starter) })
        }
        Err(error) => {
            starter.leave_failed_job(None);
            Err(error)
        }
    }
}

fn greet(
    rank: usize,
    starter: &mut dyn Starter,
    deadline: Instant,
) -> Result<([u8; 32], Placement)> {
    let mut placement = Placement::alone();
    let mine = compose(rank, &mut placement).map_err(|error| error.to_string());
    let message = encode_message(&(PROTOCOL_VERSION, mine));
    let read = |(rank, bytes): (usize, &Vec<u8>)| match decode_value::<Message>(bytes) {
        Ok((PROTOCOL_VERSION, Ok(greeting))) => Ok(greeting),
        Ok((PROTOCOL_VERSION, Err(cause))) => Err(Error::startup(format!("rank {rank}: {cause}"))),
        _ => Err(Error::startup(format!("rank {rank} was built with another version of ragtag"))),
    };
    let messages = starter.exchange(&message, deadline)?;
    let mut greetings = messages.iter().enumerate().map(read).collect::<Result<Vec<_>>>()?;
    let terms = greetings[0].terms.take().ok_or_else(|| Error::startup("rank 0 sent no secret"))?;

    open_mpi::undo_default_binding(greetings.iter().any(|it| it.saw_binding_chosen));
    let host = &greetings[rank].host;
    terms.allocation.iter().for_each(|allocation| allocation.apply(&mut placement));
    let count_here = |ranks: &[Greeting]| ranks.iter().filter(|it| it.host == *host).count();
    (placement.index, placement.sharers) = (count_here(&greetings[..rank]), count_here(&greetings));
    placement.ranks_on_machine = placement.sharers;
    Ok((terms.secret, placement))
}

fn compose(rank: usize, placement: &mut Placement) -> Result<Greeting> {
    apply_own_grant(&mut placement.grant)?;
    let terms = (rank == 0).then(|| -> Result<_> {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret).map_err(|error| Error::startup(error.to_string()))?;
        Ok(Terms { secret, allocation: Allocation::from_env()? })
    });
    let saw_binding_chosen = open_mpi::is_chosen_on_command_line();
    Ok(Greeting { host: placement.host_name(), saw_binding_chosen, terms: terms.transpose()? })
}
