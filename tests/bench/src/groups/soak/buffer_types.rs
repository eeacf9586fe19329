//! The soak's work on shared, growable, unified and exported buffers.

use std::sync::atomic::{AtomicU32, Ordering};

use fastrand::Rng;
use gpu_safe::{
    Buffer, BufferOptions, Feature, Location, Placement, ReduceOp, SharedBuffer, Stream,
};

use crate::Result;
use crate::data::compare;
use crate::kernels::Arithmetic;

const TALLY_LEN: usize = 256;

/// Counts that all threads add to, with no lock, on the device and on the host.
pub(super) struct Tally {
    counts: SharedBuffer<u32>,
    ones: Buffer<u32>,
    model: Vec<AtomicU32>,
}

impl Tally {
    pub(super) fn new(stream: &Stream) -> Result<Self> {
        Ok(Self {
            counts: stream.zeros(TALLY_LEN)?.into(),
            ones: stream.upload(&[1; TALLY_LEN])?,
            model: (0..TALLY_LEN).map(|_| AtomicU32::new(0)).collect(),
        })
    }

    pub(super) fn add(&self, stream: &Stream, rng: &mut Rng) -> Result<()> {
        let start = rng.usize(..TALLY_LEN);
        let range = start..rng.usize(start..=TALLY_LEN);
        stream.reduce_into(
            ReduceOp::Sum,
            &self.counts.view(range.clone())?,
            self.ones.slice(..range.len())?,
        )?;
        for count in &self.model[range] {
            count.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }

    /// No thread is adding.
    pub(super) fn check(&self, stream: &Stream) -> Result<()> {
        let model: Vec<u32> = self
            .model
            .iter()
            .map(|count| count.load(Ordering::Relaxed))
            .collect();
        compare(&stream.download(&self.counts)?, &model)
    }
}

/// Resizes a buffer with work in flight, up to `max_len`, and takes the result through each kind of memory
/// that the device has.
pub(super) fn round_trip(
    streams: &[Stream; 2],
    kernels: &Arithmetic,
    rng: &mut Rng,
    max_len: usize,
) -> Result<()> {
    let [first, second] = streams;
    let (mut growable, mut model) = (first.growable::<u32>(max_len)?, Vec::new());
    for stream in [first, second, first] {
        let longest = max_len >> rng.u32(..8);
        let (len, value) = (rng.usize(1..=longest), rng.u32(..));
        stream.resize(&mut growable, len, value)?;
        model.resize(len, value);
        kernels.step(second, growable.as_mut_slice(), value)?;
        model
            .iter_mut()
            .for_each(|it| *it = Arithmetic::stepped(*it, value));
    }
    let device = first.context().device();
    if device.supports(Feature::UnifiedMemory) {
        let blank = first.uninit_with(
            model.len(),
            BufferOptions::new().placement(Placement::Unified),
        )?;
        let unified = first.init_copy(blank, &growable)?;
        second.prefetch(&unified, Location::Host)?;
        compare(&second.map(&unified)?, &model)?;
    }
    #[cfg(target_os = "linux")]
    if device.supports(Feature::Ipc) && rng.u8(..8) == 0 {
        use gpu_safe::cuda::ipc::IpcMemory;
        let mut exported = growable.try_clone(first)?;
        // SAFETY: the export waits for the copy, and nothing writes the memory after that.
        let imported: Buffer<u32> =
            unsafe { IpcMemory::export(second, &mut exported)?.import(first.context())? };
        drop(exported);
        compare(&first.download(&imported)?, &model)?;
    }
    compare(&first.download(&growable)?, &model)
}
