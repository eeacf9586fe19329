//! Sub-buffers, which is how a kernel is given part of a buffer. Making one costs as much as a
//! launch, so they are kept until their buffer is freed.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::{Arc, Mutex};

use gpu_sys::opencl::*;

use crate::backend::{MemHandle, Place};
use crate::error::{Error, ErrorKind, log_failure};
use crate::threads::lock;

/// Past this many all are dropped, and those still wanted are made again.
const MOST_VIEWS: usize = 1024;

/// By buffer, offset and size.
#[derive(Default)]
pub(super) struct Views(Mutex<BTreeMap<(u64, usize, usize), Arc<View>>>);

/// One reference to a sub-buffer. An enqueued launch holds its own.
pub(super) struct View {
    cl: &'static OpenCl,
    handle: usize,
}

impl View {
    pub(super) fn handle(&self) -> cl_mem {
        self.handle as cl_mem
    }
}

impl Drop for View {
    fn drop(&mut self) {
        // SAFETY: `self` owns the reference.
        let released = unsafe { self.cl.clReleaseMemObject(self.handle()) };
        log_failure("release a sub-buffer", released.map_err(|cause| Error::from_driver(ErrorKind::Driver, cause)));
    }
}

impl Views {
    /// # Safety
    /// The memory is alive.
    pub(super) unsafe fn get(
        &self,
        cl: &'static OpenCl,
        place: Place,
        bytes: usize,
    ) -> Result<Arc<View>, gpu_sys::Error> {
        let (mut views, key) = (lock(&self.0), (place.memory.0, place.offset, bytes));
        if let Some(view) = views.get(&key) {
            return Ok(view.clone());
        }
        if views.len() >= MOST_VIEWS {
            views.clear();
        }
        let region = cl_buffer_region { origin: place.offset, size: bytes };
        // SAFETY: the caller keeps the memory alive, and the region outlives the call.
        let handle = unsafe {
            cl.clCreateSubBuffer(place.memory.0 as _, 0, CL_BUFFER_CREATE_TYPE_REGION, ptr::from_ref(&region).cast())?
        };
        Ok(views.entry(key).or_insert(Arc::new(View { cl, handle: handle as usize })).clone())
    }

    /// Drops the sub-buffers of memory that is about to be freed.
    pub(super) fn forget(&self, memory: MemHandle) {
        let mut views = lock(&self.0);
        while let Some((&key, _)) = views.range((memory.0, 0, 0)..=(memory.0, usize::MAX, usize::MAX)).next() {
            views.remove(&key);
        }
    }
}
