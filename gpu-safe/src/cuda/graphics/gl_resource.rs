//! Registering and mapping an OpenGL object.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::{iter, ptr};

use gpu_sys::cuda::{CUgraphicsResource, Cuda};

use crate::backend::cuda::{CudaContext, DriverObject};
use crate::error::{Result, ensure, log_failure};
use crate::memory::{Block, Memory};
use crate::order::{Mode, Use};
use crate::{Context, Event, Feature, Stream};

/// The driver needs the object's OpenGL context to be current for each call, so it stays on one thread.
pub(super) struct GlResource {
    /// It is leaked if the object may still be in use.
    registration: ManuallyDrop<DriverObject>,
    is_mapped: bool,
    /// The user has kept the mapped memory.
    has_escaped: bool,
    /// After the last unmap.
    unmapped: Option<Event>,
    pub(super) context: Context,
    _this_thread: PhantomData<*const ()>,
}

/// A mapped object. Dropping it unmaps that, also in a panic.
pub(super) struct GlMap<'a> {
    resource: &'a mut GlResource,
    stream: &'a Stream,
    /// The memory that the user has been given, whose work the unmap must follow.
    block: Option<Arc<Block>>,
    has_ended: bool,
}

impl GlResource {
    /// # Safety
    /// If `register` succeeds, it has written a new resource.
    pub(super) unsafe fn new(
        context: &Context,
        register: impl FnOnce(&Cuda, &mut CUgraphicsResource) -> Result<(), gpu_sys::Error>,
    ) -> Result<Self> {
        let (cuda, mut handle) = (context.cuda_with_feature(Feature::OpenGl)?, ptr::null_mut());
        // SAFETY: `cuGraphicsUnregisterResource` undoes the registration.
        let registration = unsafe {
            DriverObject::new(
                &cuda,
                |cu| register(cu, &mut handle).map(|()| handle as u64),
                |cu, handle| cu.cuGraphicsUnregisterResource(handle as CUgraphicsResource),
            )
        };
        let hint =
            "could not register an OpenGL object, whose context must be current and on this card";
        Ok(Self {
            registration: ManuallyDrop::new(registration.map_err(|error| error.during(hint))?),
            is_mapped: false,
            has_escaped: false,
            unmapped: None,
            context: context.clone(),
            _this_thread: PhantomData,
        })
    }

    pub(super) fn handle(&self) -> CUgraphicsResource {
        self.registration.handle as CUgraphicsResource
    }

    pub(super) fn cuda(&self) -> &Arc<CudaContext> {
        &self.registration.cuda
    }

    /// Later work on `stream` comes after OpenGL's work so far, and after that of the last map.
    pub(super) fn map<'a>(&'a mut self, stream: &'a Stream) -> Result<GlMap<'a>> {
        let timeline = stream.ensure_not_recording("mapping an OpenGL object")?;
        stream
            .context()
            .ensure_owns(&self.context, "OpenGL object")?;
        ensure!(
            !self.is_mapped,
            InvalidInput,
            "this OpenGL object is still mapped, because its last unmap failed"
        );
        stream.wait_for(&self.unmapped)?;
        timeline.submit(iter::empty(), Mode::MayBlock, |_| {
            // SAFETY: the list of one is a temporary, and the stream is borrowed. Whoever registered the object
            // keeps its context current on this thread.
            (self.cuda()).call(|cu| unsafe {
                cu.cuGraphicsMapResources(1, &mut self.handle(), timeline.handle().0 as _)
            })
        })?;
        self.is_mapped = true;
        Ok(GlMap {
            resource: self,
            stream,
            block: None,
            has_ended: false,
        })
    }
}

impl GlMap<'_> {
    pub(super) fn resource(&self) -> &GlResource {
        self.resource
    }

    /// Makes work on `memory`, which is the mapped object's, come between the map and the unmap.
    pub(super) fn lend(&mut self, memory: &mut Memory) {
        memory.is_on_loan = true;
        self.block = memory.block().cloned();
        self.block
            .iter()
            .for_each(|block| self.stream.log_foreign_write(block));
    }

    /// Unmaps the object. What was [lent](Self::lend) must have been dropped.
    pub(super) fn end(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.has_ended, true) {
            return Ok(());
        }
        self.resource.has_escaped = self.block.iter().any(|block| Arc::strong_count(block) > 1);
        ensure!(
            !self.resource.has_escaped,
            InvalidInput,
            "the mapped memory was moved out of its closure, or a texture of it was leaked, so the OpenGL object stays \
             mapped for good"
        );
        let (resource, timeline) = (&mut *self.resource, self.stream.timeline());
        // A map guard that was leaked has a copy, and must not keep the object from being unmapped.
        let work = self
            .block
            .iter()
            .flat_map(|block| block.history().unfinished());
        work.into_iter()
            .try_for_each(|(other, epoch)| timeline.order_after(&other, epoch))?;
        timeline.submit(iter::empty::<Use<'_>>(), Mode::MayBlock, |_| {
            // SAFETY: as for the map. The stream is ordered after all work on the memory, and no more can come.
            (resource.cuda()).call(|cu| unsafe {
                cu.cuGraphicsUnmapResources(1, &mut resource.handle(), timeline.handle().0 as _)
            })
        })?;
        (resource.is_mapped, resource.unmapped) = (false, Some(self.stream.record_or_defer()));
        Ok(())
    }
}

impl Drop for GlMap<'_> {
    fn drop(&mut self) {
        log_failure("unmap an OpenGL object", self.end());
    }
}

impl Drop for GlResource {
    fn drop(&mut self) {
        // After a failure, only the whole context's work is sure to cover that on the object.
        let is_idle = !self.is_mapped
            && self
                .unmapped
                .iter()
                .all(|event| event.wait_for_completion().is_ok());
        let waited = if is_idle {
            Ok(())
        } else {
            self.context.parts().timelines.synchronize()
        };
        if waited.is_ok() && !self.has_escaped {
            // SAFETY: this is the registration's last use, and the work on the object is complete.
            unsafe { ManuallyDrop::drop(&mut self.registration) };
        }
        log_failure("wait to unregister an OpenGL object", waited);
    }
}
