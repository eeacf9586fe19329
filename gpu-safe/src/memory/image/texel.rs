//! The element types of images.
#![allow(unreachable_pub, reason = "a sealed trait names this type")]

use bytemuck::Pod;

use crate::backend::{ChannelType, ImageFormat};

/// An element of an image: an integer of 8, 16 or 32 bits, `f32`, `f16` with the
/// `half` feature, or an array of two or four of one of them, such as `[u8; 4]` for RGBA.
#[diagnostic::on_unimplemented(note = "a texel has one, two or four channels of up to 32 bits")]
pub trait Texel: Pod + Sealed {}

pub trait Sealed {
    const SEALED_FORMAT: ImageFormat;
}

macro_rules! texels {
    ($($rust:ty => $channel:ident),*) => {$(
        texels!(@one $rust, $channel, 1);
        texels!(@one [$rust; 2], $channel, 2);
        texels!(@one [$rust; 4], $channel, 4);
    )*};
    (@one $rust:ty, $channel:ident, $channels:literal) => {
        impl Texel for $rust {}

        impl Sealed for $rust {
            const SEALED_FORMAT: ImageFormat = ImageFormat::new(ChannelType::$channel, $channels);
        }
    };
}

texels!(u8 => U8, u16 => U16, u32 => U32);
texels!(i8 => I8, i16 => I16, i32 => I32);
texels!(f32 => F32);
#[cfg(feature = "half")]
texels!(half::f16 => F16);
