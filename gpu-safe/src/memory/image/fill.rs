//! Filling an image, by copies from a filled buffer. CUDA has no other way, and OpenCL's own fill
//! takes a colour, which can't give every texel exactly.

use super::owned::Image;
use super::texel::Texel;
use crate::error::Result;
use crate::memory::Rect;
use crate::stream::Stream;

/// The buffer has about this many bytes, or one row.
const TILE_BYTES: usize = 16 << 20;

impl Stream {
    /// Sets every texel of a rectangle of `image` to `value`. Returns at once.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `rect` is not inside the image;
    /// [`WrongContext`](crate::ErrorKind::WrongContext) for an image of another context;
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if there is no room for a temporary of up to
    /// 16 MiB.
    #[doc(alias = "clEnqueueFillImage")]
    pub fn fill_image<T: Texel>(&self, image: &mut Image<T>, rect: Rect, value: T) -> Result<()> {
        self.validate_access(image.bytes().write())?;
        let ([width, height, depth], [x, y, z]) = rect.extent_and_origin();
        if [width, height, depth].contains(&0) {
            return Ok(());
        }
        rect.ensure_inside_image(image.extent(), "destination")?;
        let row_bytes = width * size_of::<T>();
        let rows = (TILE_BYTES / row_bytes).clamp(1, height);
        let planes = match rows == height {
            true => (TILE_BYTES / (row_bytes * rows)).clamp(1, depth),
            false => 1,
        };
        let tile = self.init_fill(self.uninit(width * rows * planes)?, value)?;
        for plane in (0..depth).step_by(planes) {
            for row in (0..height).step_by(rows) {
                let part = Rect::new([width, rows.min(height - row), planes.min(depth - plane)]);
                self.copy_rect(&mut *image, part.at([x, y + row, z + plane]), &tile, part)?;
            }
        }
        Ok(())
    }
}
