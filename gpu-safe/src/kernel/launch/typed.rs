//! Kernels with a declared signature, whose launches are safe.
use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;

use super::fast_path::fall_back;
use super::signature::{Accepts, Declared, Signature};
use crate::error::{Result, ensure};
use crate::kernel::args::check::{CheckLevel, is_compatible};
use crate::kernel::args::list::with_list;
use crate::kernel::{Function, Grid, Module};
use crate::stream::Stream;

/// A kernel whose launches are safe, from [`Module::kernel`].
///
/// `S` is a [`Signature`]. The crate's first page has an example.
pub struct Kernel<S> {
    function: Function,
    signature: PhantomData<fn() -> S>,
}

impl Module {
    /// A kernel whose launches are safe. `S` is compared with the real kernel's parameters, as far
    /// as its driver tells them.
    ///
    /// # Errors
    ///
    /// [`Signature`](crate::ErrorKind::Signature) if `S` does not match the kernel's parameters;
    /// otherwise as for [`function`](Self::function).
    ///
    /// # Safety
    ///
    /// With *any* grid, values, lengths, and contents of its buffers and its module's globals, the
    /// kernel has no undefined behaviour. Above all, it:
    ///
    /// - stays inside the lengths that it is given and inside its own arrays, and aligns each
    ///   access;
    /// - changes no memory but its own, those globals, and what it is given as `Out`, `Shared` an
    ///   `OutImage` or a surface;
    /// - reaches each barrier with all threads of a block.
    ///
    /// Two things are allowed if they only make values wrong, as they do when a kernel gets a grid
    /// that it was not written for: threads may race on elements, and may read shared memory that
    /// none has written. Where the driver can't tell the parameters, `S` matches them.
    #[allow(unsafe_code)]
    pub unsafe fn kernel<S: Signature>(&self, name: &str) -> Result<Kernel<S>> {
        let function = self.function(name)?;
        function.check_declaration(&S::declare_all())?;
        Ok(Kernel {
            function,
            signature: PhantomData,
        })
    }
}

impl Function {
    fn check_declaration(&self, declared: &[Declared]) -> Result<()> {
        let (name, Some(wanted)) = (self.name(), &self.0.parameters) else {
            return Ok(());
        };
        ensure!(
            wanted.len() == declared.len(),
            Signature,
            "kernel `{name}` takes {} arguments, but its declaration makes {}: In, Out and Shared are each a pointer and a u64 length",
            wanted.len(),
            declared.len()
        );
        for (number, (wanted, Declared(given, rust))) in (1..).zip(wanted.iter().zip(declared)) {
            ensure!(
                is_compatible(
                    *wanted,
                    *given,
                    CheckLevel::Exact,
                    self.module().context().device()
                ),
                Signature,
                "kernel `{name}` takes {wanted} as argument {number}, but it is declared as {rust}"
            );
        }
        Ok(())
    }
}

impl<S> Kernel<S> {
    /// Enqueues the kernel, after the work on other streams that conflicts with its buffers.
    /// `grid` is a count, `[width, height]`, or a [`Grid`].
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the grid or its shared memory does not
    /// fit the kernel or the device, a buffer is mapped, [overlaps](Self::allow_overlap) another, or its
    /// [`KernelAccess`](crate::KernelAccess) forbids the use, or an image, texture or surface does not fit
    /// the signature; [`Unsupported`](crate::ErrorKind::Unsupported) if the grid needs a feature
    /// that the device lacks; [`WrongContext`](crate::ErrorKind::WrongContext) for a stream or a
    /// buffer of another context; [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if there is no
    /// room for the copy of an unaligned slice.
    #[inline]
    #[allow(unsafe_code)]
    pub fn launch<A>(&self, stream: &Stream, grid: impl Into<Grid>, args: A) -> Result<()>
    where
        S: Accepts<A>,
    {
        let (grid, function, args) = (grid.into(), &self.function, S::hold_all(args));

        // SAFETY: the caller of `Module::kernel` promised that every launch with this signature is
        // sound, and each length here is that of its own buffer.
        unsafe {
            function
                .launch_packed(
                    stream,
                    &grid,
                    None,
                    #[inline(always)]
                    |packer| S::bind_all(&args, packer),
                )
                .unwrap_or_else(|| {
                    fall_back(move || {
                        with_list(
                            |list| S::bind_all(&args, list),
                            |args| function.launch_lowered(stream, grid, args),
                        )
                    })
                })
        }
    }

