//! One kernel argument.
#![allow(
    unreachable_pub,
    missing_debug_implementations,
    reason = "sealed traits name these types"
)]

use std::any::{TypeId, type_name};
use std::fmt;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::sync::Arc;

use bytemuck::Pod;

use crate::backend::{DriverImage, Parameter, Passing, Sampler, Scalar, Type};
use crate::memory::{Access, Buffer, Frozen, GrowableBuffer, SharedBuffer, Slice, SliceMut, Span};

/// One argument, with its type reduced to data.
#[derive(Clone, Copy)]
pub struct Lowered<'a> {
    pub(crate) value: Value<'a>,
    /// The parameter that it would match exactly.
    pub(in crate::kernel) given: Parameter,
    /// Its number of elements, if that goes to the kernel as a second parameter.
    pub(in crate::kernel) length: Option<u64>,
    pub(in crate::kernel) unchecked: bool,
    /// The Rust type of the value or of its elements.
    pub(in crate::kernel) name: fn() -> &'static str,
}

#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Bytes(&'a [u8]),
    Memory(Access<'a>),
    /// Something through which the kernel uses memory.
    /// A graph must hold on to `owner`, unless the memory's block does.
    Object {
        object: Object<'a>,
        access: Access<'a>,
        owner: Option<&'a Arc<dyn Send + Sync>>,
    },
    Shared {
        bytes: usize,
        align: usize,
    },
    Sampler(Sampler),
}

#[derive(Clone, Copy)]
pub(crate) enum Object<'a> {
    /// A CUDA texture or surface object.
    Handle(&'a u64),
    /// A description of the memory, which the kernel takes by value.
    #[cfg(feature = "tensor-maps")]
    Descriptor(&'a [u8]),
    /// With the sampler of a CUDA texture object, if the user has given one.
    Image(&'a dyn DriverImage, Option<Sampler>),
    /// Why a kernel must not be given it.
    Refused(&'static str),
}

/// Whether `T` is an array of `Lane` with as many elements as one of C's vectors has.
#[inline(always)]
fn is_vector_of<T: 'static, Lane: 'static>() -> bool {
    match const { size_of::<T>() / size_of::<Lane>() } {
        2 => TypeId::of::<T>() == TypeId::of::<[Lane; 2]>(),
        3 => TypeId::of::<T>() == TypeId::of::<[Lane; 3]>(),
        4 => TypeId::of::<T>() == TypeId::of::<[Lane; 4]>(),
        8 => TypeId::of::<T>() == TypeId::of::<[Lane; 8]>(),
        16 => TypeId::of::<T>() == TypeId::of::<[Lane; 16]>(),
        _ => false,
    }
}

/// A Rust type as C would see it. The comparisons are all resolved at compile time.
#[inline(always)]
pub(in crate::kernel) fn type_of<T: 'static>() -> Type {
    let pointer_sized = |narrow, wide| {
        if size_of::<usize>() == 8 {
            wide
        } else {
            narrow
        }
    };
    macro_rules! scalars {
        ($($(#[$when:meta])* $rust:ty => $scalar:expr,)*) => {$(
            $(#[$when])*
            if TypeId::of::<T>() == TypeId::of::<$rust>() || TypeId::of::<T>() == TypeId::of::<MaybeUninit<$rust>>() {
                return Type::new($scalar, size_of::<T>() as u32);
            }
            $(#[$when])*
            if is_vector_of::<T, $rust>() {
                return Type { lane: $scalar, ..Type::other(size_of::<T>() as u32) };
            }
        )*};
    }
    scalars! {
        i8 => Scalar::I8,
        u8 => Scalar::U8,
        i16 => Scalar::I16,
        u16 => Scalar::U16,
        i32 => Scalar::I32,
        u32 => Scalar::U32,
        i64 => Scalar::I64,
        u64 => Scalar::U64,
        isize => pointer_sized(Scalar::I32, Scalar::I64),
        usize => pointer_sized(Scalar::U32, Scalar::U64),
        f32 => Scalar::F32,
        f64 => Scalar::F64,
        #[cfg(feature = "half")]
        half::f16 => Scalar::F16,
        #[cfg(feature = "half")]
        half::bf16 => Scalar::Bf16,
    }
    const { assert!(size_of::<T>() != 0, "a kernel can't take a zero-sized type") };
    Type::other(u32::try_from(size_of::<T>()).unwrap_or(u32::MAX))
}

impl<'a> Lowered<'a> {
    #[inline]
    pub(crate) fn new<T: 'static>(value: Value<'a>, passing: Passing) -> Self {
        Self {
            value,
            given: Parameter {
                passing,
                ty: type_of::<T>(),
            },
            length: None,
            unchecked: false,
            name: type_name::<T>,
        }
    }

    /// A [`Value::Object`], which `O` names in errors. It matches a kernel's `u64` parameter only
    /// if `is_parameter` is set.
    pub(crate) fn object<O>(value: Value<'a>, is_parameter: bool) -> Self {
        Self {
            name: type_name::<O>,
            ..Self::new::<u64>(
                value,
                if is_parameter {
                    Passing::Value
                } else {
                    Passing::Object
                },
            )
        }
    }

    /// The same memory, as an argument that the kernel may write.
    #[inline(always)]
    pub(in crate::kernel) fn written(mut self) -> Self {
        if let Value::Memory(access) = &mut self.value {
            (access.write, self.given.passing) = (true, Passing::Pointer);
        }
        self
    }

    /// Makes any launch with this object fail, with the message `why`.
    pub(crate) fn with_error(mut self, why: &'static str) -> Self {
        if let Value::Object { object, .. } = &mut self.value {
            *object = Object::Refused(why);
        }
        self
    }

    #[inline]
    pub(in crate::kernel) fn memory<T: 'static>(span: Span<'a>, write: bool) -> Self {
        Self::new::<T>(
            Value::Memory(Access { span, write }),
            if write {
                Passing::Pointer
            } else {
                Passing::ConstPointer
            },
        )
    }
}

pub trait Lower {
    fn lower(&self) -> Lowered<'_>;
}

/// One argument of [`Function::launch`](crate::Function::launch).
///
/// | Argument | Parameter |
/// |---|---|
/// | a number, or any other `Pod` value | that value |
/// | `&Buffer<T>`, `&Frozen<T>`, `Slice<T>` | `const T*`, null if it is empty |
/// | `&mut Buffer<T>`, `SliceMut<T>`, also of `MaybeUninit<T>` | `T*`, null if it is empty |
/// | `&SharedBuffer<T>`; `&GrowableBuffer<T>`, `&mut GrowableBuffer<T>` | as for a buffer that is so borrowed |
/// | [`Shared<T>`] | `__local T*`, or `LOCAL_ARRAY(T)` in portable source |
/// | [`&AnyBuffer`](crate::AnyBuffer), `&mut AnyBuffer` | as for its buffer |
/// | [`&Image<T>`](crate::Image) | `read_only image2d_t` and the like, or `cudaTextureObject_t` |
/// | `&mut Image<T>` | `write_only` or `read_write image2d_t`, or `cudaSurfaceObject_t` |
/// | [`Sampler`] | `sampler_t` |
/// | `&cuda::Texture`, `cuda::Surface` | `cudaTextureObject_t`, `cudaSurfaceObject_t` |
/// | `&cuda::TensorMap` | `const __grid_constant__ CUtensorMap` |
/// | [`Unchecked`] of any of these | anything of the same size |
#[diagnostic::on_unimplemented(
    note = "an argument is a `Pod` value, a borrowed buffer, a slice of one, or `Shared`"
)]
pub trait Arg: Lower {}

impl<T: Lower> Arg for T {}

impl<T: Pod> Lower for T {
    #[inline]
    fn lower(&self) -> Lowered<'_> {
        Lowered::new::<T>(Value::Bytes(bytemuck::bytes_of(self)), Passing::Value)
    }
}

