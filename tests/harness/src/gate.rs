//! Holding a stream until the test lets it go, which makes a race certain.

use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use gpu_safe::sys::cuda::{CUstreamWaitValue_flags, Cuda};
use gpu_safe::sys::opencl::{CL_COMPLETE, OpenCl};
use gpu_safe::{Api, Stream};

use crate::{Outcome, skip, under_checker};

/// A test that blocks on the work behind its own gate is let through after this long, and fails.
const PATIENCE: Duration = Duration::from_secs(8);

/// While it is shut, nothing that is enqueued on its stream runs. Dropping it opens it.
#[derive(Debug)]
pub struct Gate {
    open: Sender<Duration>,
    /// Gives whether the gate was opened in time.
    keeper: Option<JoinHandle<bool>>,
}

impl Gate {
    /// Waits for the stream's earlier work, and then holds it.
    pub fn hold(stream: &Stream) -> Outcome<Self> {
        stream.synchronize()?;
        Self::hold_without_waiting(stream)
    }

    /// Holds the stream after its work so far, which may still be running.
    pub fn hold_without_waiting(stream: &Stream) -> Outcome<Self> {
        skip(
            under_checker(),
            "a memory checker waits for each launch, so it can't hold a stream",
        )?;
        let release = if stream.context().device().api() == Api::Cuda {
            hold_cuda(stream)?
        } else {
            hold_opencl(stream)?
        };
        let (open, opened) = mpsc::channel();
        let keeper = thread::spawn(move || {
            let delay = opened.recv_timeout(PATIENCE);
            thread::sleep(delay.unwrap_or_default());
            release();
            delay.is_ok()
        });
        Ok(Self {
            open,
            keeper: Some(keeper),
        })
    }

    /// Opens it now. Fails if the test has been blocked behind it.
    pub fn open(self) {}

    /// Opens it a little later, so that the test can block on the work behind it meanwhile.
    pub fn open_soon(&self) {
        let _ = self.open.send(Duration::from_millis(60));
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        let _ = self.open.send(Duration::ZERO);
        let in_time = self
            .keeper
            .take()
            .is_some_and(|keeper| keeper.join().unwrap_or(false));
        assert!(
            in_time || thread::panicking(),
            "the host blocked on work behind a shut gate"
        );
    }
}

fn hold_cuda(stream: &Stream) -> Outcome<Box<dyn FnOnce() + Send>> {
    // The device may look at the flag at any time after it is set, so it is never freed.
    let flag = Box::leak(Box::new(stream.context().pinned::<u32>(1)?)).as_mut_ptr();
    let (cu, at_least) = (
        Cuda::load()?,
        CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_GEQ.0,
    );
    // SAFETY: the stream is alive, and page-locked memory has the same address on the device.
    unsafe {
        cu.cuCtxPushCurrent_v2(stream.context().cuda_handle()?)?;
        cu.cuStreamWaitValue32_v2(stream.cuda_handle()?, flag as u64, 1, at_least)?;
        cu.cuCtxPopCurrent_v2(&mut ptr::null_mut())?;
    }
    // SAFETY: the flag is aligned and lives for good, and the host uses it only through this.
    let flag = unsafe { AtomicU32::from_ptr(flag) };
    Ok(Box::new(|| flag.store(1, Ordering::SeqCst)))
}

fn hold_opencl(stream: &Stream) -> Outcome<Box<dyn FnOnce() + Send>> {
    let cl = OpenCl::load()?;
    // SAFETY: the context and the queue are alive, and the list of one event is a local.
    let event = unsafe {
        let event = cl.clCreateUserEvent(stream.context().opencl_handle()?)?;
        cl.clEnqueueBarrierWithWaitList(stream.opencl_handle()?, 1, &event, ptr::null_mut())?;
        event as usize
    };
    // SAFETY: the closure owns the event.
    Ok(Box::new(move || unsafe {
        cl.clSetUserEventStatus(event as _, CL_COMPLETE)
            .and_then(|()| cl.clReleaseEvent(event as _))
            .expect("a user event");
    }))
}
