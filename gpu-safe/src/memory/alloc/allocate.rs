//! Making buffers.

use std::mem::MaybeUninit;
use std::sync::Arc;

use bytemuck::Pod;

use super::policy::{Kind, Request};
use crate::backend::Feature;
use crate::context::Context;
use crate::error::{Error, ErrorKind, Rejected, Result, error, log_failure};
use crate::memory::{
    Block, Buffer, BufferOptions, CacheStats, Memory, Origin, Readable, Span, byte_size,
};

use crate::stream::Stream;

impl Stream {
    /// A buffer that holds a copy of `host`. See [`write`](Self::write) for when it returns.
    ///
    /// # Errors
    ///
    /// As for [`uninit`](Self::uninit).
    pub fn upload<T: Pod>(&self, host: &[T]) -> Result<Buffer<T>> {
        Ok(self.init_write(self.uninit(host.len())?, host)?)
    }

    /// A buffer of `len` elements whose bytes are all zero.
    ///
    /// # Errors
    ///
    /// As for [`uninit`](Self::uninit).
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        self.init_zeros(self.uninit(len)?)
    }

    /// A buffer with nothing in it yet, which can be written but not read.
    ///
    /// [`init_write`](Self::init_write), [`init_copy`](Self::init_copy) and
    /// [`init_fill`](Self::init_fill) turn it into a `Buffer<T>`, and so does
    /// [`assume_init`](Buffer::assume_init) after a kernel has written it.
    ///
    /// # Errors
    ///
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the device is full even after its caches
    /// are emptied, or the size is above
    /// [`max_allocation_bytes`](crate::Limits::max_allocation_bytes);
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the size is above `isize::MAX` bytes.
    ///
    /// # Examples
    ///
    /// ```
    /// # let stream = gpu_safe::Context::global()?.stream()?;
    /// let sevens = stream.init_fill(stream.uninit::<u16>(3)?, 7)?;
    /// assert_eq!(stream.download(&sevens)?, [7, 7, 7]);
    /// # Ok::<(), gpu_safe::Error>(())
    /// ```
    #[doc(
        alias = "cuMemAlloc",
        alias = "cuMemAllocAsync",
        alias = "clCreateBuffer",
        alias = "alloc"
    )]
    #[inline]
    pub fn uninit<T: Pod>(&self, len: usize) -> Result<Buffer<MaybeUninit<T>>> {
        self.uninit_with(len, BufferOptions::new())
    }

    /// As [`uninit`](Self::uninit), with options.
    ///
    /// # Errors
    ///
    /// As for [`uninit`](Self::uninit), and [`Unsupported`](crate::ErrorKind::Unsupported) for unified
    /// memory on a device without [`Feature::UnifiedMemory`].
    #[inline]
    pub fn uninit_with<T: Pod>(
        &self,
        len: usize,
        options: BufferOptions,
    ) -> Result<Buffer<MaybeUninit<T>>> {
        self.allocate(byte_size::<T>(len)?, options)
            .map(Buffer::new)
    }

    /// Initialises a buffer with all of `host`, which must be as long.
    ///
    /// # Errors
    ///
    /// As for [`write`](Self::write). The error gives `buffer` back.
    pub fn init_write<T: Pod>(
        &self,
        buffer: Buffer<MaybeUninit<T>>,
        host: &[T],
    ) -> Result<Buffer<T>, Rejected<Buffer<MaybeUninit<T>>>> {
        self.initialise(buffer, |all| self.write(all, host))
    }

    /// Initialises a buffer with all of `src`, which must be as long.
    ///
    /// # Errors
    ///
    /// As for [`copy`](Self::copy). The error gives `buffer` back.
    pub fn init_copy<'a, T: Pod>(
        &self,
        buffer: Buffer<MaybeUninit<T>>,
        src: impl Readable<'a, T>,
    ) -> Result<Buffer<T>, Rejected<Buffer<MaybeUninit<T>>>> {
        self.initialise(buffer, |all| self.copy(all, src))
    }

    /// Initialises every element of a buffer with `value`.
    ///
    /// # Errors
    ///
    /// As for [`fill`](Self::fill). The error gives `buffer` back.
    pub fn init_fill<T: Pod>(
        &self,
        buffer: Buffer<MaybeUninit<T>>,
        value: T,
    ) -> Result<Buffer<T>, Rejected<Buffer<MaybeUninit<T>>>> {
        self.initialise(buffer, |all| self.fill(all, value))
    }

    /// As `init_fill` with zero, without an element on the stack: one may be of any size.
    pub(crate) fn init_zeros<T: Pod>(&self, buffer: Buffer<MaybeUninit<T>>) -> Result<Buffer<T>> {
        Ok(self.initialise(buffer, |all| self.fill_bytes(all.bytes(), &[0]))?)
    }

    pub(in crate::memory) fn initialise<T: Pod>(
        &self,
        mut buffer: Buffer<MaybeUninit<T>>,
        write_all: impl FnOnce(&mut Buffer<MaybeUninit<T>>) -> Result<()>,
    ) -> Result<Buffer<T>, Rejected<Buffer<MaybeUninit<T>>>> {
        let written =
            write_all(&mut buffer).and_then(|()| self.zero_if_only_recorded(&buffer.memory));
        match written {
            Ok(()) => Ok(Buffer::new(buffer.memory)),
            Err(error) => Err(Rejected::new(error, buffer)),
        }
    }

    /// A recorded write has not run yet, and the buffer that it initialises may be read before it
    /// does.
    #[inline]
    fn zero_if_only_recorded(&self, memory: &Memory) -> Result<()> {
        let (Some(recorder), Some(block)) = (self.recorder(), memory.block()) else {
            return Ok(());
        };
        // A buffer that already has values keeps them: earlier commands may read them.
        if memory.was_initialised
            || memory.temporary().is_some_and(|one| recorder.owns(one))
            || recorder.defer_zeroing(block, memory.bytes())?
        {
            return Ok(());
        }
        self.zero_block(block, memory.bytes())
    }

    /// Zeroes the first `bytes` of a block at once, also if this stream is recording.
    pub(crate) fn zero_block(&self, block: &Arc<Block>, bytes: usize) -> Result<()> {
        Memory::with_block(self.origin(), block, bytes, |memory| {
            self.underlying().fill_bytes(Span::whole(memory), &[0])
        })
    }

    /// `bytes` is at most `isize::MAX`.
    #[inline]
    pub(crate) fn allocate(&self, bytes: usize, options: BufferOptions) -> Result<Memory> {
        self.timeline().health().check()?;
        let origin = self.origin();
        let block = match self.recorder() {
            _ if bytes == 0 => self.ensure_possible(0, options.kind()).map(|()| None)?,
            None => Some(self.take_block_for(origin, bytes, options)?),
            Some(recorder) => {
                self.ensure_possible(bytes, options.kind())?;
                let temporary = recorder.temporary(bytes, options)?;
                let memory = Memory::of_temporary(origin.clone(), temporary, options);
                return recorder
                    .register_buffer(Span::whole(&memory))
                    .map(|()| memory);
            }
        };
        Ok(Memory::new(origin.clone(), block, bytes, options))
    }

    pub(crate) fn take_block(&self, bytes: usize, options: BufferOptions) -> Result<Arc<Block>> {
        self.take_block_for(self.origin(), bytes, options)
    }

    #[inline]
    fn take_block_for(
        &self,
        origin: &Origin,
        bytes: usize,
        options: BufferOptions,
    ) -> Result<Arc<Block>> {
        let request = Request {
            bytes,
            kind: options.kind(),
        };
        match origin.take_cached(request) {
            Some(block) => Ok(block),
            None => self.take_from_heap(request),
        }
    }

    fn ensure_possible(&self, bytes: usize, kind: Kind) -> Result<()> {
        if kind == Kind::Unified {
            self.context().device().require(Feature::UnifiedMemory)?;
        }
        let max = self.context().device().limits().max_allocation_bytes();
        if bytes > max {
            let cause = error!(OutOfMemory, "the largest buffer is {max} bytes");
            return Err(self.context().explain_out_of_memory(bytes, cause));
        }
        Ok(())
    }

    fn take_from_heap(&self, request: Request) -> Result<Arc<Block>> {
        let (context, heap) = (self.context(), &self.context().memory().heap);
        self.ensure_possible(request.bytes, request.kind)?;
        if let Some(block) = self
            .origin()
            .cache()
            .and_then(|cache| heap.reuse(cache, request))
        {
            return Ok(block);
        }
        let is_full = |error: &Error| error.kind() == ErrorKind::OutOfMemory;
        match heap.grow(self.timeline(), request, false) {
            Err(error) if is_full(&error) => {}
            other => return other,
        }
        context.trim_device_caches();
        heap.grow(self.timeline(), request, true).map_err(|error| {
            if !is_full(&error) {
                return error;
            }
            // The attempt may have taken the last of the device's memory before it failed.
            heap.trim();
            context.explain_out_of_memory(request.bytes, error)
        })
    }
}

