//! A PMIx client for Open MPI and `srun --mpi=pmix`. PMIx has no stable wire protocol, so this loads
//! the library at run time. The declarations follow the PMIx Standard, whose ABI is fixed.

#![allow(unsafe_code, reason = "this is the boundary to libpmix")]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::{self, null, null_mut};
use std::time::Instant;

use crossbeam_channel::Sender;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use super::key_store::Store;
use super::line::overdue;
use crate::error::{Error, Result};

const LIBRARY: &str = "libpmix.so.2";

const SUCCESS: c_int = 0;
const OPERATION_SUCCEEDED: c_int = -157;
const RANK_WILDCARD: u32 = u32::MAX - 1;
const SCOPE_GLOBAL: u8 = 3;

const BOOL: u16 = 1;
const STRING: u16 = 3;
const UINT32: u16 = 14;
const BYTE_OBJECT: u16 = 27;

#[repr(C)]
#[derive(Clone, Copy)]
struct Process {
    namespace: [u8; 256],
    rank: u32,
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    number: u32,
    text: *mut c_char,
    bytes: Bytes,
    /// These two give the union the size and alignment that it has in C.
    widest: [*mut c_void; 3],
    strictest: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Bytes {
    start: *mut u8,
    length: usize,
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

impl Info {
    fn switch(name: &str) -> Self {
        let mut key = [0; 512];
        key[..name.len()].copy_from_slice(name.as_bytes());
        Self { key, flags: 0, value: Value { kind: BOOL, data: Data { flag: true } } }
    }
}

type Callback = extern "C" fn(c_int, *mut c_void);

struct Api {
    init: unsafe extern "C" fn(*mut Process, *const Info, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *const Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(
        *const Process,
        usize,
        *const Info,
        usize,
        Callback,
        *mut c_void,
    ) -> c_int,
    get: unsafe extern "C" fn(
        *const Process,
        *const c_char,
        *const Info,
        usize,
        *mut *mut Value,
    ) -> c_int,
    abort: unsafe extern "C" fn(c_int, *const c_char, *const Process, usize) -> c_int,
    finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    describe: unsafe extern "C" fn(c_int) -> *const c_char,
}

unsafe extern "C" {
    fn free(memory: *mut c_void);
}

impl Api {
    fn load(more_flags: c_int) -> Result<Self, libloading::Error> {
        // SAFETY: libpmix's initialisers have no preconditions. Its plugins need its symbols.
        let open =
            |path: &Path| unsafe { Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL | more_flags) };
        // Open MPI 5 says where its own libraries are.
        let own =
            std::env::var_os("OMPI_LIBDIR_LOC").map(|folder| Path::new(&folder).join(LIBRARY));
        let library =
            own.and_then(|path| open(&path).ok()).map_or_else(|| open(LIBRARY.as_ref()), Ok)?;
        // SAFETY: each field has its function's type, and the library is never unloaded.
        let api = unsafe {
            Self {
                init: *library.get(b"PMIx_Init\0")?,
                put: *library.get(b"PMIx_Put\0")?,
                commit: *library.get(b"PMIx_Commit\0")?,
                fence: *library.get(b"PMIx_Fence_nb\0")?,
                get: *library.get(b"PMIx_Get\0")?,
                abort: *library.get(b"PMIx_Abort\0")?,
                finalize: *library.get(b"PMIx_Finalize\0")?,
                describe: *library.get(b"PMIx_Error_string\0")?,
            }
        };
        std::mem::forget(library);
        Ok(api)
    }
}

pub(super) struct Pmix {
    api: Api,
    me: Process,
    size: usize,
}

impl Pmix {
    pub(super) fn connect() -> Result<Self> {
        Self::start(Api::load(0).map_err(|error| {
            Error::startup(format!(
                "PMIX_RANK is set, so the launcher speaks PMIx, but {error}; install libpmix, or \
                 put its folder on LD_LIBRARY_PATH"
            ))
        })?)
    }

    /// A further hold on the connection that MPI has made, if it did so through the shared library.
    #[cfg(feature = "mpi")]
    pub(super) fn borrow() -> Option<Borrowed> {
        const RTLD_NOLOAD: c_int = 4;
        Self::start(Api::load(RTLD_NOLOAD).ok()?).ok().map(Borrowed)
    }

    fn start(api: Api) -> Result<Self> {
        let mut pmix = Self { api, me: Process { namespace: [0; 256], rank: 0 }, size: 0 };
        // SAFETY: `me` is writable, and there are no options.
        let status = unsafe { (pmix.api.init)(&mut pmix.me, null(), 0) };
        pmix.check("PMIx_Init", status)?;
        let size =
            pmix.fetch(RANK_WILDCARD, "pmix.job.size", &[])?.try_into().map(u32::from_ne_bytes);
        pmix.size = size.map_err(|_| Error::startup("PMIx gives no job size"))? as usize;
        Ok(pmix)
    }

    /// A text that the launcher has stored about the job.
    pub(super) fn job_text(&self, key: &str) -> Option<String> {
        self.known_text(RANK_WILDCARD, key)
    }

    /// A text that the launcher has stored about this rank.
    pub(super) fn own_text(&self, key: &str) -> Option<String> {
        self.known_text(self.me.rank, key)
    }

    fn known_text(&self, rank: u32, key: &str) -> Option<String> {
        // Without the option, the call would wait for the key to appear.
        String::from_utf8(self.fetch(rank, key, &[Info::switch("pmix.optional")]).ok()?).ok()
    }

    /// The bytes of a number, a text or a byte object.
    fn fetch(&self, rank: u32, key: &str, options: &[Info]) -> Result<Vec<u8>> {
        let (owner, key) = (Process { rank, ..self.me }, CString::new(key).map_err(Error::user)?);
        let (first, mut found) = (options.first().map_or(null(), ptr::from_ref), null_mut());
        // SAFETY: all pointers are valid for the call, which blocks.
        let status =
            unsafe { (self.api.get)(&owner, key.as_ptr(), first, options.len(), &mut found) };
        self.check("PMIx_Get", status)?;
        // SAFETY: `kind` says which field is set. The value and what it points to come from
        // `malloc`, and are now ours.
        unsafe {
            let (bytes, owned) = match found.as_ref() {
                Some(Value { kind: UINT32, data }) => {
                    (data.number.to_ne_bytes().into(), null_mut())
                }
                Some(Value { kind: STRING, data }) if !data.text.is_null() => {
                    (CStr::from_ptr(data.text).to_bytes().into(), data.text.cast())
                }
                Some(Value { kind: BYTE_OBJECT, data }) if !data.bytes.start.is_null() => {
                    let Bytes { start, length } = data.bytes;
                    (std::slice::from_raw_parts(start, length).into(), start.cast())
                }
                _ => (Vec::new(), null_mut()),
            };
            free(owned);
            free(found.cast());
            Ok(bytes)
        }
    }

    fn check(&self, call: &str, status: c_int) -> Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: it gives a static string for any number.
        let cause = unsafe { CStr::from_ptr((self.api.describe)(status)) }.to_string_lossy();
        Err(Error::startup(format!("PMIX_RANK is set, but {call} failed with {cause}")))
    }
}

/// A hold on PMIx that ends when it is dropped.
#[cfg(feature = "mpi")]
pub(super) struct Borrowed(pub(super) Pmix);

#[cfg(feature = "mpi")]
impl Drop for Borrowed {
    fn drop(&mut self) {
        self.0.close(false);
    }
}

/// What must live until a fence ends, which may be after its caller has given up.
struct Fence {
    everyone: Process,
    option: Info,
    report: Sender<c_int>,
}

extern "C" fn end_fence(status: c_int, fence: *mut c_void) {
    // SAFETY: this is the box that `fence` gave away, and it comes back once.
    let fence = unsafe { Box::from_raw(fence.cast::<Fence>()) };
    let _ = fence.report.send(status);
}

impl Store for Pmix {
    fn rank_and_size(&self) -> (usize, usize) {
        (self.me.rank as usize, self.size)
    }