    /// Lets a graph from [`Graph::new`](crate::Graph::new) run this kernel beside other commands,
    /// unless their buffers conflict. It holds for the result and its clones.
    ///
    /// # Safety
    ///
    /// The kernel touches no device memory but its arguments': no module global that any kernel
    /// writes, and no address that was stored or passed as a number. It does not wait for another
    /// kernel.
    ///
    /// # Examples
    ///
    /// ```
    /// use gpu_safe::{Graph, Out, Source};
    /// # let context = gpu_safe::Context::global()?;
    /// # let stream = context.stream()?;
    ///
    /// let text = "KERNEL void bump(OUT(u32, x)) { if (global_id(0) < x_len) x[global_id(0)] += 1; }";
    /// let module = context.compile(Source::portable(text))?;
    /// // SAFETY: each thread checks its index, and touches only its own element of `x`.
    /// let bump = unsafe { module.kernel::<(Out<u32>,)>("bump")?.assume_self_contained() };
    /// let (mut left, mut right) = (stream.zeros(4)?, stream.zeros(4)?);
    /// Graph::new(context).run(&stream, |stream| {
    ///     bump.launch(stream, 4, (&mut left,))?;
    ///     bump.launch(stream, 4, (&mut right,))
    /// })?;
    /// assert_eq!(stream.download(&right)?, [1; 4]);
    /// # Ok::<(), gpu_safe::Error>(())
    /// ```
    #[must_use]
    #[allow(unsafe_code)]
    pub unsafe fn assume_self_contained(self) -> Self {
        Self {
            // SAFETY: the conditions are the caller's.
            function: unsafe { self.function.assume_self_contained() },
            ..self
        }
    }

    /// Lets its arguments overlap, as those of a [`SharedBuffer`](crate::SharedBuffer) can. Otherwise a
    /// launch is refused if it writes bytes that another argument has too. It holds for the result and
    /// its clones.
    ///
    /// # Safety
    ///
    /// The kernel is sound even if a write through one argument changes what it reads through another.
    /// So none of its pointers is `RESTRICT`, and it doesn't count on an input that it has checked
    /// staying the same.
    ///
    /// # Examples
    ///
    /// ```
    /// use gpu_safe::{In, Out, SharedBuffer, Source};
    /// # let context = gpu_safe::Context::global()?;
    /// # let stream = context.stream()?;
    ///
    /// let text = "KERNEL void negate(OUT(int, y), IN(int, x)) {
    ///     u64 i = global_id(0);
    ///     if (i < y_len && i < x_len) y[i] = -x[i];
    /// }";
    /// let module = context.compile(Source::portable(text))?;
    /// // SAFETY: it checks its index, which no element's value changes.
    /// let negate = unsafe { module.kernel::<(Out<i32>, In<i32>)>("negate")?.allow_overlap() };
    /// let x = SharedBuffer::from(stream.upload(&[1, 2])?);
    /// negate.launch(&stream, 2, (&x, &x))?;
    /// assert_eq!(stream.download(&x)?, [-1, -2]);
    /// # Ok::<(), gpu_safe::Error>(())
    /// ```
    #[doc(alias = "alias", alias = "in_place")]
    #[must_use]
    #[allow(unsafe_code)]
    pub unsafe fn allow_overlap(self) -> Self {
        Self {
            // SAFETY: the conditions are the caller's.
            function: unsafe { self.function.allow_overlap() },
            ..self
        }
    }

    /// Lets each launch start while the kernel before it is still running, on a stream and in a
    /// graph. It holds for the result and its clones.
    ///
    /// This is CUDA's programmatic dependent launch, which needs code that was compiled for compute
    /// capability 9.0 or later. Elsewhere, launches stay as they were. The kernel before may call
    /// `gpu_launch_next()` to let this one start before its own blocks have ended.
    ///
    /// # Safety
    ///
    /// Every thread calls the prelude's `gpu_wait_for_previous()`, or CUDA's
    /// `cudaGridDependencySynchronize()`, before it returns and before it touches global memory,
    /// except to read what no unfinished work writes. No pointer to any other memory is `RESTRICT`,
    /// since the compiler may move loads through those ahead of the wait.
    ///
    /// # Examples
    ///
    /// ```
    /// use gpu_safe::{Out, Source};
    /// # let context = gpu_safe::Context::global()?;
    /// # let stream = context.stream()?;
    ///
    /// let text = "KERNEL void bump(OUT(u32, x)) {
    ///     gpu_launch_next();
    ///     gpu_wait_for_previous();
    ///     if (global_id(0) < x_len) x[global_id(0)] += 1;
    /// }";
    /// let module = context.compile(Source::portable(text))?;
    /// // SAFETY: each thread waits first, checks its index, and touches only its own element.
    /// let bump = unsafe { module.kernel::<(Out<u32>,)>("bump")?.with_dependent_launch() };
    /// let mut x = stream.zeros(4)?;
    /// (0..10).try_for_each(|_| bump.launch(&stream, 4, (&mut x,)))?;
    /// assert_eq!(stream.download(&x)?, [10; 4]);
    /// # Ok::<(), gpu_safe::Error>(())
    /// ```
    #[doc(alias = "PDL", alias = "griddepcontrol")]
    #[must_use]
    #[allow(unsafe_code)]
    pub unsafe fn with_dependent_launch(self) -> Self {
        Self {
            // SAFETY: the conditions are the caller's.
            function: unsafe { self.function.with_dependent_launch() },
            ..self
        }
    }

    /// The same kernel without its signature, for its attributes.
    pub fn function(&self) -> &Function {
        &self.function
    }
}

impl<S> Clone for Kernel<S> {
    fn clone(&self) -> Self {
        Self {
            function: self.function.clone(),
            signature: PhantomData,
        }
    }
}

impl<S> fmt::Debug for Kernel<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel<{}>({})", type_name::<S>(), self.function.name())
    }
}
