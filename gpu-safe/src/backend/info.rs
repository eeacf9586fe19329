//! Facts about a device, read once when it is found.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::Adapter;

/// The driver through which a device is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Api {
    /// NVIDIA's CUDA driver.
    Cuda,
    /// An OpenCL platform.
    OpenCl,
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cuda => "CUDA",
            Self::OpenCl => "OpenCL",
        })
    }
}

/// The kind of hardware.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A graphics processor.
    Gpu,
    /// The host's own processor.
    Cpu,
    /// Anything else, such as an FPGA.
    Accelerator,
}

/// Something that only some devices can do. Ask with [`Device::supports`](crate::Device::supports).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Feature {
    /// Kernels can compute with `double`.
    F64,
    /// A stream's [`Priority`](crate::Priority) has an effect. Elsewhere it is accepted and
    /// ignored.
    StreamPriority,
    /// [`Grid::offset`](crate::Grid::offset).
    GlobalOffset,
    /// [`Grid::shared_bytes`](crate::Grid::shared_bytes). A [`Shared`](crate::Shared) argument
    /// works everywhere.
    DynamicSharedMemory,
    /// [`Grid::cooperative`](crate::Grid::cooperative).
    CooperativeLaunch,
    /// [`Grid::cluster`](crate::Grid::cluster).
    ClusterLaunch,
    /// [`Stream::download_global`](crate::Stream::download_global) and
    /// [`Stream::write_global`](crate::Stream::write_global).
    ModuleGlobals,
    /// `cuda::Array`, `cuda::Texture` and `cuda::Surface`. These and the next four come with the Cargo
    /// feature `graphics`.
    Textures,
    /// `cuda::EglImage`.
    EglImages,
    /// `cuda::ExternalMemory`.
    ExternalMemory,
    /// `cuda::BinarySemaphore`.
    BinarySemaphores,
    /// `cuda::TimelineSemaphore`.
    TimelineSemaphores,
    /// Streams that use different bytes of one buffer don't wait for each other. Elsewhere a stream
    /// that writes a part is ordered against all other uses of the buffer.
    ConcurrentSlices,
    /// [`Image`](crate::Image) and [`Sampler`](crate::Sampler).
    Images,
    /// A [`GrowableBuffer`](crate::GrowableBuffer) keeps its address. Elsewhere it grows by a copy.
    GrowInPlace,
    /// [`Placement::Unified`](crate::Placement::Unified).
    UnifiedMemory,
    /// The host can use unified memory while kernels run.
    ConcurrentUnifiedMemory,
    /// [`Context::enable_peer_access`](crate::Context::enable_peer_access), for the peers that
    /// [`Context::can_access_peer`](crate::Context::can_access_peer) names.
    PeerAccess,
    /// The types of `cuda::ipc`, which come with the Cargo feature `ipc`, on Linux.
    Ipc,
    /// `cuda::TensorMap`, which comes with the Cargo feature `tensor-maps`.
    TensorMaps,
    /// `cuda::Partition`, which comes with the Cargo feature `partitions`.
    Partitions,
    /// `cuda::GlBuffer` and `cuda::GlTexture`, which come with the Cargo feature `graphics`.
    OpenGl,
}

/// The sizes that a device allows.
#[derive(Clone, Debug)]
pub struct Limits {
    pub(super) block_threads: usize,
    pub(super) block: [usize; 3],
    pub(super) blocks: [usize; 3],
    /// The maximum number of blocks in a grid, over all axes together.
    pub(crate) all_blocks: usize,
    /// The most threads along one axis of a grid, together with its offset.
    pub(crate) axis_threads: usize,
    pub(super) shared_bytes: usize,
    pub(super) allocation_bytes: usize,
    pub(super) compute_units: usize,
    pub(super) argument_alignment: usize,
    pub(super) pitch_alignment: usize,
}

impl Limits {
    /// The most threads in one block (work-items in one work-group). A kernel may allow fewer.
    #[inline]
    pub fn max_block_threads(&self) -> usize {
        self.block_threads
    }

    /// The largest block along each axis.
    #[inline]
    pub fn max_block(&self) -> [usize; 3] {
        self.block
    }

