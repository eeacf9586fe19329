//! Descriptions of the work that a stream can be given.

use super::{Captured, Entry, ImagePosition, MemHandle, StreamHandle};
use crate::error::Result;

/// A byte offset in a device allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) memory: MemHandle,
    pub(crate) offset: usize,
}

impl Place {
    pub(crate) const NULL: Self = Self {
        memory: MemHandle(0),
        offset: 0,
    };

    pub(crate) fn plus(self, bytes: usize) -> Self {
        Self {
            offset: self.offset + bytes,
            ..self
        }
    }
}

/// One end of a copy. At least one end is on the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Address {
    Host(*mut u8),
    Device(Place),
}

/// One end of a rectangular copy: its first byte, and the bytes between rows and between planes.
/// `row` is at least the width, and `plane` is a multiple of `row` that holds the height.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Strided {
    pub(crate) start: Address,
    pub(crate) row: usize,
    pub(crate) plane: usize,
    /// If `start` is an image, where the copy begins in it.
    pub(crate) in_image: Option<ImagePosition>,
}

impl Strided {
    /// Whether `extent`, in bytes, rows and planes, is one run of linear memory.
    pub(crate) fn has_no_gaps(&self, [width, height, depth]: [usize; 3]) -> bool {
        self.in_image.is_none()
            && (height == 1 || self.row == width)
            && (depth == 1 || self.plane == width * height)
    }
}

/// What the host does with a map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MapMode {
    Read,
    ReadWrite,
    /// It writes every byte before it reads any.
    Overwrite,
}

/// The longest pattern that any driver fills with.
pub(crate) const MAX_PATTERN: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pattern {
    bytes: [u8; MAX_PATTERN],
    len: usize,
}

impl Pattern {
    /// `unit` repeated to `len` bytes, which is at most [`MAX_PATTERN`].
    pub(crate) fn repeat(unit: &[u8], len: usize) -> Self {
        let mut bytes = [0; MAX_PATTERN];
        bytes[..len]
            .iter_mut()
            .zip(unit.iter().cycle())
            .for_each(|(to, from)| *to = *from);
        Self { bytes, len }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transfer {
    Copy {
        dst: Address,
        src: Address,
        bytes: usize,
    },
    /// `extent` is bytes, rows and planes.
    Rect {
        dst: Strided,
        src: Strided,
        extent: [usize; 3],
    },
    Fill {
        dst: Place,
        pattern: Pattern,
        bytes: usize,
    },
}

// SAFETY: a transfer only describes addresses; `Transfers::transfer` is the unsafe step.
#[allow(unsafe_code)]
unsafe impl Send for Transfer {}
// SAFETY: as for `Send`.
#[allow(unsafe_code)]
unsafe impl Sync for Transfer {}

/// The shape of a launch, checked against the device's and the kernel's limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Geometry {
    /// How many axes the user gave, from 1 to 3.
    pub(crate) rank: u32,
    pub(crate) blocks: [usize; 3],
    pub(crate) block: [usize; 3],
    pub(crate) offset: [usize; 3],
    /// All dynamic shared memory, that of [`Argument::Shared`] included.
    pub(crate) shared_bytes: usize,
    pub(crate) cluster: Option<[u32; 3]>,
    pub(crate) cooperative: bool,
    /// It may start before the kernel ahead of it has ended, and waits for that by itself.
    pub(crate) dependent: bool,
    /// Parts of buffers must reach the kernel through its [variant](super::Variant::Offsets), however they
    /// are aligned.
    pub(crate) with_offsets: bool,
    /// The last so many threads along each axis do nothing, and the kernel doesn't see them. Unless
    /// all are zero, there is no `offset` and every [`Argument::Part`] is aligned for the device.
    pub(crate) padding: [u16; 3],
    /// The driver chooses the block. `block` then has one thread, and there is no padding.
    pub(crate) is_drivers_block: bool,
}

impl Geometry {
    #[inline]
    pub(crate) fn of_one_axis(blocks: usize, threads: usize) -> Self {
        Self {
            rank: 1,
            blocks: [blocks, 1, 1],
            block: [threads, 1, 1],
            offset: [0; 3],
            shared_bytes: 0,
            cluster: None,
            cooperative: false,
            dependent: false,
            with_offsets: false,
            padding: [0; 3],
            is_drivers_block: false,
        }
    }
}

/// The value of one kernel parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Argument<'a> {
    Bytes(&'a [u8]),
    Length(u64),
    /// A whole allocation, or none.
    Memory(MemHandle),
    /// Part of an allocation, or all of it. It starts at a multiple of the device's argument
    /// alignment, unless the kernel has adopted [`Variant::Offsets`](super::Variant::Offsets).
    Part {
        place: Place,
        bytes: usize,
    },
    /// Part of the launch's dynamic shared memory.
    Shared {
        offset: u32,
        bytes: u32,
    },
}

/// Arguments that are all plain values, memory as its handle: two arrays of `count` items.
pub(crate) struct PackedArguments {
    pub(crate) count: usize,
    pub(crate) values: *const *const std::ffi::c_void,
    pub(crate) sizes: *const usize,
    /// They are for [`Variant::Offsets`](super::Variant::Offsets), which the entry has adopted: the last
    /// one has the offset of each buffer.
    #[cfg_attr(not(feature = "opencl"), allow(dead_code))]
    pub(crate) with_offsets: bool,
}

/// One step of a graph.
pub(crate) enum Step<'a> {
    Transfer(&'a Transfer),
    Launch {
        entry: &'a dyn Entry,
        geometry: &'a Geometry,
        arguments: Vec<Argument<'a>>,
    },
    /// Enqueues another library's work on the stream that it is given.
    Library(Box<dyn Fn(StreamHandle) -> Result<()> + 'a>),
    Captured(&'a dyn Captured),
}

pub(crate) struct Node<'a> {
    pub(crate) step: Step<'a>,
    /// The indices of the earlier nodes that it waits for.
    pub(crate) predecessors: &'a [usize],
}
