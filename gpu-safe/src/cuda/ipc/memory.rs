//! Buffers that are exported as file descriptors.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, OwnedFd};

use bytemuck::Pod;

use crate::backend::cuda::place_at;
use crate::backend::cuda::shareable::ShareablePages;
use crate::error::{Result, ensure, error};
use crate::memory::{Block, Memory, Release, Span, byte_size};
use crate::{Buffer, BufferOptions, Context, Feature, Placement, Stream};

/// A buffer's memory on its way to another process: a file descriptor and a size.
///
/// The descriptor stands for pages that hold this buffer and nothing else; the rest of its last page, of
/// 2 MiB, is zero. The memory lives while any process has a descriptor or a buffer of it, so an importer's
/// buffer stays valid if the exporter drops its own, exits or is killed.
///
/// ```
/// use gpu_safe::cuda::ipc::IpcMemory;
/// # let stream = gpu_safe::Context::global()?.stream()?;
/// # if !stream.context().device().supports(gpu_safe::Feature::Ipc) { return Ok(()) }
///
/// let mut numbers = stream.upload(&[1u32, 2, 3])?;
/// // SAFETY: from here on, both sides only read.
/// let (fd, bytes) = unsafe { IpcMemory::export(&stream, &mut numbers)? }.into_parts();
///
/// // In the process that has been sent both:
/// // SAFETY: these are the parts of one export.
/// let same = unsafe { IpcMemory::from_parts(fd, bytes).import::<u32>(stream.context())? };
/// assert_eq!(stream.download(&same)?, [1, 2, 3]);
/// # Ok::<(), gpu_safe::Error>(())
/// ```
#[derive(Debug)]
#[doc(
    alias = "cuMemExportToShareableHandle",
    alias = "cuMemImportFromShareableHandle"
)]
pub struct IpcMemory {
    fd: OwnedFd,
    bytes: usize,
}

fn pages_of(memory: &Memory) -> Option<&ShareablePages> {
    memory.block()?.kept_value()
}

/// A block of the first `bytes` of `pages`.
fn adopt(context: &Context, pages: ShareablePages, bytes: usize) -> Block {
    let place = place_at(pages.addresses.start as u64);
    // SAFETY: the release names no handle.
    unsafe { Block::adopt(context, place, bytes, Release::With(Box::new(pages))) }
}

/// Shareable memory of `bytes`. It is zero from `zero_from` to the end of its last page.
fn allocate(stream: &Stream, bytes: usize, zero_from: usize) -> Result<Memory> {
    let context = stream.context();
    let cuda = context.cuda_with_feature(Feature::Ipc)?;
    ensure!(
        bytes != 0,
        InvalidInput,
        "an empty buffer has no memory to export"
    );
    let pages = context.retry_if_full(|| ShareablePages::create(&cuda, bytes))?;
    let padded_bytes = pages.addresses.len();
    let block = adopt(context, pages, padded_bytes).count_as_owned();
    block.free_promptly();
    let mut memory = context.adopt_bytes(block, BufferOptions::new());
    stream.fill_bytes(Span::whole(&memory).part(zero_from, usize::MAX), &[0])?;
    memory.set_bytes(bytes);
    Ok(memory)
}

impl IpcMemory {
    /// A buffer of `len` zeros that can be [exported](Self::export) where it is.
    ///
    /// # Errors
    ///
    /// As for [`Stream::uninit`]; [`InvalidInput`](crate::ErrorKind::InvalidInput) if `len` is zero;
    /// [`Unsupported`](crate::ErrorKind::Unsupported) without [`Feature::Ipc`], or on a stream that is
    /// recording a graph.
    pub fn exportable_zeros<T: Pod>(stream: &Stream, len: usize) -> Result<Buffer<T>> {
        stream.ensure_not_recording("making an exportable buffer")?;
        allocate(stream, byte_size::<T>(len)?, 0).map(Buffer::new)
    }

    /// Waits for the work that writes `buffer`, and exports it.
    ///
    /// Unless it is [exportable](Self::exportable_zeros) or has been exported before, it first moves to pages
    /// of its own, by a copy on `stream`, and so gets another address.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) without [`Feature::Ipc`], on a stream that is recording
    /// a graph, or unless the buffer is device memory that this context allocated;
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if it is empty, or must move and a graph or a texture
    /// uses it; [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if there is no room for the move;
    /// [`WrongContext`](crate::ErrorKind::WrongContext) for a buffer of another context.
    ///
    /// # Safety
    ///
    /// No check can see what another process does. From now on, its work on the memory does not overlap with
    /// this one's, unless both only read: put an [`IpcEvent`](super::IpcEvent) between them, or a synchronise
    /// and a message.
    pub unsafe fn export<T: Pod>(stream: &Stream, buffer: &mut Buffer<T>) -> Result<Self> {
        stream.context().cuda_with_feature(Feature::Ipc)?;
        stream.ensure_not_recording("exporting a buffer")?;
        stream.validate_access(buffer.bytes().write())?;
        let memory = buffer.memory_mut();
        ensure!(
            memory.options().placement == Placement::Device
                && memory.block().is_none_or(|block| !block.is_foreign()),
            Unsupported,
            "only device memory that this context allocated can be exported: copy it to a new buffer"
        );
        if pages_of(memory).is_none() {
            memory.block_mut()?;
            let mut moved = allocate(stream, memory.bytes(), memory.bytes())?;
            stream.copy_bytes(Span::whole(&moved), Span::whole(memory))?;
            memory.swap_blocks(&mut moved);
        }
        stream.lend(&[Span::whole(memory).read()], || Ok(()))?;
        stream.synchronize()?;
        let pages =
            pages_of(memory).ok_or_else(|| error!(Driver, "the buffer has no shareable pages"))?;
        Ok(Self {
            fd: pages.export()?,
            bytes: memory.bytes(),
        })
    }

    /// The descriptor and the size in bytes, to be sent to another process.
    pub fn into_parts(self) -> (OwnedFd, usize) {
        (self.fd, self.bytes)
    }

    /// What another process has sent.
    pub fn from_parts(fd: OwnedFd, bytes: usize) -> Self {
        Self { fd, bytes }
    }

    /// The memory as a buffer, which keeps it alive. `self` may then be dropped.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) without [`Feature::Ipc`];
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the size is not a whole number of `T`;
    /// [`Driver`](crate::ErrorKind::Driver) if the driver refuses the descriptor, or this context's card can't
    /// reach the memory.
    ///
    /// # Safety
    ///
    /// The descriptor and the size are those of one export. Work on the buffer does not overlap with other
    /// work on the memory, in any process, unless both only read.
    pub unsafe fn import<T: Pod>(&self, context: &Context) -> Result<Buffer<T>> {
        let (cuda, bytes) = (context.cuda_with_feature(Feature::Ipc)?, self.bytes);
        ensure!(
            bytes != 0 && byte_size::<T>(bytes / byte_size::<T>(1)?)? == bytes,
            InvalidInput,
            "{bytes} bytes are not one or more whole `{}`",
            std::any::type_name::<T>()
        );
        // SAFETY: the caller vouches for the descriptor and the size.
        let pages = unsafe { ShareablePages::import(&cuda, self.fd.as_fd(), bytes) }
            .map_err(|error| error.during("could not import another process's memory"))?;
        Ok(Buffer::new(context.adopt_bytes(
            adopt(context, pages, bytes),
            BufferOptions::new(),
        )))
    }
}
