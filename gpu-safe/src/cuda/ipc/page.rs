//! A counter in a page of host memory that several processes map.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering};

/// The mapping is a whole page, whatever the system's page size is.
pub(super) const BYTES: usize = 4096;
/// A file that shrank would make each access to its mapping a bus error.
const SEALS: libc::c_int = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;

pub(super) struct CounterPage {
    file: File,
    start: NonNull<AtomicU64>,
}

// SAFETY: the page is used only as an atomic, and can be unmapped on any thread.
unsafe impl Send for CounterPage {}
// SAFETY: as for `Send`.
unsafe impl Sync for CounterPage {}

fn checked(status: libc::c_int) -> io::Result<libc::c_int> {
    if status < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(status)
    }
}

impl CounterPage {
    /// A counter at zero.
    pub(super) fn new() -> io::Result<Self> {
        let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
        // SAFETY: the name is a C string, and a descriptor that the call returns is new.
        let file = unsafe {
            File::from_raw_fd(checked(libc::memfd_create(
                c"gpu-safe-event".as_ptr(),
                flags,
            ))?)
        };
        file.set_len(BYTES as u64)?;
        // SAFETY: this command takes an integer.
        checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, SEALS) })?;
        Self::open(file.into())
    }

    /// Refuses any file that [`new`](Self::new) could not have made.
    pub(super) fn open(fd: OwnedFd) -> io::Result<Self> {
        let file = File::from(fd);
        // SAFETY: this command takes no argument.
        let seals = checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GET_SEALS) })?;
        if seals & SEALS != SEALS || file.metadata()?.len() != BYTES as u64 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the system chooses an address that nothing else has.
        let start = unsafe {
            libc::mmap(
                ptr::null_mut(),
                BYTES,
                access,
                libc::MAP_SHARED,
                file.as_raw_fd(),
                0,
            )
        };
        let start = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED);
        Ok(Self {
            start: start.ok_or_else(io::Error::last_os_error)?,
            file,
        })
    }

    pub(super) fn export(&self) -> io::Result<OwnedFd> {
        self.file.try_clone().map(OwnedFd::from)
    }

    pub(super) fn start(&self) -> NonNull<u8> {
        self.start.cast()
    }

    pub(super) fn value(&self) -> u64 {
        // SAFETY: the page is mapped while `self` lives, its file can't shrink, and any bits are a value.
        unsafe { self.start.as_ref() }.load(Ordering::Acquire)
    }
}

impl Drop for CounterPage {
    fn drop(&mut self) {
        // SAFETY: `self` owns the mapping, and this is its last use.
        unsafe { libc::munmap(self.start.as_ptr().cast(), BYTES) };
    }
}