impl Context {
    #[cold]
    pub(in crate::memory) fn explain_out_of_memory(&self, asked: usize, cause: Error) -> Error {
        let (device, stats) = (self.device(), self.cache_stats());
        let (total, live, reserved) = (
            device.memory_bytes(),
            stats.live_bytes(),
            stats.reserved_bytes(),
        );
        let free = self
            .free_bytes()
            .ok()
            .flatten()
            .map_or(String::new(), |free| format!(", of which {free} are free"));
        cause.during(format_args!(
            "could not allocate {asked} bytes: {device} has {total}{free}, and this context's \
         live buffers hold {live} of the {reserved} that it has reserved"
        ))
    }

    /// Calls `allocate`, for memory that is no part of the heap. If the device is full, it empties the
    /// caches and calls it again.
    pub(crate) fn retry_if_full<R>(&self, allocate: impl Fn() -> Result<R>) -> Result<R> {
        allocate().or_else(|error| {
            if error.kind() != ErrorKind::OutOfMemory {
                return Err(error);
            }
            self.trim_device_caches();
            allocate()
        })
    }

    /// Empties every cache that draws on this device's memory.
    pub(crate) fn trim_device_caches(&self) {
        self.with_siblings()
            .iter()
            .for_each(|context| log_failure("trim a cache", context.trim()));
    }

