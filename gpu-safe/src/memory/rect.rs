//! Rectangles and boxes inside linear memory.

use bytemuck::Pod;

use super::{Access, Buffer, BufferOptions, Readable, Span, Writable, byte_size};
use crate::backend::{Address, Strided, Transfer};
use crate::error::{Result, ensure, error};
use crate::stream::Stream;

/// CUDA's largest pitch. Rows or planes further apart than this are copied one by one.
const MOST_PITCH: usize = i32::MAX as usize;

/// A rectangle or box of elements, inside memory that is laid out row by row and plane by plane.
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
pub(crate) fn three<const N: usize>(given: [usize; N], rest: usize) -> [usize; 3] {
    const { assert!(N >= 1 && N <= 3, "there are one to three axes") };
    std::array::from_fn(|axis| given.get(axis).copied().unwrap_or(rest))
}

/// A [`Rect`] in bytes, known to be inside its memory.
struct Layout {
    first: usize,
    /// From the first byte to just after the last.
    reach: usize,
    row: usize,
    plane: usize,
}

impl Rect {
    /// `[width, height]` or `[width, height, depth]`, at the start of memory that it fills exactly.
    pub fn new<const N: usize>(extent: [usize; N]) -> Self {
        Self { extent: three(extent, 1), origin: [0; 3], row_pitch: None, plane_rows: None }
    }

    /// Moves it to start at `[x, y]` or `[x, y, z]`. Give the memory's pitch too.
    #[must_use]
    pub fn at<const N: usize>(self, origin: [usize; N]) -> Self {
        Self { origin: three(origin, 0), ..self }
    }

    /// The elements from the start of one row of the memory to the next. By default, its width.
    #[must_use]
    pub fn row_pitch(self, elements: usize) -> Self {
        Self { row_pitch: Some(elements), ..self }
    }

    /// The rows from the start of one plane of the memory to the next. By default, its height.
    #[must_use]
    pub fn plane_rows(self, rows: usize) -> Self {
        Self { plane_rows: Some(rows), ..self }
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
        let rows = self.plane_rows.unwrap_or(if (z, depth) == (0, 1) { y.saturating_add(height) } else { height });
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
            let reach = (depth - 1).checked_mul(plane)?.checked_add((height - 1) * row + width * size)?;
            (first.checked_add(reach)? <= bytes).then_some(Layout { first, reach, row, plane })
        };
        checked().ok_or_else(|| error!(InvalidInput, "{self:?} is not inside the {side}'s {} elements", bytes / size))
    }
}

impl Layout {
    fn within<'a>(&self, span: Span<'a>) -> (Span<'a>, Strided) {
        let span = span.part(self.first, self.reach);
        (span, self.starting(Address::Device(span.place())))
    }

    fn on_host(&self, host: *mut u8) -> Strided {
        self.starting(Address::Host(host.wrapping_add(self.first)))
    }

    fn starting(&self, start: Address) -> Strided {
        Strided { start, row: self.row, plane: self.plane }
    }
}

/// Both layouts and the extent in bytes, rows and planes; `None` if there is nothing to copy.
fn plan(
    size: usize,
    (dst, dst_bytes): (Rect, usize),
    (src, src_bytes): (Rect, usize),
) -> Result<Option<(Layout, Layout, [usize; 3])>> {
    ensure!(
        dst.extent == src.extent,
        InvalidInput,
        "the destination is {:?} and the source is {:?}: give both one extent",
        dst.extent,
        src.extent
    );
    if dst.extent.contains(&0) {
        return Ok(None);
    }
    let (to, from) = (dst.layout(size, dst_bytes, "destination")?, src.layout(size, src_bytes, "source")?);
    Ok(Some((to, from, [dst.extent[0] * size, dst.extent[1], dst.extent[2]])))
}

/// The transfers that make up one copy, between buffers of at least `room` bytes.
///
/// As a rule that is one. But CUDA limits pitches, and NVIDIA's OpenCL wants a buffer to have room for
/// the padding after the last row and the last plane too; the last plane or row then goes by itself.
fn transfers(dst: Strided, src: Strided, [width, height, depth]: [usize; 3], room: usize) -> Vec<Transfer> {
    let shifted = |side: Strided, y: usize, z: usize, rows: usize| {
        let bytes = z * side.plane + y * side.row;
        let start = match side.start {
            Address::Host(start) => Address::Host(start.wrapping_add(bytes)),
            Address::Device(place) => Address::Device(place.plus(bytes)),
        };
        Strided { start, row: side.row, plane: side.row * rows }
    };
    // How many of `count` planes or rows, so far apart, can go in one transfer.
    let together = |count: usize, pitch: usize| match pitch.saturating_mul(count) {
        _ if pitch > MOST_PITCH || count == 1 => 0,
        padded if padded > room => count - 1,
        _ => count,
    };
    let mut all = Vec::new();
    let (planes, rows) = (together(depth, dst.plane.max(src.plane)), together(height, dst.row.max(src.row)));
    all.extend((planes != 0).then_some(Transfer::Rect { dst, src, extent: [width, height, planes] }));
    for z in planes..depth {
        let (to, from) = (shifted(dst, 0, z, rows), shifted(src, 0, z, rows));
        all.extend((rows != 0).then_some(Transfer::Rect { dst: to, src: from, extent: [width, rows, 1] }));
        let row =
            |y| Transfer::Copy { dst: shifted(dst, y, z, 1).start, src: shifted(src, y, z, 1).start, bytes: width };
        all.extend((rows..height).map(row));
    }
    all
}

