//! What ragtag's own ranks do where they need no job: they compare notes through the launcher.

use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::bootstrap::{Seat, take_seat};
use crate::error::{Error, Result};
use crate::node::{self, Occupancy};
use crate::settings::Settings;
use crate::wire::{decode_value, encode_message};

/// Every rank's value.
pub(super) fn share<T: Serialize + DeserializeOwned>(
    seat: Seat,
    patience: Duration,
    value: T,
) -> Result<Vec<T>> {
    let Some(mut starter) = seat.starter else { return Ok(vec![value]) };
    let card = encode_message(&value);
    let cards = starter.exchange(&card, Instant::now() + patience)?;
    starter.leave(None);
    cards.iter().map(|card| decode_value(card).map_err(Error::user)).collect()
}

/// Each host's name and cores.
type Survey = Vec<(String, Vec<Occupancy>)>;

/// Runs as every rank, or alone. Only rank 0 gets the result.
pub fn survey() -> Result<Option<Survey>> {
    let settings = Settings::from_env()?;
    let seat = take_seat(&settings)?;
    let (is_first, mine) = (seat.rank == 0, (seat.placement.host_name(), node::occupancy()?));
    let hosts = share(seat, settings.timeout(), mine)?;
    Ok(is_first.then_some(hosts))
}
