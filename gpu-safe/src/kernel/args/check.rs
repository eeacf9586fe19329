//! Whether an argument is compatible with a kernel's parameter.

use super::lower::Lowered;
use crate::backend::{PORTABLE_IMAGE_BYTES, Parameter, Passing, Scalar, Type};
use crate::device::Device;
use crate::error::{Result, ensure};

#[derive(Clone, Copy, PartialEq)]
pub(in crate::kernel) enum CheckLevel {
    /// For [`Unchecked`](crate::kernel::Unchecked).
    SizeOnly,
    /// For an unsafe launch, where a buffer of `float` may well be read as `float4`.
    Types,
    /// For a [`Kernel`](crate::kernel::Kernel), whose lengths count elements of the declared size.
    Exact,
}

/// The bytes that a parameter itself takes, or zero if that is unknown.
fn parameter_size(parameter: Parameter) -> u32 {
    match parameter.passing {
        Passing::Unknown | Passing::Value | Passing::Sampler | Passing::Image { .. } => {
            parameter.ty.size
        }
        Passing::Pointer | Passing::ConstPointer | Passing::AnyPointer => 8,
        // Only CUDA reports sizes without kinds, and there a shared array is passed as a 32-bit
        // offset.
        Passing::Shared => 4,
        Passing::Object => 0,
    }
}

/// Whether the kernel would take the bits of each integer for a float. Other arrays pass for any
/// type of their size: `[u8; 4]` for a packed `uint`, or `[f32; 4]` for a kernel that copies `uint4`.
fn is_integer_for_float(wanted: Type, given: Type) -> bool {
    use Scalar::{F32, F64, I32, I64, U32, U64};
    matches!(
        (wanted.number(), given.number()),
        (F32, I32 | U32) | (F64, I64 | U64)
    )
}

fn same_scalar(wanted: Type, given: Type) -> bool {
    use Scalar::{Bf16, Byte, F16, I8, I16, Other, U8, U16};
    if is_integer_for_float(wanted, given) {
        return false;
    }
    // Either side may hold 16-bit floats as integers. So turning on `half` breaks no such launch.
    wanted.scalar == given.scalar
        || wanted.is_signless && wanted.scalar == given.scalar.without_sign()
        || matches!(
            (wanted.scalar, given.scalar),
            (Other, _) | (_, Other) | (Byte, I8 | U8) | (F16 | Bf16, U16) | (U16 | I16, F16 | Bf16)
        )
}

/// Whether the parameter could be a CUDA texture or surface object.
pub(in crate::kernel) fn is_image_handle(
    Parameter { passing, ty }: Parameter,
    device: &Device,
) -> bool {
    let is_word =
        passing == Passing::Unknown || passing == Passing::Value && ty.scalar == Scalar::U64;
    device.info().has_image_handles && is_word && ty.size == 8
}

pub(in crate::kernel) fn is_compatible(
    wanted: Parameter,
    given: Parameter,
    level: CheckLevel,
    device: &Device,
) -> bool {
    use Passing::{AnyPointer, ConstPointer, Image, Pointer, Sampler, Shared, Unknown, Value};
    let (wanted_size, given_size) = (wanted.ty.size, given.ty.size);
    let same_size = wanted_size == 0 || wanted_size == given_size;
    let elements = same_scalar(wanted.ty, given.ty)
        && (same_size
            || level == CheckLevel::Types
                && (wanted_size.is_multiple_of(given_size)
                    || given_size.is_multiple_of(wanted_size)));
    match (wanted.passing, given.passing) {
        (Image { .. }, Image { .. }) if level == CheckLevel::SizeOnly => true,
        (
            Image { kind, write },
            Image {
                kind: given_kind,
                write: is_mutable,
            },
        ) => {
            kind == given_kind && (write == is_mutable || is_mutable && level == CheckLevel::Types)
        }
        (Unknown, Image { .. }) => [0, 8, PORTABLE_IMAGE_BYTES].contains(&wanted_size),
        (_, Image { .. }) => is_image_handle(wanted, device),
        (Sampler, Sampler) => true,
        (Unknown, Sampler) => [0, 4].contains(&wanted_size),
        (_, Sampler) => false,
        (Unknown, _) => wanted_size == 0 || wanted_size == parameter_size(given),
        (Shared, Shared) => level == CheckLevel::SizeOnly || elements,
        (Shared, _) | (_, Shared) => false,
        _ if level == CheckLevel::SizeOnly => {
            [0, parameter_size(given)].contains(&parameter_size(wanted))
        }
        (Value, Value) => {
            same_size
                && same_scalar(wanted.ty, given.ty)
                && !is_integer_for_float(given.ty, wanted.ty)
        }
        (Pointer | AnyPointer, Pointer) | (ConstPointer | AnyPointer, ConstPointer) => elements,
        (ConstPointer, Pointer) => elements && level == CheckLevel::Types,
        _ => false,
    }
}

/// Folds an argument's type into a number that stands for a whole list of types, starting from
/// zero. For a tuple the compiler computes it, so checking a launch with the same types as the last
/// one costs one comparison.
#[inline(always)]
pub(in crate::kernel) fn digest(so_far: u64, argument: &Lowered<'_>) -> u64 {
    let code = argument.given.code() << 1 | u64::from(argument.unchecked);
    (so_far.rotate_left(29) ^ code).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Checks the arguments of an unsafe launch.
pub(in crate::kernel) fn arguments(
    kernel: &str,
    wanted: &[Parameter],
    given: &[Lowered<'_>],
    device: &Device,
) -> Result<()> {
    ensure!(
        wanted.len() == given.len(),
        Signature,
        "kernel `{kernel}` takes {} arguments, but it was given {}",
        wanted.len(),
        given.len()
    );
    for (number, (wanted, argument)) in (1..).zip(wanted.iter().zip(given)) {
        ensure!(
            is_compatible(
                *wanted,
                argument.given,
                if argument.unchecked {
                    CheckLevel::SizeOnly
                } else {
                    CheckLevel::Types
                },
                device
            ),
            Signature,
            "kernel `{kernel}` takes {wanted} as argument {number}, but it was given {}",
            describe(*wanted, argument)
        );
    }
    Ok(())
}

#[cold]
fn describe(wanted: Parameter, argument: &Lowered<'_>) -> String {
    let (name, size) = ((argument.name)(), argument.given.ty.size);
    match (argument.given.passing, wanted.passing) {
        (Passing::ConstPointer, Passing::Pointer) => {
            format!(
                "&Buffer<{name}>: borrow it mutably, or wrap it in `Unchecked` if the kernel only reads it"
            )
        }
        (Passing::ConstPointer, _) => format!("&Buffer<{name}>"),
        (Passing::Pointer, _) => format!("&mut Buffer<{name}>"),
        (Passing::Shared, _) => format!("Shared<{name}>"),
        (Passing::Image { kind, write }, _) => {
            let borrow = if write { "&mut " } else { "&" };
            format!("{borrow}Image<{name}>, an {}", kind.name())
        }
        (Passing::Sampler, _) => "a Sampler".to_owned(),
        (Passing::Object, _) => {
            format!("{name}: a kernel takes a texture or a surface of an array")
        }
        _ => format!("{name}, of {size} bytes"),
    }
}