    fn put(&mut self, key: &str, value: &[u8], _: Instant) -> Result<()> {
        let key = CString::new(key).map_err(Error::user)?;
        let bytes = Bytes { start: value.as_ptr().cast_mut(), length: value.len() };
        let value = Value { kind: BYTE_OBJECT, data: Data { bytes } };
        // SAFETY: the call copies the key and the bytes.
        self.check("PMIx_Put", unsafe { (self.api.put)(SCOPE_GLOBAL, key.as_ptr(), &value) })?;
        // SAFETY: the library is initialised.
        self.check("PMIx_Commit", unsafe { (self.api.commit)() })
    }

    fn fence(&mut self, deadline: Instant) -> Result<()> {
        let (report, reports) = crossbeam_channel::bounded(1);
        let everyone = Process { rank: RANK_WILDCARD, ..self.me };
        let fence = Fence { everyone, option: Info::switch("pmix.collect"), report };
        let fence = Box::into_raw(Box::new(fence));
        // SAFETY: the box lives until `end_fence`.
        let status = unsafe {
            let (everyone, option) = (&raw const (*fence).everyone, &raw const (*fence).option);
            (self.api.fence)(everyone, 1, option, 1, end_fence, fence.cast())
        };
        if status != SUCCESS {
            // The library calls back only after that status.
            end_fence(if status == OPERATION_SUCCEEDED { SUCCESS } else { status }, fence.cast());
        }
        self.check("PMIx_Fence", reports.recv_deadline(deadline).map_err(|_| overdue())?)
    }

    fn get(&mut self, rank: usize, key: &str, _: Instant) -> Result<Vec<u8>> {
        self.fetch(rank as u32, key, &[])
    }

    fn close(&mut self, must_abort: bool) {
        // SAFETY: the library is initialised, and null pointers mean "all ranks" and "no options".
        unsafe {
            match must_abort {
                true => (self.api.abort)(1, c"the job could not start".as_ptr(), null(), 0),
                false => (self.api.finalize)(null(), 0),
            }
        };
    }
}
