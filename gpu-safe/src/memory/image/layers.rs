//! Copies between a buffer and a layered image of one axis, for a driver that can reach only the first
//! layer in that way. Each layer goes through an image that has no other.

use crate::backend::{ImageDescription, ImageKind};
use crate::error::Result;
use crate::memory::{BufferOptions, Rect, Span};
use crate::stream::Stream;

fn image_of(span: Span<'_>) -> Option<ImageDescription> {
    span.memory().block()?.image().copied()
}

impl Stream {
    /// Does a checked copy of a rectangle if it needs this route, and otherwise gives false.
    pub(in crate::memory) fn copy_layer_by_layer(
        &self,
        size: usize,
        dst: (Span<'_>, Rect),
        src: (Span<'_>, Rect),
    ) -> Result<bool> {
        let (description, (image, in_image), is_upload) = match (image_of(dst.0), image_of(src.0)) {
            (Some(description), None) => (description, dst, true),
            (None, Some(description)) => (description, src, false),
            _ => return Ok(false),
        };
        let ([width, layers, _], [x, first, _]) = in_image.extent_and_origin();
        if description.kind != ImageKind::LayeredD1
            || first + layers == 1
            || !self.timeline().backend().copies_only_first_layer()
        {
            return Ok(false);
        }
        let single = self.context().uninit_image::<u8>(ImageDescription {
            extent: [width, 1, 1],
            ..description
        })?;
        let packed = self.allocate(in_image.len() * size, BufferOptions::new())?;
        let (packed, row) = (
            (Span::whole(&packed), in_image.packed()),
            Rect::new([width, 1]),
        );
        let copy = |dst, src| self.copy_rect_bytes(size, dst, src);
        if is_upload {
            copy(packed, src)?;
        }
        for (layer, in_buffer) in (first..).zip(packed.0.chunks(width * size)) {
            let (linear, layered) = ((in_buffer, row), (image, row.at([x, layer])));
            let (to, from) = if is_upload {
                (layered, linear)
            } else {
                (linear, layered)
            };
            copy((single.bytes(), row), from)?;
            copy(to, (single.bytes(), row))?;
        }
        if !is_upload {
            copy(dst, packed)?;
        }
        Ok(true)
    }
}
