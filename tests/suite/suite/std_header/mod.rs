//! Each function of `gpu_std.h` against a version on the host.

pub(crate) mod floats;
pub(crate) mod integers;
pub(crate) mod threads;

use gpu_safe::Source;

/// The elements that a thread of `widths.h` takes.
const PER_THREAD: usize = 12;

fn with_widths(text: &str) -> Source {
    Source::portable(text).header("widths.h", include_str!("widths.h"))
}

/// The rows of a result of `widths.h`, each with its width and its number among those of that width.
fn rows<T>(out: &[T], len: usize) -> impl Iterator<Item = (usize, usize, &[T])> {
    let count = out.len() / len / 4;
    (out.chunks(len).enumerate()).map(move |(at, row)| (at / count + 1, at % count, row))
}
