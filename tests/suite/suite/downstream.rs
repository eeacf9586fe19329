//! What a crate that builds on ours needs.

use gpu_safe::{Readable, Rect, Result, SliceMut, Stream, Writable};
use gpu_test::{Outcome, Rig, cases};

use crate::kernels::Kernels;

cases! {
    generic_memory_has_a_length_and_goes_to_kernels_and_rectangles,
}

fn generic_memory_has_a_length_and_goes_to_kernels_and_rectangles(Rig { context, stream, .. }: &Rig) -> Outcome {
    fn add_twice<'d, 's>(
        stream: &Stream,
        kernels: &Kernels,
        dst: impl Into<SliceMut<'d, u32>>,
        src: impl Readable<'s, u32>,
    ) -> Result<()> {
        let (mut dst, len) = (dst.into(), src.into().len());
        kernels.add.launch(stream, len, (&mut dst, src))?;
        kernels.add.launch(stream, len, (dst, src))
    }
    fn copy_first<'d, 's>(stream: &Stream, dst: impl Writable<'d, u32>, src: impl Readable<'s, u32>) -> Result<()> {
        stream.copy_rect(dst, Rect::new([1, 1]), src, Rect::new([1, 1]))
    }

    let (kernels, mut total, mut x) = (Kernels::new(context)?, stream.zeros(3)?, stream.upload(&[1, 10, 100])?);
    let (end, by_reference) = (x.slice(2..)?, &x.slice(1..)?);
    add_twice(stream, &kernels, &mut total, &x)?;
    add_twice(stream, &kernels, total.slice_mut(2..)?, end)?;
    add_twice(stream, &kernels, &mut total.slice_mut(1..)?, by_reference)?;
    add_twice(stream, &kernels, &mut total, &x.as_mut_slice())?;
    assert_eq!(stream.download(&total)?, [4, 60, 800]);
    copy_first(stream, &mut total, &x)?;
    assert_eq!(stream.download(&total)?, [1, 60, 800]);
    Ok(())
}
