//! Every call into MPI. The `mpi` crate's safe requests are tied to a scope, and ours outlive any,
//! so this uses its raw bindings.
//!
//! The program's communicator may have the handler `MPI_ERRORS_RETURN`, so a call on it returns a
//! `Result`. Any other call that fails ends the job, as under MPI's default handler.

#![allow(unsafe_code, reason = "this is the boundary to MPI")]

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::time::Duration;

use mpi::{Threading, ffi};
use parking_lot::Mutex;

use super::nap;
use crate::error::{Error, Result, notice};

/// Proof that no other thread of ours is inside MPI. With it, `MPI_THREAD_SERIALIZED` is enough,
/// which spares some MPIs their own locks.
pub(super) struct Lock(());

static LOCK: Mutex<Lock> = Mutex::new(Lock(()));

/// A value that [`LOCK`] guards too, so that a message takes one lock and not two.
pub(super) struct Guarded<T>(UnsafeCell<T>);

// SAFETY: `with` is the only way in, and it holds the lock.
unsafe impl<T: Send> Sync for Guarded<T> {}

impl<T> Guarded<T> {
    pub(super) fn new(make: impl FnOnce(&Lock) -> T) -> Self {
        Self(UnsafeCell::new(make(&LOCK.lock())))
    }

    #[inline]
    pub(super) fn with<R>(&self, f: impl FnOnce(&mut T, &Lock) -> R) -> R {
        let lock = LOCK.lock();
        // SAFETY: the lock is held, and is not re-entrant.
        f(unsafe { &mut *self.0.get() }, &lock)
    }
}

fn check_code(code: c_int) -> Result<()> {
    if code == ffi::MPI_SUCCESS as c_int { Ok(()) } else { Err(describe_code(code)) }
}

#[cold]
fn describe_code(code: c_int) -> Error {
    let (mut text, mut length) = ([0_u8; ffi::MPI_MAX_ERROR_STRING as usize], 0);
    // SAFETY: `text` has the length that MPI requires. After a failure the description is empty.
    unsafe { ffi::MPI_Error_string(code, text.as_mut_ptr().cast(), &mut length) };
    let text = String::from_utf8_lossy(&text[..length as usize]);
    Error::startup(format!("an MPI call returned error code {code}: {text}"))
}

/// For a call whose failure leaves MPI's use of our buffers unknown.
#[inline]
fn require_success(code: c_int) {
    if code != ffi::MPI_SUCCESS as c_int {
        abort_job(describe_code(code).describe_startup_cause());
    }
}

#[cold]
fn abort_job(reason: String) -> ! {
    notice(reason);
    // SAFETY: it takes no pointer.
    unsafe { ffi::MPI_Abort(ffi::RSMPI_COMM_WORLD, 1) };
    std::process::abort()
}

/// What a call wrote through the pointer that it was given.
///
/// # Safety
/// `call` must write it if it succeeds.
#[inline]
unsafe fn output<T>(call: impl FnOnce(*mut T) -> c_int) -> T {
    let mut value = MaybeUninit::uninit();
    require_success(call(value.as_mut_ptr()));
    // SAFETY: the caller's promise.
    unsafe { value.assume_init() }
}

/// Starts a collective and waits for it. A blocking call would hold [`LOCK`] throughout, and two
/// threads that start jobs at once could then deadlock across ranks.
///
/// # Safety
/// `start` must write a request if it succeeds.
unsafe fn run_request(start: impl FnOnce(*mut ffi::MPI_Request) -> c_int) {
    let lock = LOCK.lock();
    // SAFETY: the caller's promise.
    let mut request = Request(unsafe { output(start) });
    drop(lock);
    nap::poll(None, || request.test(&LOCK.lock()).is_some());
}

/// Whether MPI has been started and not yet finalized.
pub(crate) fn is_running() -> bool {
    mpi::environment::is_initialized() && !mpi::environment::is_finalized()
}

pub(crate) fn thread_level() -> Threading {
    mpi::environment::threading_support()
}

/// Starts MPI, unless it was ever started.
pub(crate) fn start() {
    let _lock = LOCK.lock();
    std::mem::forget(mpi::initialize_with_threading(Threading::Serialized));
}

/// For the end of the process: keeps our threads out of MPI for good, and finalizes it if asked.
pub(crate) fn finalize(is_wanted: bool) {
    std::mem::forget(LOCK.lock());
    if is_wanted && is_running() {
        // SAFETY: MPI is running, and no thread of ours is inside it.
        require_success(unsafe { ffi::MPI_Finalize() });
    }
}

/// What a message holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tag {
    /// A whole frame, or nothing, which only opens the link.
    Frame,
    /// A frame's header. Its body follows.
    Header,
    Body,
    /// The sender will send no more.
    End,
}

/// A live intra-communicator.
#[derive(Clone)]
pub(crate) struct Communicator {
    raw: ffi::MPI_Comm,
    pub(crate) rank: usize,
    pub(crate) size: usize,
}

// SAFETY: a handle belongs to no thread at the levels that we accept.
unsafe impl Send for Communicator {}

