//! The usual launch, with the least work on its arguments: one axis, and only values and buffers.
//!
//! The packing is inlined into each launch, where the types of the arguments fold most of it away.
//! It reports no errors of its own: any launch that it can't prove valid takes the general path,
//! which reports them. Both paths then submit in the same way.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::MaybeUninit;

use super::general::is_permitted;
use super::slices::{is_aligned_for_driver, is_aligned_for_element};
use crate::backend::{Geometry, PackedArguments, Place};
use crate::context::Context;
use crate::error::Result;
use crate::kernel::args::check::digest;
use crate::kernel::{Function, Grid, Lowered, Sink, Value};
use crate::order::{Enqueue, Mode, Use};
use crate::stream::Stream;
use crate::trace::Work;

/// The items of the longest tuple.
const MAX_ARGUMENTS: usize = 24;
/// An argument is at most a pointer and a length. The slices' offsets may follow them all.
const MAX_PARAMETERS: usize = 2 * MAX_ARGUMENTS + 1;

/// Runs the general path for a launch that the fast path has declined.
///
/// Without `cold` the compiler assumes that each of the fast path's many checks fails half of the
/// time. It then treats the rest of that path as rare, and inlines nothing there.
#[cold]
#[inline(never)]
pub(super) fn fall_back(general_path: impl FnOnce() -> Result<()>) -> Result<()> {
    general_path()
}

/// Puts arguments, which are borrowed for `'a`, into the form that drivers take.
pub(super) struct Packer<'a, 'b> {
    context: &'b Context,
    /// Whether a slice can be passed as its buffer's handle plus its offset.
    has_flat_addresses: bool,
    /// Of the arguments so far; see [`digest`].
    types: u64,
    /// The offsets of the slices so far, combined by OR.
    offset_bits: usize,
    has_unchecked: bool,
    /// Some argument is of a shared buffer, and so may overlap another.
    may_overlap: bool,
    count: usize,
    values: &'b mut [MaybeUninit<*const c_void>; MAX_PARAMETERS],
    sizes: &'b mut [MaybeUninit<usize>; MAX_PARAMETERS],
    /// Storage for the values that the arguments don't hold themselves: addresses and lengths.
    /// Written through a raw pointer, so that writing one leaves the pointers to the others valid.
    words: *mut [u64; MAX_PARAMETERS],
    use_count: usize,
    uses: &'b mut [MaybeUninit<Use<'a>>; MAX_ARGUMENTS],
    /// For each use, where it starts in the driver's allocation.
    offsets: &'b mut [MaybeUninit<u64>; MAX_ARGUMENTS],
}

impl<'a> Sink<'a> for Packer<'a, '_> {
    /// Adds an argument, or gives false if the launch needs the general path.
    #[inline(always)]
    fn push(&mut self, argument: Lowered<'a>) -> bool {
        if self.count + 2 >= MAX_PARAMETERS || self.use_count == MAX_ARGUMENTS {
            return false;
        }
        self.types = digest(self.types, &argument);
        self.has_unchecked |= argument.unchecked;
        match argument.value {
            Value::Bytes(bytes) => self.push_value(bytes.as_ptr().cast(), bytes.len()),
            Value::Memory(access) => {
                let Some((used, Place { memory, offset })) = access.to_use_and_place() else {
                    return false;
                };
                if size_of::<usize>() != size_of::<u64>()
                    || !is_aligned_for_element(offset, &argument)
                    || !is_permitted(self.context, access)
                {
                    return false;
                }
                self.uses[self.use_count].write(used);
                self.offsets[self.use_count].write(offset as u64);
                self.use_count += 1;
                self.may_overlap |= access.span.memory().is_shared();
                self.offset_bits |= offset;
                let added = if self.has_flat_addresses { offset } else { 0 };
                self.push_word(memory.0 + added as u64);
            }
            Value::Object { .. } | Value::Shared { .. } | Value::Sampler(_) => return false,
        }
        if let Some(length) = argument.length {
            self.push_word(length);
        }
        true
    }
}

impl Packer<'_, '_> {
    #[inline(always)]
    fn push_value(&mut self, value: *const c_void, size: usize) {
        self.values[self.count].write(value);
        self.sizes[self.count].write(size);
        self.count += 1;
    }

    #[inline(always)]
    fn push_word(&mut self, word: u64) {
        let place = self.words.cast::<u64>().wrapping_add(self.count);
        self.push_value(place.cast(), size_of::<u64>());
        // SAFETY: `push_value` has just indexed an array of the same length with this count.
        unsafe { place.write(word) };
    }
}

