//! A context of one device, and reading the driver's statuses.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::Arc;

use gpu_sys::opencl::*;
use once_cell::sync::OnceCell;

use super::in_flight::InFlight;
use super::{ClDevice, exit};
use crate::backend::{
    Backend, Graphs, HandleOwner, Health, Priority, Sampler, StreamHandle, Streams,
};
use crate::error::{Error, ErrorKind, Result, error, log_failure};
use crate::process;

pub(crate) struct ClContext {
    pub(super) device: Arc<ClDevice>,
    /// The `cl_context`.
    handle: usize,
    health: Arc<Health>,
    /// A private queue for the map, unmap and migrate commands that allocation needs.
    allocation_queue: OnceCell<StreamHandle>,
    pub(super) in_flight: Arc<InFlight>,
    /// The error of the first command whose own event has shown a failure.
    failed_command: OnceCell<Error>,
    /// Whether the driver tells when it has deleted a buffer.
    pub(super) reports_deletion: OnceCell<bool>,
    /// The `cl_sampler`s that have been needed, by [`Sampler::index`].
    pub(super) samplers: [OnceCell<usize>; Sampler::COUNT],
    _owner: HandleOwner,
}

/// What NVIDIA's driver returns after a kernel has touched memory that it may not.
const NVIDIA_ILLEGAL_ACCESS: cl_int = -9999;

fn kind_of(error: gpu_sys::Error) -> ErrorKind {
    match error.status() {
        None => ErrorKind::Unsupported,
        Some(CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_HOST_MEMORY | CL_INVALID_BUFFER_SIZE) => {
            ErrorKind::OutOfMemory
        }
        // Our queues are always valid, unless the driver has given up on them.
        Some(
            CL_INVALID_COMMAND_QUEUE
            | CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST
            | NVIDIA_ILLEGAL_ACCESS,
        ) => ErrorKind::DeviceFault,
        Some(CL_OUT_OF_RESOURCES) if matches!(error.function(), "clFinish" | "clWaitForEvents") => {
            ErrorKind::DeviceFault
        }
        Some(CL_OUT_OF_RESOURCES)
            if matches!(
                error.function(),
                "clCreateBuffer" | "clCreateImage" | "clEnqueueMigrateMemObjects"
            ) =>
        {
            ErrorKind::OutOfMemory
        }
        Some(_) => ErrorKind::Driver,
    }
}

impl ClContext {
    pub(super) fn create(device: Arc<ClDevice>) -> Result<Self> {
        let properties = [
            CL_CONTEXT_PLATFORM as cl_context_properties,
            device.platform as cl_context_properties,
            0,
        ];
        // SAFETY: the properties end in zero, and the list of one device is a temporary of this
        // call.
        let handle = device
            .enter(|cl| unsafe {
                cl.clCreateContext(properties.as_ptr(), 1, &device.id(), None, ptr::null_mut())
            })
            .map_err(|error| Error::from_driver(kind_of(error), error))?;
        // SAFETY: the context has just been made for this device.
        Ok(unsafe { Self::new(device, handle, HandleOwner::default()) })
    }

    /// # Safety
    /// The result takes over a reference to `handle`, which has `device` among its devices.
    pub(crate) unsafe fn new(
        device: Arc<ClDevice>,
        handle: cl_context,
        owner: HandleOwner,
    ) -> Self {
        let in_flight = Arc::default();
        if device.quirks.crashes_at_exit {
            exit::watch(&in_flight);
        }
        Self {
            in_flight,
            failed_command: OnceCell::new(),
            reports_deletion: OnceCell::new(),
            samplers: Default::default(),
            device,
            handle: handle as usize,
            health: Arc::default(),
            allocation_queue: OnceCell::new(),
            _owner: owner,
        }
    }

    pub(crate) fn handle(&self) -> cl_context {
        self.handle as cl_context
    }

    #[inline]
    pub(crate) fn call<R>(
        &self,
        calls: impl FnOnce(&'static OpenCl) -> Result<R, gpu_sys::Error>,
    ) -> Result<R> {
        process::ensure_not_fork()?;
        self.device
            .enter(calls)
            .map_err(|error| self.convert(error))
    }

    pub(super) fn convert(&self, error: gpu_sys::Error) -> Error {
        self.health.convert_error(kind_of(error), error)
    }

    /// The specification leaves open what a context can do after a command has failed, so it is lost.
    #[cold]
    pub(super) fn record_failed_command(&self, status: cl_int) -> Error {
        let fault = || {
            self.health
                .record_fault(error!(DeviceFault, "a command ended with status {status}"))
        };
        self.failed_command.get_or_init(fault).clone()
    }

    #[inline]
    pub(super) fn ensure_no_failed_command(&self) -> Result<()> {
        self.failed_command.get().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn has_version(&self, major: u32, minor: u32) -> bool {
        self.device.version >= (major, minor)
    }

    pub(super) fn allocation_queue(&self) -> Result<cl_command_queue> {
        self.allocation_queue
            .get_or_try_init(|| self.create_stream(Priority::Normal, false))
            .map(|queue| queue.0 as _)
    }
}

impl Backend for ClContext {
    fn health(&self) -> &Arc<Health> {
        &self.health
    }

    fn orders_whole_allocations(&self) -> bool {
        !self.device.quirks.shares_buffers_between_queues
    }
}

// `cl_khr_command_buffer` is provisional and rare, so the core replays the commands itself.
impl Graphs for ClContext {}

impl Drop for ClContext {
    fn drop(&mut self) {
        if process::is_fork() {
            return;
        }
        self.in_flight.clear();
        for sampler in self.samplers.iter().filter_map(OnceCell::get) {
            // SAFETY: this is the context's last use of it.
            log_failure("release a sampler", unsafe {
                self.release_sampler(*sampler)
            });
        }
        if let Some(queue) = self.allocation_queue.take() {
            // SAFETY: only `self` has used the queue.
            log_failure("release a queue", unsafe { self.destroy_stream(queue) });
        }
        log_failure(
            "release a context",
            // SAFETY: `self` owns this reference to the context.
            self.call(|cl| unsafe { cl.clReleaseContext(self.handle()) }),
        );
    }
}
