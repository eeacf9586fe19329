//! Buffers over host memory that they own.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use bytemuck::Pod;

use crate::backend::{Place, Placement};
use crate::error::{Rejected, Result};
use crate::memory::alloc::block::queue_callback;
use crate::memory::{Block, Buffer, BufferOptions, Release};
use crate::stream::Stream;

/// A boxed value, as a pointer so that moving it says nothing of who uses what it holds. Dropping this
/// leaks the value.
struct Owner<H>(NonNull<H>);

// SAFETY: it stands for a `Box<H>`.
unsafe impl<H: Send> Send for Owner<H> {}
// SAFETY: a shared reference to it gives no access to the value.
unsafe impl<H> Sync for Owner<H> {}

impl<H> Owner<H> {
    /// # Safety
    /// Nothing uses the value any more, and no other `Owner` of it is used again.
    unsafe fn into_inner(self) -> H {
        // SAFETY: the pointer came from a box, which the caller says is ours alone.
        *unsafe { Box::from_raw(self.0.as_ptr()) }
    }
}

impl Stream {
    /// A buffer with the elements of `host`, which it takes: a `Vec`, a [`Pinned`](crate::Pinned), a
    /// memory map, or anything else that lends a mutable slice.
    ///
    /// Nothing is copied if the device's memory is the host's or `options` ask for
    /// [`HostVisible`](Placement::HostVisible), and the elements start at a multiple of
    /// [`pitch_alignment`](crate::Limits::pitch_alignment). Kernels count on that alignment. A memory
    /// map has it, and so does a `Vec` of a type that is declared so aligned, whose buffer you can
    /// [cast](Buffer::cast); other vectors seldom do. `host` is then dropped on a thread of the library,
    /// after the buffer and its work.
    ///
    /// In every other case, and if the driver refuses the memory, this is an [upload](Self::upload).
    ///
    /// # Errors
    ///
    /// As for [`uninit`](Self::uninit). The error gives `host` back.
    ///
    /// # Examples
    ///
    /// ```
    /// # let stream = gpu_safe::Context::global()?.stream()?;
    /// let mut host = stream.context().pinned::<u32>(3)?;
    /// host.copy_from_slice(&[1, 2, 3]);
    /// let buffer = stream.upload_owned(host, gpu_safe::BufferOptions::new())?;
    /// assert_eq!(stream.download(&buffer)?, [1, 2, 3]);
    /// # Ok::<(), gpu_safe::Error>(())
    /// ```
    #[doc(alias = "CL_MEM_USE_HOST_PTR")]
    pub fn upload_owned<T: Pod, H: AsMut<[T]> + Send + 'static>(
        &self,
        host: H,
        options: BufferOptions,
    ) -> Result<Buffer<T>, Rejected<H>> {
        let owner = NonNull::from(Box::leak(Box::new(host)));
        // SAFETY: the value is ours, and this borrow of it lasts until it is taken out of its box.
        let elements = NonNull::from(unsafe { (*owner.as_ptr()).as_mut() });
        // SAFETY: the elements are valid, and ours alone, until their owner is dropped.
        if let Some(buffer) = unsafe { self.share(elements, options, Owner(owner)) } {
            return Ok(buffer);
        }
        let upload = || {
            // SAFETY: as above.
            let elements = unsafe { elements.as_ref() };
            Ok(self.init_write(self.uninit_with(elements.len(), options)?, elements)?)
        };
        let uploaded = upload();
        // SAFETY: `share` has kept nothing, and a write doesn't use its source after it returns.
        let host = unsafe { Owner(owner).into_inner() };
        uploaded.map_err(|error| Rejected::new(error, host))
    }

    /// `None` if the device can't use the elements where they are. Nothing then has them or `owner`.
    ///
    /// # Safety
    /// `elements` are valid, and used by nothing else, until `owner`'s value is dropped.
    unsafe fn share<T: Pod, H: Send + 'static>(
        &self,
        elements: NonNull<[T]>,
        options: BufferOptions,
        owner: Owner<H>,
    ) -> Option<Buffer<T>> {
        let (context, start) = (self.context(), elements.cast::<u8>());
        let (device, bytes) = (context.device(), elements.len() * size_of::<T>());
        let is_shared = match options.placement {
            Placement::Device => device.info().shares_host_memory,
            Placement::HostVisible => true,
            Placement::Unified => false,
        };
        let is_possible = is_shared
            && (1..=device.limits().max_allocation_bytes()).contains(&bytes)
            && start
                .addr()
                .get()
                .is_multiple_of(device.limits().pitch_alignment())
            && self.ensure_not_recording("sharing host memory").is_ok();
        if !is_possible {
            return None;
        }
        // SAFETY: the back end calls this only when the driver has let go of the memory.
        let drop_owner = move || drop(unsafe { owner.into_inner() });
        let on_release = Box::new(move || queue_callback(Box::new(drop_owner)));
        let backend = context.parts().backend.clone();
        // SAFETY: the caller keeps the elements valid until `on_release` drops their owner.
        let (allocation, keeper) =
            unsafe { backend.share_host_memory(start, bytes, on_release) }.ok()?;
        let place = Place {
            memory: allocation.handle,
            offset: 0,
        };
        // SAFETY: the release names no handle.
        let block = unsafe { Block::adopt(context, place, bytes, Release::With(Box::new(keeper))) };
        let block = block.count_as_owned().with_host(allocation.host);
        block.free_promptly();
        Some(Buffer::new(context.adopt_bytes(block, options)))
    }
}
