//! What the host's threads do: the user's ranges, slow calls, and waits.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Instant;

use super::queue::{self, Record, is_on};
use super::{exit_order, nvtx, session};

thread_local! {
    /// This thread's id, and the last trace that was told its name.
    static THREAD: Cell<(u64, u64)> = const { Cell::new((0, 0)) };
    static INNERMOST_RANGE: RefCell<Option<Arc<str>>> = const { RefCell::new(None) };
}

/// Runs `work` as a named range of this thread. The commands that it enqueues carry the name too.
///
/// The range also goes to NVTX, so that Nsight shows it, whether or not a trace is running. With
/// neither, `name` is not even formatted.
///
/// ```
/// # let stream = gpu_safe::Context::global()?.stream()?;
/// let mut x = stream.zeros::<f32>(100)?;
/// for layer in 0..12 {
///     gpu_safe::trace::range(format_args!("layer {layer}"), || stream.fill(&mut x, 1.0))?;
/// }
/// # Ok::<(), gpu_safe::Error>(())
/// ```
#[doc(alias = "nvtxRangePush", alias = "NVTX")]
pub fn range<R>(name: impl Display, work: impl FnOnce() -> R) -> R {
    let _range = Range::open(&name);
    work()
}

/// Its drop ends the range, also in a panic.
struct Range {
    /// The range that this one is inside.
    outer: Option<Arc<str>>,
    _nvtx: Option<nvtx::Range>,
    _span: Option<Span>,
}

impl Range {
    fn open(name: &dyn Display) -> Option<Self> {
        session::start_from_environment();
        let tool = nvtx::tool();
        if !is_on() && tool.is_none() {
            return None;
        }
        let name = name.to_string();
        let outer = INNERMOST_RANGE.try_with(|range| range.replace(Some(name.as_str().into())));
        Some(Self {
            outer: outer.ok().flatten(),
            _nvtx: tool.map(|tool| tool.push(&name)),
            _span: is_on().then(|| Span::open("range", name.into())),
        })
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        let _ = INNERMOST_RANGE.try_with(|range| range.replace(self.outer.take()));
    }
}

pub(super) fn innermost_range() -> Option<Arc<str>> {
    let range = INNERMOST_RANGE.try_with(|range| range.borrow().clone());
    range.ok().flatten()
}

/// A stretch of this thread's track, until it is dropped.
pub(crate) struct Span {
    category: &'static str,
    name: Cow<'static, str>,
    start: Instant,
}

/// Shows a call that may keep the host busy, such as compiling.
#[inline]
pub(crate) fn span(name: impl FnOnce() -> String) -> Option<Span> {
    is_on().then(|| Span::open("host", name().into()))
}

/// Shows that this thread waits for `what`.
#[inline]
pub(crate) fn blocked(what: impl FnOnce() -> String) -> Option<Span> {
    is_on().then(|| Span::open("blocked", format!("wait for {}", what()).into()))
}

impl Span {
    #[cold]
    fn open(category: &'static str, name: Cow<'static, str>) -> Self {
        Self {
            category,
            name,
            start: Instant::now(),
        }
    }

    #[cold]
    fn close(&mut self) {
        let end = Instant::now();
        queue::push(Record::Span {
            thread: this_thread(),
            category: self.category,
            name: std::mem::take(&mut self.name),
            start: self.start,
            end,
        });
    }
}

impl Drop for Span {
    #[inline]
    fn drop(&mut self) {
        self.close();
    }
}

/// This thread's id in the trace.
pub(super) fn this_thread() -> u64 {
    let ((mut id, named_in), trace) = (THREAD.get(), queue::running());
    if id == 0 || named_in != trace {
        id = if id == 0 { queue::new_id() } else { id };
        THREAD.set((id, trace));
        exit_order::watch_this_thread();
        let name = std::thread::current().name().unwrap_or("thread").to_owned();
        queue::push(Record::ThreadName(id, name));
    }
    id
}