impl Communicator {
    /// The result must not be used once `host` has been dropped.
    pub(crate) fn of(host: &impl mpi::topology::Communicator) -> Result<Self> {
        let (_lock, raw) = (LOCK.lock(), host.as_raw());
        let (mut is_inter, mut rank, mut size) = (0, 0, 0);
        // SAFETY: the handle is live, and each call writes one integer.
        unsafe {
            check_code(ffi::MPI_Comm_test_inter(raw, &mut is_inter))?;
            check_code(ffi::MPI_Comm_rank(raw, &mut rank))?;
            check_code(ffi::MPI_Comm_size(raw, &mut size))?;
        }
        if is_inter != 0 {
            return Err(Error::invalid(
                "embed",
                "an inter-communicator has no single list of ranks",
            ));
        }
        Ok(Self { raw, rank: rank as usize, size: size as usize })
    }

    /// Returns a duplicate once every rank has one, or `None` after `timeout`.
    ///
    /// It makes exactly one collective call on `self`. So each rank's n-th duplicate belongs to the
    /// same communicator, even after a timeout.
    pub(crate) fn duplicate_within(&self, timeout: Duration) -> Result<Option<Self>> {
        // MPI may write the handle until the request ends, so it is leaked if that does not happen.
        // SAFETY: these are constants.
        let (handle, mut request) =
            unsafe { (Box::into_raw(Box::new(ffi::RSMPI_COMM_NULL)), ffi::RSMPI_REQUEST_NULL) };
        let with_lock = |call: &mut dyn FnMut() -> c_int| {
            let _lock = LOCK.lock();
            check_code(call())
        };
        // SAFETY: the communicator is live, and `handle` outlives the request.
        with_lock(&mut || unsafe { ffi::MPI_Comm_idup(self.raw, handle, &mut request) })?;
        let (mut result, mut has_ended) = (Ok(()), 0);
        let is_in_time = nap::poll(Some(timeout), || {
            // SAFETY: the request is live.
            result = with_lock(&mut || unsafe {
                ffi::MPI_Test(&mut request, &mut has_ended, ffi::RSMPI_STATUS_IGNORE)
            });
            result.is_err() || has_ended != 0
        });
        if !result.map(|()| is_in_time)? {
            return Ok(None);
        }
        // SAFETY: the request has ended, so MPI no longer uses `handle`.
        let duplicate = Self { raw: *unsafe { Box::from_raw(handle) }, ..*self };
        // SAFETY: the duplicate is live. It has inherited the program's error handler.
        with_lock(&mut || unsafe {
            ffi::MPI_Comm_set_errhandler(duplicate.raw, ffi::RSMPI_ERRORS_ARE_FATAL)
        })?;
        // A rank that timed out above has left its request active, but never enters this barrier.
        let mut barrier = duplicate.start_barrier(&LOCK.lock());
        Ok(nap::poll(Some(timeout), || barrier.test(&LOCK.lock()).is_some()).then_some(duplicate))
    }

    /// Waits until every rank has called it.
    pub(super) fn duplicate(&self) -> Self {
        let mut copy = self.clone();
        // SAFETY: the handle is live, and `copy` is read only after the request has ended.
        unsafe { run_request(|request| ffi::MPI_Comm_idup(self.raw, &raw mut copy.raw, request)) };
        copy
    }

    /// Ends a duplicate, which is then not used again.
    pub(super) fn free(&mut self, _: &Lock) {
        // SAFETY: the handle is ours and live.
        require_success(unsafe { ffi::MPI_Comm_free(&mut self.raw) });
    }

    pub(super) fn start_barrier(&self, _: &Lock) -> Request {
        // SAFETY: the handle is live.
        Request(unsafe { output(|request| ffi::MPI_Ibarrier(self.raw, request)) })
    }

    /// Every rank's bytes, which must add up to less than 2 GiB. It blocks.
    pub(super) fn all_gather(&self, mine: &[u8]) -> Vec<Vec<u8>> {
        let (length, mut lengths) = (mine.len() as c_int, vec![0 as c_int; self.size]);
        // SAFETY: there is one number to send, and room for one from each rank.
        unsafe {
            let (from, to, kind) = (&raw const length, lengths.as_mut_ptr(), ffi::RSMPI_INT32_T);
            run_request(|request| {
                ffi::MPI_Iallgather(from.cast(), 1, kind, to.cast(), 1, kind, self.raw, request)
            });
        }
        let mut total: c_int = 0;
        let advance = |&length: &c_int| {
            let end = total.checked_add(length).expect("cards are small");
            std::mem::replace(&mut total, end)
        };
        let starts: Vec<_> = lengths.iter().map(advance).collect();
        let mut all = vec![0_u8; total as usize];
        // SAFETY: each rank's part lies within `all`.
        unsafe {
            let (from, to, kind) =
                (mine.as_ptr().cast(), all.as_mut_ptr().cast(), ffi::RSMPI_UINT8_T);
            let (lengths, starts) = (lengths.as_ptr(), starts.as_ptr());
            run_request(|it| {
                ffi::MPI_Iallgatherv(from, length, kind, to, lengths, starts, kind, self.raw, it)
            });
        }
        let part = |(&start, &length)| all[start as usize..][..length as usize].to_vec();
        starts.iter().zip(&lengths).map(part).collect()
    }

