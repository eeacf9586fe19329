//! Images and samplers as arguments, and as items of a signature.
#![allow(unreachable_pub, reason = "sealed traits")]

use std::any::type_name;
use std::marker::PhantomData;

use super::list::Sink;
use super::loans::Loan;
use super::lower::{Lower, Lowered, Object, Value};
use crate::backend::{ChannelType, ImageKind, Parameter, Passing, Sampler, Type};
use crate::kernel::launch::signature::{Bind, Declare, Declared, holds_its_argument};
use crate::memory::{Access, Image, Texel};

/// What a kernel reads from an image or writes to it: `f32` for `read_imagef` and `write_imagef`,
/// `i32` for `read_imagei` and `write_imagei`, and `u32` for `read_imageui` and `write_imageui`.
pub trait ImageValue: ReadsAs {}

pub trait ReadsAs {
    const SEALED_TYPE: ChannelType;
    /// Why an image of other texels is refused.
    const SEALED_REFUSAL: &str;
}

macro_rules! values {
    ($($rust:ty: $channel:ident, $texels:literal;)*) => {$(
        impl ImageValue for $rust {}

        impl ReadsAs for $rust {
            const SEALED_TYPE: ChannelType = ChannelType::$channel;
            const SEALED_REFUSAL: &str = concat!(
                "is not an image of ", $texels, ", which its item of `", stringify!($rust), "` in the signature takes"
            );
        }
    )*};
}

values! {
    f32: F32, "floats or normalised integers";
    i32: I32, "signed integers that are not normalised";
    u32: U32, "unsigned integers that are not normalised";
}

/// In a [`Kernel`](crate::Kernel)'s signature, one `read_only` image, which takes a borrowed
/// [`Image`] whose texels are read as `V`. By default it is an `image2d_t`.
///
/// The image may have any size, any number of channels and any format that is read as `V`. In CUDA
/// C++ the parameter is a `cudaTextureObject_t`.
///
/// ```
/// use gpu_safe::{Feature, Filter, InImage, OutImage, Sampler, Source};
/// # let context = gpu_safe::Context::global()?;
/// # let stream = context.stream()?;
/// # if !context.device().supports(Feature::Images) { return Ok(()) }
///
/// let text = "#include <gpu_std.h>
/// KERNEL void halve(write_only image2d_t small, read_only image2d_t large, sampler_t sampler) {
///     int2 at = make_int2(global_id(0), global_id(1));
///     write_imagef(small, at, read_imagef(large, sampler, convert_float2(at) * 2.0f + 1.0f));
/// }";
/// let module = context.compile(Source::portable(text))?;
/// // SAFETY: with `gpu_std.h`, a kernel can read and write an image at any coordinates.
/// let halve = unsafe { module.kernel::<(OutImage<f32>, InImage<f32>, Sampler)>("halve")? };
///
/// let large = stream.upload_image([2, 2], &[1.0f32, 2.0, 3.0, 6.0])?;
/// let mut small = stream.zeroed_image::<f32>([1, 1])?;
/// halve.launch(&stream, [1, 1], (&mut small, &large, Sampler::new().filter(Filter::Linear)))?;
/// assert_eq!(stream.download_image(&small)?, [3.0]);
/// # Ok::<(), gpu_safe::Error>(())
/// ```
#[derive(Debug)]
pub struct InImage<V, const AXES: usize = 2, const LAYERED: bool = false>(PhantomData<fn() -> V>);

/// As [`InImage`], for a `write_only` or `read_write` image, which takes `&mut Image`. In CUDA C++
/// the parameter is a `cudaSurfaceObject_t`.
///
/// Portable source that includes `gpu_std.h` may write at any coordinates. For the promise of
/// [`Module::kernel`](crate::Module::kernel) to hold, OpenCL C must stay inside the image, and CUDA
/// C++ must use `cudaBoundaryModeZero` or `cudaBoundaryModeClamp`.
#[derive(Debug)]
pub struct OutImage<V, const AXES: usize = 2, const LAYERED: bool = false>(PhantomData<fn() -> V>);

impl<'a> Lowered<'a> {
    pub(crate) fn image<T>(image: &'a Image<T>, write: bool, sampler: Option<Sampler>) -> Self {
        let (driver, span) = (image.driver(), image.bytes());
        let value = Value::Object {
            object: Object::Image(driver, sampler),
            access: Access { span, write },
            owner: None,
        };
        let kind = driver.description().kind;
        Self {
            name: type_name::<T>,
            ..Self::new::<u64>(value, Passing::Image { kind, write })
        }
    }

    /// Refuses an image that is not of this kind, or is not read as `V`.
    fn declared_as<V: ImageValue>(self, kind: ImageKind) -> Self {
        let Value::Object {
            object: Object::Image(image, _),
            ..
        } = self.value
        else {
            return self;
        };
        let found = image.description();
        if found.kind != kind {
            self.with_error("is an image with other axes or layers than its item in the signature")
        } else if found.format.channel_type().read_as() != V::SEALED_TYPE {
            self.with_error(V::SEALED_REFUSAL)
        } else {
            self
        }
    }
}

#[diagnostic::on_unimplemented(message = "a kernel's `InImage` takes `&Image`, not `{Self}`")]
pub trait ReadsImage: Lower {}

#[diagnostic::on_unimplemented(message = "a kernel's `OutImage` takes `&mut Image`, not `{Self}`")]
pub trait WritesImage: Lower {}

macro_rules! images {
    ($($item:ident, $takes:ident, $form:ty, $write:literal;)*) => {$(
        impl<T: Texel> Loan for $form {}
        impl<T: Texel> $takes for $form {}

        impl<T: Texel> Lower for $form {
            fn lower(&self) -> Lowered<'_> {
                Lowered::image(self, $write, None)
            }
        }

        impl<V, const AXES: usize, const LAYERED: bool> $item<V, AXES, LAYERED> {
            const KIND: ImageKind = ImageKind::new(AXES, LAYERED)
                .expect("an image has one to three axes, and at most two with layers");
        }

        impl<V: ImageValue, const AXES: usize, const LAYERED: bool> Declare for $item<V, AXES, LAYERED> {
            fn declare(all: &mut Vec<Declared>) {
                let passing = Passing::Image { kind: Self::KIND, write: $write };
                all.push(Declared::new::<Self>(Parameter { passing, ty: Type::UNKNOWN }));
            }
        }

        impl<V: ImageValue, A: $takes, const AXES: usize, const LAYERED: bool> Bind<A> for $item<V, AXES, LAYERED> {
            holds_its_argument!(A);

            fn bind<'a>(argument: &'a A, sink: &mut impl Sink<'a>) -> bool {
                sink.push(argument.lower().declared_as::<V>(Self::KIND))
            }
        }
    )*};
}

images! {
    InImage, ReadsImage, &Image<T>, false;
    OutImage, WritesImage, &mut Image<T>, true;
}

impl Lower for Sampler {
    fn lower(&self) -> Lowered<'_> {
        Lowered::new::<Self>(Value::Sampler(*self), Passing::Sampler)
    }
}

impl Declare for Sampler {
    fn declare(all: &mut Vec<Declared>) {
        all.push(Declared::new::<Self>(Self::new().lower().given));
    }
}

impl Bind<Self> for Sampler {
    holds_its_argument!(Self);

    fn bind<'a>(argument: &'a Self, sink: &mut impl Sink<'a>) -> bool {
        sink.push(argument.lower())
    }
}
