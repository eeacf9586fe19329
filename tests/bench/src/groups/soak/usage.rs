//! How much memory the process has, on the host and on the device.

use gpu_safe::Context;

use crate::Result;

/// In bytes. What the system or the driver doesn't tell is `None`.
#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    pub(super) resident: Option<u64>,
    /// What `malloc` has handed out, to the driver too. Unlike `resident`, it leaves out the gaps.
    pub(super) heap: Option<u64>,
    pub(super) reserved: u64,
    /// All that is taken on the card, by other processes too.
    pub(super) card: Option<u64>,
}

impl Usage {
    pub(super) fn now(context: &Context) -> Result<Self> {
        let card = context
            .free_bytes()?
            .map(|free| context.device().memory_bytes().saturating_sub(free));
        Ok(Self {
            resident: resident(),
            heap: None,
            reserved: context.cache_stats().reserved_bytes() as u64,
            card,
        })
    }

    /// After the caches, the library's and the allocator's, have given back what they hold.
    pub(super) fn at_rest(context: &Context) -> Result<Self> {
        context.trim()?;
        let heap = trimmed_heap();
        Ok(Self {
            heap,
            ..Self::now(context)?
        })
    }

    pub(super) fn max(self, other: Self) -> Self {
        Self {
            resident: self.resident.max(other.resident),
            heap: self.heap.max(other.heap),
            reserved: self.reserved.max(other.reserved),
            card: self.card.max(other.card),
        }
    }
}

/// Makes glibc give back the free end of each thread's arena. `malloc_trim` leaves those alone, and by
/// default each may grow to 64 MiB, which would look like a leak.
pub(super) fn keep_arenas_trimmed() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        use std::ffi::c_int;
        const M_TRIM_THRESHOLD: c_int = -1;
        const M_MMAP_THRESHOLD: c_int = -3;
        // SAFETY: this is glibc's declaration, and the call checks its arguments.
        unsafe extern "C" {
            safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
        }
        mallopt(M_TRIM_THRESHOLD, 128 << 10);
        // Setting one threshold stops the other from rising to this by itself.
        mallopt(M_MMAP_THRESHOLD, 32 << 20);
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn trimmed_heap() -> Option<u64> {
    #[repr(C)]
    struct Counts([u32; 10]);
    // SAFETY: glibc's `struct mallinfo` is ten `int`s, and neither call has a precondition.
    unsafe extern "C" {
        safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
        safe fn mallinfo() -> Counts;
    }
    malloc_trim(0);
    let Counts([_, _, _, _, mapped, _, _, in_arenas, _, _]) = mallinfo();
    Some(u64::from(mapped) + u64::from(in_arenas))
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn trimmed_heap() -> Option<u64> {
    None
}

pub(super) fn resident() -> Option<u64> {
    kibibytes("/proc/self/status", "VmRSS:")
}

pub(super) fn host_available() -> Option<u64> {
    kibibytes("/proc/meminfo", "MemAvailable:")
}

fn kibibytes(file: &str, key: &str) -> Option<u64> {
    let text = std::fs::read_to_string(file).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(key))?;
    Some(value.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

pub(super) fn mebibytes(bytes: Option<u64>) -> String {
    bytes.map_or("unknown".to_owned(), |bytes| {
        format!("{:.1}", bytes as f64 / f64::from(1 << 20))
    })
}
