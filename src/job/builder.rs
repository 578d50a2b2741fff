//! The options of a job.

use std::time::Duration;

use super::open_files::FileReservation;
use super::{Job, Startup};
use crate::bootstrap::call_order::{InitCall, record_order_error};
use crate::bootstrap::{Seat, take_seat};
use crate::error::Result;
use crate::fork::{ForkGuard, check_not_forked};
use crate::settings::{DEFINITIONS, Settings, with_settings};

/// Options for a job, from [`Job::builder`]. Each setting also has a `RAGTAG_*` variable, and one
/// that is given here wins. Values are checked by [`init`](Self::init).
#[derive(Clone, Debug, Default)]
#[must_use = "a builder does nothing until `init`"]
pub struct Builder {
    pub(super) private_pool: bool,
    pub(super) version: Option<String>,
    /// Each choice as its method's name, its variable and its text.
    choices: Vec<(&'static str, &'static str, String)>,
}

impl Builder {
    /// Starts a pool of the job's own, and leaves Rayon's global pool alone. Reach it through
    /// [`install`](crate::Group::install). It ends with the job.
    pub fn private_pool(self) -> Self {
        Self { private_pool: true, ..self }
    }

    /// States the program's version. Ranks that state different ones refuse to start, and ranks
    /// that state the same one may run different builds.
    pub fn version(self, version: impl Into<String>) -> Self {
        Self { version: Some(version.into()), ..self }
    }

    /// Does what [`init`](crate::init) does, with these options.
    pub fn init(self) -> Result<Job> {
        check_not_forked("init")?;
        let call = InitCall::begin();
        self.join(Some(&call), |settings| take_seat(settings).inspect_err(record_order_error))
    }

    /// Does what [`embed`](crate::embed) does, with these options.
    #[cfg(feature = "mpi")]
    pub fn embed(self, communicator: &impl mpi::topology::Communicator) -> Result<Job> {
        check_not_forked("embed")?;
        // MPI matches the calls on each communicator, whichever threads make them.
        self.join(None, |settings| crate::bootstrap::mpi::embed(communicator, settings))
    }

    /// A call with an invalid setting still contacts the other ranks, so that theirs fails too.
    fn join(
        &self,
        call: Option<&InitCall>,
        connect: impl FnOnce(&Settings) -> Result<Seat>,
    ) -> Result<Job> {
        let _guards = (ForkGuard::new(), FileReservation::new(0));
        let mut settings = Settings::default();
        let validation = settings.apply_env().and(self.apply_choices(&mut settings));
        match connect(&settings) {
            Ok(seat) => Startup { builder: self, settings: &settings, call }.run(seat, validation),
            Err(error) => validation.and(Err(error)),
        }
    }

    /// Applies every valid choice to `settings`, and returns the error of the first invalid one.
    pub(crate) fn apply_choices(&self, settings: &mut Settings) -> Result<()> {
        let mut result = Ok(());
        for (method, variable, text) in &self.choices {
            for definition in DEFINITIONS.iter().filter(|it| it.variable == *variable) {
                let name = format!("the builder's `{method}`");
                result = result.and(definition.apply(settings, &name, text));
            }
        }
        result
    }
}

/// A builder's argument as its variable would spell it, so that both pass one check.
trait Spelled {
    fn spelled(&self) -> String;
}

macro_rules! spelled_as_displayed {
    ($($type:ty),+) => {$(
        impl Spelled for $type {
            fn spelled(&self) -> String {
                self.to_string()
            }
        }
    )+};
}
spelled_as_displayed!(bool, usize, u64, f64, &str);

impl Spelled for Duration {
    fn spelled(&self) -> String {
        self.as_secs_f64().to_string()
    }
}

macro_rules! define_methods {
    ($($(#[doc = $doc:literal])+
       $name:ident: $stored:ty, $argument:ty, $variable:literal, $flag:literal, $parse:ident;)+) => {
        impl Builder {$(
            $(#[doc = $doc])+
            #[doc = concat!("\n\nThe variable is `", $variable, "`.")]
            pub fn $name(mut self, value: $argument) -> Self {
                self.choices.push((stringify!($name), $variable, value.spelled()));
                self
            }
        )+}
    };
}
with_settings!(define_methods);
