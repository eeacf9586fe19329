//! Rectangles and boxes inside linear memory.

use crate::backend::{Address, ImagePosition, Strided, Transfer};
use crate::error::{Result, ensure, error};
use crate::memory::{MAX_BYTES_PER_COMMAND, Span};

/// CUDA's largest pitch. Rows or planes further apart than this are copied one by one.
const MAX_PITCH: usize = i32::MAX as usize;

/// A rectangle or box of elements, inside memory that is laid out row by row and plane by plane.
/// An image has a layout of its own, so there the pitches are ignored.
///
/// ```
/// use gpu_safe::Rect;
/// # let stream = gpu_safe::Context::global()?.stream()?;
///
/// let image = stream.upload(&[0, 1, 2, 3,
///                             4, 5, 6, 7,
///                             8, 9, 10, 11])?;
/// let mut tile = [0; 4];
/// stream.read_rect(&mut tile, Rect::new([2, 2]), &image, Rect::new([2, 2]).at([1, 1]).row_pitch(4))?;
/// assert_eq!(tile, [5, 6, 9, 10]);
/// # Ok::<(), gpu_safe::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rect {
    extent: [usize; 3],
    origin: [usize; 3],
    row_pitch: Option<usize>,
    plane_rows: Option<usize>,
}

/// One to three numbers, with `rest` for the axes that are left out.
#[inline]
pub(crate) fn pad_axes<const N: usize>(given: [usize; N], rest: usize) -> [usize; 3] {
    const { assert!(N >= 1 && N <= 3, "there are one to three axes") };
    std::array::from_fn(|axis| given.get(axis).copied().unwrap_or(rest))
}

/// The memory at one end of a copy.
#[derive(Clone, Copy)]
pub(in crate::memory) enum Side<'a> {
    /// Its start and its bytes.
    Host(*mut u8, usize),
    Device(Span<'a>),
}

/// A [`Rect`] in bytes, known to be inside its memory.
struct Layout {
    first: usize,
    /// From the first byte to just after the last.
    bytes_spanned: usize,
    row: usize,
    plane: usize,
}

/// A checked copy that is not empty.
pub(in crate::memory) struct Plan<'a> {
    /// What it touches of the destination and of the source, where they are on the device.
    pub(in crate::memory) dst: Option<Span<'a>>,
    pub(in crate::memory) src: Option<Span<'a>>,
    pub(in crate::memory) transfers: Vec<Transfer>,
    /// On both sides, the bytes follow each other with no gaps.
    pub(in crate::memory) is_contiguous: bool,
}

impl Rect {
    /// `[width, height]` or `[width, height, depth]`, at the start of memory that it fills exactly.
    pub fn new<const N: usize>(extent: [usize; N]) -> Self {
        Self {
            extent: pad_axes(extent, 1),
            origin: [0; 3],
            row_pitch: None,
            plane_rows: None,
        }
    }

    /// Moves it to start at `[x, y]` or `[x, y, z]`. Give the memory's pitch too.
    #[must_use]
    pub fn at<const N: usize>(self, origin: [usize; N]) -> Self {
        Self {
            origin: pad_axes(origin, 0),
            ..self
        }
    }

    /// The elements from the start of one row of the memory to the next. By default, its width.
    #[must_use]
    pub fn row_pitch(self, elements: usize) -> Self {
        Self {
            row_pitch: Some(elements),
            ..self
        }
    }

    /// The rows from the start of one plane of the memory to the next. By default, its height.
    #[must_use]
    pub fn plane_rows(self, rows: usize) -> Self {
        Self {
            plane_rows: Some(rows),
            ..self
        }
    }

    /// Just its extent, in memory that it fills exactly.
    pub(in crate::memory) fn packed(self) -> Self {
        Self::new(self.extent)
    }

    /// The number of its elements, once it is known to be inside some memory.
    pub(in crate::memory) fn len(self) -> usize {
        self.extent.iter().product()
    }

    pub(in crate::memory) fn extent_and_origin(self) -> ([usize; 3], [usize; 3]) {
        (self.extent, self.origin)
    }

    /// `name` names the image, whose size is `whole`.
    pub(in crate::memory) fn ensure_inside_image(
        self,
        whole: [usize; 3],
        name: &str,
    ) -> Result<()> {
        let Self { extent, origin, .. } = self;
        let end = |axis: usize| origin[axis].checked_add(extent[axis]);
        ensure!(
            (0..3).all(|axis| end(axis).is_some_and(|end| end <= whole[axis])),
            InvalidInput,
            "{extent:?} elements from {origin:?} are not inside the {name}, an array of {whole:?} texels"
        );
        Ok(())
    }