fn any_two_conflict(uses: &[Use<'_>]) -> bool {
    let conflict = |a: &Use<'_>, b: &Use<'_>| {
        std::ptr::eq(a.history, b.history)
            && (a.write || b.write)
            && a.start < b.end
            && b.start < a.end
    };
    (1..)
        .zip(uses)
        .any(|(next, a)| uses[next..].iter().any(|b| conflict(a, b)))
}

impl Function {
    /// `None` if nothing was done. `push_all` pushes each argument.
    ///
    /// # Safety
    /// As for `launch_lowered`, except that the arguments need not have been compared if
    /// `accepted` is the digest of some that have.
    #[inline(always)]
    pub(super) unsafe fn launch_packed<'a>(
        &self,
        stream: &Stream,
        grid: &Grid,
        accepted: Option<u64>,
        push_all: impl FnOnce(&mut Packer<'a, '_>) -> bool,
    ) -> Option<Result<()>> {
        let (kernel, context) = (&*self.0, stream.context());
        if !stream.timeline().health().is_healthy()
            || context != kernel.module.context()
            || stream.recording().is_some()
            || self.1.is_dependent
            || kernel.info.constant_memory.is_some()
        {
            return None;
        }
        let exact = kernel.module.loaded.exact_grids;
        let (blocks, threads) = grid.resolve_one_axis(context.device(), &kernel.info, exact)?;
        let mut values = [MaybeUninit::uninit(); MAX_PARAMETERS];
        let mut sizes = [MaybeUninit::uninit(); MAX_PARAMETERS];
        let mut words = MaybeUninit::uninit();
        let mut uses = [MaybeUninit::uninit(); MAX_ARGUMENTS];
        let mut offsets = [MaybeUninit::uninit(); MAX_ARGUMENTS];
        let device = context.device();
        let has_flat_addresses = device.info().has_flat_addresses;
        let mut packer = Packer {
            context,
            has_flat_addresses,
            types: 0,
            offset_bits: 0,
            has_unchecked: false,
            may_overlap: false,
            count: 0,
            values: &mut values,
            sizes: &mut sizes,
            words: words.as_mut_ptr(),
            use_count: 0,
            uses: &mut uses,
            offsets: &mut offsets,
        };
        // Only an unsafe launch may give `f32` for a `float4*`, whose alignment is then the kernel's.
        if !push_all(&mut packer)
            || accepted.is_some_and(|accepted| {
                accepted != packer.types || packer.offset_bits & kernel.alignment_mask != 0
            })
        {
            return None;
        }
        let (offset_bits, use_count) = (packer.offset_bits, packer.use_count);
        let with_offsets = offset_bits != 0 && !has_flat_addresses;
        if with_offsets {
            if packer.has_unchecked || !self.prefers_offsets(offset_bits, threads) {
                return None;
            }
            let first = packer.offsets.as_ptr();
            packer.push_value(first.cast(), use_count * size_of::<u64>());
        } else if offset_bits != 0 && !is_aligned_for_driver(offset_bits, device) {
            return None;
        }
        let (count, may_overlap) = (packer.count, packer.may_overlap);
        let arguments = PackedArguments {
            count,
            values: values.as_ptr().cast(),
            sizes: sizes.as_ptr().cast(),
            with_offsets,
        };
        // SAFETY: the packer has written `use_count` uses.
        let uses =
            unsafe { std::slice::from_raw_parts(uses.as_ptr().cast::<Use<'a>>(), use_count) };
        if may_overlap && !self.1.allows_overlap && any_two_conflict(uses) {
            return None;
        }
        // SAFETY: the packer has written `count` values and sizes, which point to the borrowed
        // arguments, to `words` and to `offsets`. The caller promises that the kernel is sound with
        // them, and the entry point for offsets gives it the same arguments.
        Some(unsafe { self.submit_packed(stream, blocks, threads, &arguments, uses) })
    }

    /// # Safety
    /// The kernel is sound with `arguments`, and touches only `uses`.
    #[inline(always)]
    unsafe fn submit_packed(
        &self,
        stream: &Stream,
        blocks: usize,
        threads: usize,
        arguments: &PackedArguments,
        uses: &[Use<'_>],
    ) -> Result<()> {
        let timeline = stream.timeline();
        timeline.submit(
            uses.iter().copied(),
            Mode::Direct,
            |Enqueue { event, .. }| {
                let work = || Work::Kernel(&self.0.name, Geometry::of_one_axis(blocks, threads));
                // SAFETY: the caller promises that the kernel is sound with these arguments. The
                // histories keep the buffers alive, and a module is unloaded only after the work
                // that was submitted before its drop.
                timeline
                    .traced(work, event, |event| unsafe {
                        self.0.entry.launch_packed(
                            timeline.handle(),
                            blocks,
                            threads,
                            arguments,
                            event,
                        )
                    })
                    .map_err(|error| self.driver_error(error, threads))
            },
        )
    }
}