impl Stream {
    /// A zeroed buffer of `rows` rows of `width` elements, each padded to the device's
    /// [`pitch_alignment`](crate::Limits::pitch_alignment), and its row pitch in elements. For a box,
    /// give the rows of all its planes.
    #[doc(alias = "cuMemAllocPitch")]
    pub fn pitched<T: Pod>(&self, width: usize, rows: usize) -> Result<(Buffer<T>, usize)> {
        let alignment = self.context().device().limits().pitch_alignment();
        // The fewest elements that make a multiple of the alignment, which is a power of two.
        let step = alignment >> byte_size::<T>(1)?.trailing_zeros().min(alignment.trailing_zeros());
        let sizes = width.checked_next_multiple_of(step).and_then(|pitch| Some((pitch.checked_mul(rows)?, pitch)));
        let (len, pitch) = sizes
            .ok_or_else(|| error!(InvalidInput, "{rows} rows of {width} elements are more than any memory holds"))?;
        Ok((self.zeros(len)?, pitch))
    }

    /// Copies a rectangle of `host` to one of `dst` with the same extent. Blocks until that is done.
    #[doc(alias = "cuMemcpy2D", alias = "clEnqueueWriteBufferRect")]
    pub fn write_rect<'a, T: Pod>(
        &self,
        dst: impl Writable<'a, T>,
        dst_rect: Rect,
        host: &[T],
        host_rect: Rect,
    ) -> Result<()> {
        let dst = dst.span();
        self.live("a rectangle from the host")?;
        self.admit(dst)?;
        let Some((to, from, extent)) = plan(size_of::<T>(), (dst_rect, dst.bytes()), (host_rect, size_of_val(host)))?
        else {
            return Ok(());
        };
        let (dst, to) = to.within(dst);
        // SAFETY: the layout is inside `host`, which is borrowed for the call and only read.
        unsafe { self.exchange_rect(dst.write(), to, from.on_host(host.as_ptr().cast_mut().cast()), extent) }
    }

    /// Copies a rectangle of `src` to one of `host` with the same extent. Blocks until that is done.
    #[doc(alias = "clEnqueueReadBufferRect")]
    pub fn read_rect<'a, T: Pod>(
        &self,
        host: &mut [T],
        host_rect: Rect,
        src: impl Readable<'a, T>,
        src_rect: Rect,
    ) -> Result<()> {
        let src = src.span();
        self.live("reading to the host")?;
        self.admit(src)?;
        let Some((to, from, extent)) = plan(size_of::<T>(), (host_rect, size_of_val(host)), (src_rect, src.bytes()))?
        else {
            return Ok(());
        };
        let (src, from) = from.within(src);
        // SAFETY: the layout is inside `host`, which is borrowed mutably for the call.
        unsafe { self.exchange_rect(src.read(), to.on_host(host.as_mut_ptr().cast()), from, extent) }
    }

    /// # Safety
    /// As for `transfer_and_wait`.
    unsafe fn exchange_rect(&self, access: Access<'_>, dst: Strided, src: Strided, extent: [usize; 3]) -> Result<()> {
        let transfers = transfers(dst, src, extent, access.span.memory().bytes());
        // SAFETY: the caller vouches for the host memory.
        transfers.into_iter().try_for_each(|transfer| unsafe { self.transfer_and_wait(access, transfer) })
    }

    /// Copies a rectangle of `src` to one of `dst` with the same extent. Returns at once.
    #[doc(alias = "cuMemcpy3D", alias = "clEnqueueCopyBufferRect")]
    pub fn copy_rect<'d, 's, T: Pod>(
        &self,
        dst: impl Writable<'d, T>,
        dst_rect: Rect,
        src: impl Readable<'s, T>,
        src_rect: Rect,
    ) -> Result<()> {
        self.copy_rect_bytes(size_of::<T>(), (dst.span(), dst_rect), (src.span(), src_rect))
    }

    fn copy_rect_bytes(
        &self,
        size: usize,
        (dst, dst_rect): (Span<'_>, Rect),
        (src, src_rect): (Span<'_>, Rect),
    ) -> Result<()> {
        self.admit(dst)?;
        self.admit(src)?;
        let Some((to, from, extent)) = plan(size, (dst_rect, dst.bytes()), (src_rect, src.bytes()))? else {
            return Ok(());
        };
        if std::ptr::eq(dst.memory(), src.memory()) {
            // Within one buffer, OpenCL takes only equal pitches, and its test for overlap errs on the safe side.
            let packed = self.allocate(extent.iter().product(), BufferOptions::new())?;
            let packed = (Span::whole(&packed), Rect::new(dst_rect.extent));
            self.copy_rect_bytes(size, packed, (src, src_rect))?;
            return self.copy_rect_bytes(size, (dst, dst_rect), packed);
        }
        let ((dst, to), (src, from)) = (to.within(dst), from.within(src));
        let room = dst.memory().bytes().min(src.memory().bytes());
        transfers(to, from, extent, room)
            .into_iter()
            .try_for_each(|transfer| self.enqueue(&[dst.write(), src.read()], transfer))
    }
}