macro_rules! memory_arguments {
    ($($bound:path, $write:literal: $($form:ty),*;)*) => {$($(
        impl<T: $bound + 'static> Lower for $form {
            #[inline(always)]
            fn lower(&self) -> Lowered<'_> {
                Lowered::memory::<T>(self.bytes(), $write)
            }
        }
    )*)*};
}

memory_arguments! {
    Pod, false: &Buffer<T>, &Frozen<T>, &SharedBuffer<T>, &GrowableBuffer<T>, Slice<'_, T>, &Slice<'_, T>, &SliceMut<'_, T>;
    Sized, true: &mut Buffer<T>, &mut GrowableBuffer<T>, SliceMut<'_, T>, &mut SliceMut<'_, T>;
}

/// So many elements of shared (local) memory for each block, as an argument. They start undefined.
///
/// In a [`Kernel`](crate::Kernel)'s signature it is two parameters, as `In` and `Out` are: the
/// array and its `u64` length.
pub struct Shared<T>(pub(in crate::kernel) usize, PhantomData<fn() -> T>);

impl<T: Pod> Shared<T> {
    /// An array of `len` elements.
    pub fn new(len: usize) -> Self {
        Self(len, PhantomData)
    }
}

impl<T: Pod> Lower for Shared<T> {
    #[inline]
    fn lower(&self) -> Lowered<'_> {
        // OpenCL refuses an empty array. A size that overflows is above every device's limit.
        let bytes = self.0.max(1).saturating_mul(size_of::<T>());
        Lowered::new::<T>(
            Value::Shared {
                bytes,
                align: align_of::<T>(),
            },
            Passing::Shared,
        )
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Shared<T> {}

impl<T> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Shared<{}>({})", type_name::<T>(), self.0)
    }
}

/// An argument whose type is not compared with the kernel's; its size still is.
///
/// It is for a kernel that leaves `const` off an input, reads one type as another, or takes a
/// pointer or an object that you got from the driver yourself.
#[derive(Clone, Copy, Debug)]
pub struct Unchecked<A>(pub A);

impl<A: Lower> Lower for Unchecked<A> {
    #[inline]
    fn lower(&self) -> Lowered<'_> {
        Lowered {
            unchecked: true,
            ..self.0.lower()
        }
    }
}
