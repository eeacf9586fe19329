//! Who releases a handle that another library made.

use std::any::Any;
use std::fmt;
use std::sync::Mutex;

use crate::error::{Rejected, Result, log_failure};
use crate::process;
use crate::sync::lock;
use crate::threads::CALLBACKS;

/// Who releases a foreign handle that is being wrapped. If wrapping fails, nothing is released.
///
/// The library needs a handle until every object made from it has been dropped and their work is
/// complete. For a context, that is when the last drop returns. A thread of the library may still
/// be waiting for an event that was awaited, so give such an event as `Owned` or `KeptBy`. A DLPack
/// tensor counts as made from the stream that exported it until its deleter has returned, which an
/// importer may call later and on another thread.
#[non_exhaustive]
pub enum Ownership {
    /// The library releases it when it no longer needs it.
    Owned,
    /// You keep it valid for as long as it is needed. On OpenCL, and for CUDA's primary context,
    /// the library takes a reference of its own, so you may release yours after the call; but host
    /// memory behind a `CL_MEM_USE_HOST_PTR` buffer must still last.
    Borrowed,
    /// Borrowed, and this value keeps it valid. The value is dropped once the handle is no longer
    /// needed, on the thread that runs callbacks.
    KeptBy(Box<dyn Any + Send>),
}

impl Ownership {
    /// Turns this into the owner of a handle if `checked` is `Ok`, and otherwise gives it back with
    /// the error.
    pub(crate) fn take<R>(self, checked: Result<R>) -> Result<(R, HandleOwner), Rejected<Self>> {
        match checked {
            Ok(value) => Ok((value, self.into_owner())),
            Err(error) => Err(Rejected::new(error, self)),
        }
    }

    pub(crate) fn into_owner(self) -> HandleOwner {
        match self {
            Self::Owned => HandleOwner::default(),
            Self::Borrowed => HandleOwner {
                is_borrowed: true,
                keep_alive: None,
            },
            Self::KeptBy(keep_alive) => HandleOwner {
                is_borrowed: true,
                keep_alive: Some(Box::new(UserKeepAlive(Mutex::new(Some(keep_alive))))),
            },
        }
    }

    /// As `take`, for a reference-counted handle. Unless the caller's reference is handed over
    /// (`Owned`), `retain` takes a new one. So the result always has a reference to release.
    pub(crate) fn take_refcounted<R>(
        self,
        checked: Result<R>,
        retain: impl FnOnce(&R) -> Result<()>,
    ) -> Result<(R, HandleOwner), Rejected<Self>> {
        let checked = checked.and_then(|value| {
            if self.is_owned() {
                Ok(value)
            } else {
                retain(&value).map(|()| value)
            }
        });
        self.take(checked).map(|(value, owner)| {
            (
                value,
                HandleOwner {
                    is_borrowed: false,
                    ..owner
                },
            )
        })
    }

    pub(crate) fn is_owned(&self) -> bool {
        matches!(self, Self::Owned)
    }
}

impl fmt::Debug for Ownership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Owned => "Owned",
            Self::Borrowed => "Borrowed",
            Self::KeptBy(_) => "KeptBy(..)",
        })
    }
}

/// Records whether the library must release a handle, and holds any `KeptBy` value. It is dropped
/// after the handle's last use. The default is an owned handle.
#[derive(Default)]
pub(crate) struct HandleOwner {
    is_borrowed: bool,
    keep_alive: Option<Box<UserKeepAlive>>,
}

impl HandleOwner {
    /// For a handle that we release, and that `value` must outlive.
    #[cfg(feature = "partitions")]
    pub(crate) fn keeping(value: impl Any + Send) -> Self {
        Self {
            is_borrowed: false,
            ..Ownership::KeptBy(Box::new(value)).into_owner()
        }
    }

    pub(crate) fn must_release(&self) -> bool {
        !self.is_borrowed
    }

    /// Whether it holds a `KeptBy` value, whose drop the user may be waiting for.
    pub(crate) fn has_keep_alive(&self) -> bool {
        self.keep_alive.is_some()
    }
}

/// The value of [`Ownership::KeptBy`]. Its destructor is the user's code, so it is dropped on the
/// callback thread. The mutex only makes it `Sync`.
struct UserKeepAlive(Mutex<Option<Box<dyn Any + Send>>>);

impl Drop for UserKeepAlive {
    fn drop(&mut self) {
        let value = lock(&self.0).take();
        if process::is_fork() {
            return std::mem::forget(value);
        }
        log_failure(
            "drop the value that keeps a handle valid",
            CALLBACKS.run(|| drop(value)),
        );
    }
}