    /// # Safety
    /// `bytes` must stay as they are until the request has ended.
    #[inline]
    pub(super) unsafe fn start_send(
        &self,
        _: &Lock,
        peer: usize,
        tag: Tag,
        bytes: &[u8],
    ) -> Request {
        let (from, count, peer) = (bytes.as_ptr().cast(), bytes.len() as c_int, peer as c_int);
        // SAFETY: the caller's promise.
        Request(unsafe {
            output(|it| {
                ffi::MPI_Isend(from, count, ffi::RSMPI_UINT8_T, peer, tag as c_int, self.raw, it)
            })
        })
    }

    /// Receives a body that `peer` has announced. MPI cannot give the memory back half way, so a
    /// peer that freezes meanwhile ends the job.
    pub(super) fn receive_body(
        &self,
        lock: &Lock,
        peer: usize,
        into: &mut [u8],
        patience: Duration,
    ) {
        let (to, count, tag) = (into.as_mut_ptr().cast(), into.len() as c_int, Tag::Body as c_int);
        // SAFETY: this function does not return before the request has ended.
        let mut request = Request(unsafe {
            output(|it| {
                ffi::MPI_Irecv(to, count, ffi::RSMPI_UINT8_T, peer as c_int, tag, self.raw, it)
            })
        });
        if !nap::poll(Some(patience), || request.test(lock).is_some()) {
            self.abandon(lock, peer);
        }
    }

    /// Ends the job, because MPI holds a caller's memory for a peer that will never take its turn.
    pub(super) fn abandon(&self, _: &Lock, peer: usize) -> ! {
        abort_job(format!(
            "rank {peer} was lost in the middle of a message, so MPI must end the job"
        ))
    }
}

/// An operation that MPI is carrying out.
pub(super) struct Request(ffi::MPI_Request);

// SAFETY: as for `Communicator`.
unsafe impl Send for Request {}

impl Request {
    /// Drives MPI, and gives a status once the operation has ended, as often as it is asked.
    #[inline]
    pub(super) fn test(&mut self, _: &Lock) -> Option<MaybeUninit<ffi::MPI_Status>> {
        let mut status = MaybeUninit::zeroed();
        // SAFETY: the request is live, idle or null.
        let has_ended =
            unsafe { output(|flag| ffi::MPI_Test(&mut self.0, flag, status.as_mut_ptr())) };
        (has_ended != 0).then_some(status)
    }
}

/// A standing receive for any peer's next message.
pub(super) struct Inlet {
    request: Request,
    /// It is leaked unless the inlet is closed, since MPI may still write to it.
    buffer: ManuallyDrop<Vec<u8>>,
    is_posted: bool,
}

impl Inlet {
    pub(super) fn new(_: &Lock, on: &Communicator, capacity: usize) -> Self {
        let mut buffer = ManuallyDrop::new(vec![0; capacity]);
        let (to, count) = (buffer.as_mut_ptr().cast(), capacity as c_int);
        // SAFETY: the buffer outlives the request, and is read only while that is idle.
        let request = Request(unsafe {
            let (source, tag) = (ffi::RSMPI_ANY_SOURCE, ffi::RSMPI_ANY_TAG);
            output(|it| ffi::MPI_Recv_init(to, count, ffi::RSMPI_UINT8_T, source, tag, on.raw, it))
        });
        Self { request, buffer, is_posted: false }
    }

    /// The next message and its sender. The receive is posted again only by the next call, so that
    /// an answer can leave first.
    #[inline]
    pub(super) fn poll(&mut self, lock: &Lock) -> Option<(usize, Tag, &[u8])> {
        if !std::mem::replace(&mut self.is_posted, true) {
            // SAFETY: the request is idle, and nothing borrows the buffer.
            require_success(unsafe { ffi::MPI_Start(&mut self.request.0) });
        }
        let status = self.request.test(lock)?;
        self.is_posted = false;
        // SAFETY: a receive that has ended has a whole status.
        let (status, length) = unsafe {
            let length = output(|it| ffi::MPI_Get_count(status.as_ptr(), ffi::RSMPI_UINT8_T, it));
            (status.assume_init(), length as usize)
        };
        let tag = [Tag::Frame, Tag::Header].get(status.MPI_TAG as usize).unwrap_or(&Tag::End);
        Some((status.MPI_SOURCE as usize, *tag, &self.buffer[..length]))
    }

    /// After this it is not polled again.
    pub(super) fn close(&mut self, _: &Lock) {
        // SAFETY: a cancelled receive ends at once, and MPI is then done with the buffer.
        unsafe {
            if self.is_posted {
                require_success(ffi::MPI_Cancel(&mut self.request.0));
                require_success(ffi::MPI_Wait(&mut self.request.0, ffi::RSMPI_STATUS_IGNORE));
            }
            require_success(ffi::MPI_Request_free(&mut self.request.0));
        }
        *self.buffer = Vec::new();
    }
}