    /// Finds `self`, which is not empty, in the memory that `name` names.
    fn locate<'a>(
        self,
        size: usize,
        side: Side<'a>,
        name: &str,
    ) -> Result<(Option<Span<'a>>, Strided)> {
        let strided = |start, layout: &Layout| Strided {
            start,
            row: layout.row,
            plane: layout.plane,
            in_image: None,
        };
        let span = match side {
            Side::Host(start, bytes) => {
                let layout = self.layout(size, bytes, name)?;
                return Ok((
                    None,
                    strided(Address::Host(start.wrapping_add(layout.first)), &layout),
                ));
            }
            Side::Device(span) => span,
        };
        let Some(image) = span.memory().block().and_then(|block| block.image()) else {
            let layout = self.layout(size, span.bytes(), name)?;
            let span = span.part(layout.first, layout.bytes_spanned);
            return Ok((Some(span), strided(Address::Device(span.place()), &layout)));
        };
        self.ensure_inside_image(image.extent, name)?;
        let in_image = Some(ImagePosition {
            kind: image.kind,
            format: image.format,
            origin: self.origin,
        });
        let (row, rows) = (image.extent[0] * size, image.extent[1]);
        Ok((
            Some(span),
            Strided {
                start: Address::Device(span.place()),
                row,
                plane: row * rows,
                in_image,
            },
        ))
    }

    /// `self` is not empty. `side` names the memory, which has `bytes` bytes.
    fn layout(self, size: usize, bytes: usize, side: &str) -> Result<Layout> {
        let ([width, height, depth], [x, y, z]) = (self.extent, self.origin);
        let pitch = self.row_pitch.unwrap_or(width);
        ensure!(
            x.checked_add(width).is_some_and(|end| end <= pitch),
            InvalidInput,
            "in the {side}, {width} elements from x = {x} don't fit a row pitch of {pitch}"
        );
        // With one plane, the distance between planes means nothing.
        let rows = self.plane_rows.unwrap_or(if (z, depth) == (0, 1) {
            y.saturating_add(height)
        } else {
            height
        });
        ensure!(
            y.checked_add(height).is_some_and(|end| end <= rows),
            InvalidInput,
            "in the {side}, {height} rows from y = {y} don't fit a plane of {rows}"
        );
        let checked = || {
            let row = pitch.checked_mul(size)?;
            let plane = row.checked_mul(rows)?;
            // Within one plane nothing can overflow: it is less than `plane`.
            let first = z.checked_mul(plane)?.checked_add(y * row + x * size)?;
            let bytes_spanned = (depth - 1)
                .checked_mul(plane)?
                .checked_add((height - 1) * row + width * size)?;
            (first.checked_add(bytes_spanned)? <= bytes).then_some(Layout {
                first,
                bytes_spanned,
                row,
                plane,
            })
        };
        checked().ok_or_else(|| {
            error!(
                InvalidInput,
                "{self:?} is not inside the {side}'s {} elements",
                bytes / size
            )
        })
    }
}

/// Checks a copy of elements of `size` bytes. `None` if there is nothing to copy.
pub(in crate::memory) fn plan<'a>(
    size: usize,
    (dst, to): (Side<'a>, Rect),
    (src, from): (Side<'a>, Rect),
) -> Result<Option<Plan<'a>>> {
    ensure!(
        to.extent == from.extent,
        InvalidInput,
        "the destination is {:?} and the source is {:?}: give both one extent",
        to.extent,
        from.extent
    );
    let [width, height, depth] = to.extent;
    if to.extent.contains(&0) {
        return Ok(None);
    }
    let ((dst, to), (src, from)) = (
        to.locate(size, dst, "destination")?,
        from.locate(size, src, "source")?,
    );
    let extent = [width * size, height, depth];
    let transfers = if to.in_image.or(from.in_image).is_some() {
        let pitch = to.row.max(from.row);
        ensure!(
            pitch <= MAX_PITCH,
            InvalidInput,
            "a copy with an image takes rows up to {MAX_PITCH} bytes apart, not {pitch}"
        );
        vec![Transfer::Rect {
            dst: to,
            src: from,
            extent,
        }]
    } else {
        let buffer_bytes = dst
            .into_iter()
            .chain(src)
            .map(|span| span.memory().bytes())
            .min()
            .unwrap_or(usize::MAX);
        transfers(to, from, extent, buffer_bytes)
    };
    Ok(Some(Plan {
        dst,
        src,
        transfers,
        is_contiguous: to.has_no_gaps(extent) && from.has_no_gaps(extent),
    }))
}

/// The transfers that make up one copy, between buffers of at least `buffer_bytes` bytes.
///
/// As a rule that is one. But CUDA limits pitches, and NVIDIA's OpenCL wants a buffer to have room
/// for the padding after the last row and the last plane too; the last plane or row then goes by
/// itself.
fn transfers(
    dst: Strided,
    src: Strided,
    [width, height, depth]: [usize; 3],
    buffer_bytes: usize,
) -> Vec<Transfer> {
    let advanced = |start: Address, bytes: usize| match start {
        Address::Host(start) => Address::Host(start.wrapping_add(bytes)),
        Address::Device(place) => Address::Device(place.plus(bytes)),
    };
    let shifted = |side: Strided, y: usize, z: usize, rows: usize| Strided {
        start: advanced(side.start, z * side.plane + y * side.row),
        plane: side.row * rows,
        ..side
    };
    // How many of `count` planes or rows, so far apart, can go in one transfer.
    let batch_len = |count: usize, pitch: usize| match pitch.saturating_mul(count) {
        _ if pitch > MAX_PITCH || count == 1 => 0,
        padded if padded > buffer_bytes => count - 1,
        _ => count,
    };
    let mut all = Vec::new();
    let (planes, rows) = (
        batch_len(depth, dst.plane.max(src.plane)),
        batch_len(height, dst.row.max(src.row)),
    );
    all.extend((planes != 0).then_some(Transfer::Rect {
        dst,
        src,
        extent: [width, height, planes],
    }));
    for z in planes..depth {
        let (to, from) = (shifted(dst, 0, z, rows), shifted(src, 0, z, rows));
        all.extend((rows != 0).then_some(Transfer::Rect {
            dst: to,
            src: from,
            extent: [width, rows, 1],
        }));
        // A graph's copy is a rectangle of one row, whose length counts as a pitch.
        let row = |y| {
            (0..width)
                .step_by(MAX_BYTES_PER_COMMAND)
                .map(move |x| Transfer::Copy {
                    dst: advanced(shifted(dst, y, z, 1).start, x),
                    src: advanced(shifted(src, y, z, 1).start, x),
                    bytes: MAX_BYTES_PER_COMMAND.min(width - x),
                })
        };
        all.extend((rows..height).flat_map(row));
    }
    all
}
