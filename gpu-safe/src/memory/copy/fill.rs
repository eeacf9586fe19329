//! Fills.

use bytemuck::Pod;

use crate::backend::{Pattern, Transfer};
use crate::error::Result;
use crate::memory::submit::MAX_BYTES_PER_COMMAND;
use crate::memory::{BufferOptions, Span, Writable};
use crate::stream::Stream;

/// Drivers store one pattern at a time, so a short one is repeated to the longest of these that
/// fits.
const WIDE_PATTERNS: [usize; 2] = [16, 4];
/// For a fill that the driver can't do, the host writes this many bytes, and device copies then
/// double the filled part until it is complete.
const SEED_BYTES: usize = 4096;

impl Stream {
    /// Sets every element of `dst` to `value`, which may have any size. Returns at once.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `dst` is mapped;
    /// [`WrongContext`](crate::ErrorKind::WrongContext) for a buffer of another context.
    #[doc(alias = "cuMemset", alias = "clEnqueueFillBuffer")]
    pub fn fill<'a, T: Pod>(&self, dst: impl Writable<'a, T>, value: T) -> Result<()> {
        self.fill_bytes(dst.span(), bytemuck::bytes_of(&value))
    }

    /// `dst` is a whole number of `value`, which is not empty.
    pub(crate) fn fill_bytes(&self, dst: Span<'_>, value: &[u8]) -> Result<()> {
        self.validate_access(dst.write())?;
        let unit = &value[..period(value)];
        let backend = self.timeline().backend();
        let fits = |len: &usize| {
            let is_aligned = [dst.place().offset, dst.bytes()]
                .iter()
                .all(|bytes| bytes.is_multiple_of(*len));
            len.is_multiple_of(unit.len())
                && is_aligned
                && backend.can_fill(*len, dst.place().offset + dst.bytes())
        };
        let Some(len) = WIDE_PATTERNS.into_iter().chain([unit.len()]).find(fits) else {
            return self.fill_by_doubling(dst, unit);
        };
        let pattern = Pattern::repeat(unit, len);
        dst.chunks(MAX_BYTES_PER_COMMAND).try_for_each(|dst| {
            self.transfer_on_device(
                &[dst.write()],
                Transfer::Fill {
                    dst: dst.place(),
                    pattern,
                    bytes: dst.bytes(),
                },
            )
        })
    }

    fn fill_by_doubling(&self, dst: Span<'_>, unit: &[u8]) -> Result<()> {
        // Doubling reads what it has filled, which another owner may have written since.
        if dst.memory().is_shared() {
            let filled = self.allocate(dst.bytes(), BufferOptions::new())?;
            self.fill_by_doubling(Span::whole(&filled), unit)?;
            return self.copy_bytes(dst, Span::whole(&filled));
        }
        let seed = unit.repeat(dst.bytes().min(SEED_BYTES).div_ceil(unit.len()));
        self.write_bytes(dst.part(0, seed.len()), &seed)?;
        let mut filled = seed.len();
        while filled < dst.bytes() {
            let next = dst.part(filled, filled);
            self.copy_bytes(next, dst.part(0, next.bytes()))?;
            filled += next.bytes();
        }
        Ok(())
    }
}

/// The shortest power of two of which `value` is a repetition, or its whole length.
fn period(value: &[u8]) -> usize {
    let repeats = |len: &usize| {
        value.len().is_multiple_of(*len) && value[*len..] == value[..value.len() - len]
    };
    (0..=value.len().ilog2())
        .map(|shift| 1 << shift)
        .find(repeats)
        .unwrap_or(value.len())
}