    /// How much device memory the context has, and how well its cache is doing.
    pub fn cache_stats(&self) -> CacheStats {
        self.memory().heap.stats()
    }

    /// Gives all cached device memory and cached page-locked memory back to the driver. Blocks
    /// until the work that was using it is complete.
    ///
    /// On CUDA, free memory that shares a mapped chunk with a live buffer stays.
    ///
    /// An allocation that finds the device full does this by itself. Call it to make room for
    /// another library or process.
    ///
    /// # Errors
    ///
    /// Only [those that any call can give](crate::ErrorKind#errors-that-any-call-can-give).
    ///
    /// # Examples
    ///
    /// ```
    /// # let context = gpu_safe::Context::new(&gpu_safe::Device::best()?)?;
    /// drop(context.stream()?.zeros::<u8>(1 << 20)?);
    /// context.trim()?;
    /// assert_eq!(context.cache_stats().reserved_bytes(), 0);
    /// # Ok::<(), gpu_safe::Error>(())
    /// ```
    pub fn trim(&self) -> Result<()> {
        let parts = self.parts();
        parts.health.check()?;
        let memory = self.memory();
        memory.heap.trim();
        // Other threads may be handing memory to the streams, and then freeing what those kept.
        parts.timelines.releases.wait_for_zero();
        parts.timelines.drain()?;
        parts.timelines.releases.wait_for_zero();
        memory.pinned.trim();
        memory.staging.trim();
        parts.backend.trim_pool()
    }

    /// The device's free bytes, if the driver tells: CUDA does and OpenCL doesn't. What the cache
    /// holds counts as used.
    ///
    /// # Errors
    ///
    /// Only [those that any call can give](crate::ErrorKind#errors-that-any-call-can-give).
    #[doc(alias = "cuMemGetInfo")]
    pub fn free_bytes(&self) -> Result<Option<u64>> {
        self.parts().backend.free_bytes()
    }
}
