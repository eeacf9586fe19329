//! ruCCL's two device traits on gpu-safe.
//!
//! ruCCL clones its buffers, writes through shared references, and works on one buffer from several
//! threads. A [`SharedBuffer`] allows all that, so there is no lock here and no unsafe code.
#![forbid(unsafe_code)]

use gpu_safe::{Number, ReduceOp, SharedBuffer, Stream};
use ruccl::in_process::device::InProcessDevice;
use ruccl::in_process::error::InProcessError;
use ruccl::rank::device::RankDevice;
use ruccl::rank::error::RankError;
use ruccl::rank::work::WorkError;
use ruccl::rank::{NetworkError, TopologyError};

/// A failure of the device or of ruCCL.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each is named after its source")]
pub enum Error {
    #[error(transparent)]
    Device(#[from] gpu_safe::Error),
    #[error(transparent)]
    InProcess(#[from] InProcessError),
    #[error(transparent)]
    Rank(#[from] RankError),
    #[error(transparent)]
    Network(#[from] NetworkError),
    #[error(transparent)]
    Topology(#[from] TopologyError),
    #[error(transparent)]
    Work(#[from] WorkError),
}

/// The result of a device's call.
pub type Result<T> = std::result::Result<T, Error>;

/// One rank's stream.
#[derive(Clone, Debug)]
pub struct Rank(pub Stream);

/// Which part of its destination a reduction changes.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    offset: usize,
    len: usize,
}

/// A view of `len` elements from `offset`.
fn part<T>(buffer: &SharedBuffer<T>, offset: usize, len: usize) -> Result<SharedBuffer<T>> {
    Ok(buffer.view(offset..)?.view(..len)?)
}

impl Rank {
    fn zeros<T: Number>(&self, len: usize) -> Result<SharedBuffer<T>> {
        Ok(self.0.zeros(len)?.into())
    }

    fn write<T: Number>(
        &self,
        buffer: &SharedBuffer<T>,
        offset: usize,
        values: &[T],
    ) -> Result<()> {
        Ok(self.0.write(&part(buffer, offset, values.len())?, values)?)
    }

    fn read<T: Number>(
        &self,
        buffer: &SharedBuffer<T>,
        offset: usize,
        len: usize,
    ) -> Result<Vec<T>> {
        Ok(self.0.download(&part(buffer, offset, len)?)?)
    }

    fn reduce<T: Number>(
        &self,
        op: ReduceOp,
        at: Part,
        dst: &SharedBuffer<T>,
        src: &SharedBuffer<T>,
    ) -> Result<()> {
        Ok(self
            .0
            .reduce_into(op, &part(dst, at.offset, at.len)?, src.slice(..at.len)?)?)
    }
}

impl<T: Number> InProcessDevice<T> for Rank {
    type Context = Self;
    type Buffer = SharedBuffer<T>;
    type Kernel = ReduceOp;
    type ReductionLaunch = Part;
    type Error = Error;

    const ELEMENT_SIZE: usize = size_of::<T>();

    fn buffer_len(buffer: &SharedBuffer<T>) -> usize {
        buffer.len()
    }

    fn buffer_is_empty(buffer: &SharedBuffer<T>) -> bool {
        buffer.is_empty()
    }

    fn alloc(rank: &Self, len: usize) -> Result<SharedBuffer<T>> {
        rank.zeros(len)
    }

    fn copy_to_device(rank: &Self, buffer: &SharedBuffer<T>, values: &[T]) -> Result<()> {
        rank.write(buffer, 0, values)
    }

    fn copy_to_device_at(
        rank: &Self,
        buffer: &SharedBuffer<T>,
        offset: usize,
        values: &[T],
    ) -> Result<()> {
        rank.write(buffer, offset, values)
    }

    fn copy_from_device(rank: &Self, buffer: &SharedBuffer<T>) -> Result<Vec<T>> {
        rank.read(buffer, 0, buffer.len())
    }

    fn copy_from_device_at(
        rank: &Self,
        buffer: &SharedBuffer<T>,
        offset: usize,
        len: usize,
    ) -> Result<Vec<T>> {
        rank.read(buffer, offset, len)
    }

    fn prepare_reduction(len: u32, offset: u32) -> Part {
        Part {
            offset: offset as usize,
            len: len as usize,
        }
    }

    fn launch_reduction(
        rank: &Self,
        op: &ReduceOp,
        at: &Part,
        src: &SharedBuffer<T>,
        dst: &SharedBuffer<T>,
    ) -> Result<()> {
        rank.reduce(*op, *at, dst, src)
    }
}

/// Elements travel in the host's byte order, so all ranks must have the same.
impl<T: Number> RankDevice<T> for Rank {
    type Buffer = SharedBuffer<T>;
    type Kernel = ReduceOp;
    type ReductionLaunch = Part;
    type Error = Error;

    const ELEMENT_SIZE: usize = size_of::<T>();

    fn buffer_len(&self, buffer: &SharedBuffer<T>) -> usize {
        buffer.len()
    }

    fn buffer_bytes(&self, buffer: &SharedBuffer<T>) -> usize {
        buffer.size_bytes()
    }

    fn encode(values: &[T]) -> Vec<u8> {
        bytemuck::cast_slice(values).to_vec()
    }

    fn decode(bytes: &[u8]) -> Result<Vec<T>> {
        match bytes.len().is_multiple_of(size_of::<T>()) {
            true => Ok(bytemuck::pod_collect_to_vec(bytes)),
            false => {
                Err(RankError::InvalidLength("a message is no whole number of elements").into())
            }
        }
    }

    fn alloc(&self, len: usize) -> Result<SharedBuffer<T>> {
        self.zeros(len)
    }

    fn copy_to_device(&self, buffer: &SharedBuffer<T>, values: &[T]) -> Result<()> {
        self.write(buffer, 0, values)
    }

    fn copy_from_device(&self, buffer: &SharedBuffer<T>) -> Result<Vec<T>> {
        self.read(buffer, 0, buffer.len())
    }

    fn copy_from_device_at(
        &self,
        buffer: &SharedBuffer<T>,
        offset: usize,
        len: usize,
    ) -> Result<Vec<T>> {
        self.read(buffer, offset, len)
    }

    fn copy_bytes_to_device_at(
        &self,
        buffer: &SharedBuffer<T>,
        offset: usize,
        bytes: &[u8],
    ) -> Result<()> {
        let dst = part(buffer, offset, bytes.len() / size_of::<T>())?;
        Ok(self.0.write(&dst.cast()?, bytes)?)
    }

    fn copy_bytes_from_device_at(
        &self,
        buffer: &SharedBuffer<T>,
        offset: usize,
        len: usize,
    ) -> Result<Vec<u8>> {
        Ok(self.0.download(&part(buffer, offset, len)?.cast()?)?)
    }

    fn prepare_reduction(&self, len: usize, offset: usize) -> Result<Part> {
        Ok(Part { offset, len })
    }

    fn launch_reduction(
        &self,
        op: &ReduceOp,
        at: &Part,
        src: &SharedBuffer<T>,
        dst: &SharedBuffer<T>,
    ) -> Result<()> {
        self.reduce(*op, *at, dst, src)
    }
}