    /// The most blocks along each axis of a grid. On OpenCL, all axes together may have no more
    /// than one may.
    #[inline]
    pub fn max_blocks(&self) -> [usize; 3] {
        self.blocks
    }

    /// The most shared (local) memory of one block, in bytes.
    pub fn max_shared_bytes(&self) -> usize {
        self.shared_bytes
    }

    /// The largest buffer, in bytes.
    pub fn max_allocation_bytes(&self) -> usize {
        self.allocation_bytes
    }

    /// The number of multiprocessors or compute units.
    #[inline]
    pub fn compute_units(&self) -> usize {
        self.compute_units
    }

    /// A slice that starts at a multiple of this many bytes goes to any kernel as it is. Any other
    /// needs a second build of the kernel, or else a temporary copy. It is 1 on CUDA. On NVIDIA's
    /// OpenCL and PoCL 7 it is larger than any buffer.
    #[inline]
    pub fn argument_alignment(&self) -> usize {
        self.argument_alignment
    }

    /// Rows made by [`Stream::pitched`](crate::Stream::pitched) start at multiples of this many
    /// bytes.
    pub fn pitch_alignment(&self) -> usize {
        self.pitch_alignment
    }
}

#[derive(Debug)]
pub(crate) struct DeviceInfo {
    pub(crate) api: Api,
    pub(crate) kind: DeviceKind,
    pub(crate) ordinal: usize,
    pub(crate) name: String,
    /// The driver's name and version, as exactly as it tells them.
    pub(crate) driver: String,
    pub(crate) memory_bytes: u64,
    /// The device's memory is the host's, so a staging buffer would only add a copy.
    pub(crate) shares_host_memory: bool,
    /// A [`MemHandle`](super::MemHandle) plus an offset is the handle of the memory there.
    pub(crate) has_flat_addresses: bool,
    /// A kernel may take an image as a plain 64-bit number: a texture or surface object.
    pub(crate) has_image_handles: bool,
    /// A launch may leave its block to the driver.
    pub(crate) chooses_blocks: bool,
    pub(crate) uuid: Option<[u8; 16]>,
    pub(crate) pci: Option<PciAddress>,
    pub(crate) compute_capability: Option<(u32, u32)>,
    pub(crate) limits: Limits,
    pub(crate) features: Vec<Feature>,
    /// The names of the driver's quirks that are in force, for the report.
    pub(crate) quirks: Vec<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PciAddress {
    pub(crate) domain: u32,
    pub(crate) bus: u32,
    pub(crate) device: u32,
    pub(crate) function: u32,
}

impl PciAddress {
    /// Reads `[domain:]bus:device[.function]`, in hexadecimal of any width and case.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let hex = |digits: &str| {
            u32::from_str_radix(digits, 16)
                .ok()
                .filter(|_| !digits.starts_with('+'))
        };
        let (slot, function) = text.split_once('.').unwrap_or((text, "0"));
        let mut parts = slot.rsplitn(3, ':');
        Some(Self {
            device: hex(parts.next()?)?,
            bus: hex(parts.next()?)?,
            domain: parts.next().map_or(Some(0), hex)?,
            function: hex(function)?,
        })
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:04x}:{:02x}:{:02x}.{:x}",
            self.domain, self.bus, self.device, self.function
        )
    }
}

/// The devices that one driver reported, and notes for the diagnostic report.
#[derive(Default)]
pub(crate) struct Discovery {
    pub(crate) adapters: Vec<Arc<dyn Adapter>>,
    /// For people: what was tried, what was found, and what to install.
    pub(crate) notes: Vec<String>,
}

impl Discovery {
    pub(super) fn note(mut self, note: impl fmt::Display) -> Self {
        self.notes.push(note.to_string());
        self
    }

    /// Notes which library was loaded, and which were tried before it.
    pub(super) fn loaded(mut self, path: &Path, attempts: &[gpu_sys::Attempt]) -> Self {
        for attempt in attempts {
            self = self.note(format_args!(
                "tried {}: {}",
                attempt.path().display(),
                attempt.reason()
            ));
        }
        self.note(format_args!("loaded {}", path.display()))
    }
}
