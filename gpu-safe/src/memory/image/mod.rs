//! Images: making them, filling them, and their layout and texels.

mod create;
mod fill;
mod layers;
pub(super) mod layout;
pub(super) mod owned;
pub(super) mod texel;
