//! A trace of what the devices did and why they waited, which [Perfetto](https://ui.perfetto.dev)
//! opens. It needs no profiler, and works on either driver.
//!
//! With this feature built in, `GPU_SAFE_TRACE=file.json` traces a whole program, and
//! `GPU_SAFE_TRACE_SUMMARY=1` prints its [`Summary`] at exit. A [`Trace`] covers a part of one:
//!
//! ```
//! use gpu_safe::trace::{self, Trace};
//! # let context = gpu_safe::Context::global()?;
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("trace.json");
//!
//! let trace = Trace::start(path)?;
//! let (writer, reader) = (context.stream()?, context.stream()?);
//! writer.set_name("writer");
//! let mut data = writer.zeros::<u32>(1 << 20)?;
//! data.set_name("data");
//!
//! trace::range("step", || {
//!     writer.fill(&mut data, 7)?;
//!     // An arrow called `data[0..4194304]` leads from the fill to this copy.
//!     reader.download(&data)
//! })?;
//! let summary = trace.stop()?;
//! println!("{summary}");
//! assert!(summary.entries().iter().any(|entry| entry.name() == "fill"));
//! # Ok::<(), gpu_safe::Error>(())
//! ```

// Threads that submit work put records in `queue`: `track` for a stream's commands, `usage` for
// the causes of their waits, `host` for the thread's own spans. One more thread, which `session`
// starts, gives them to `writer`. That asks the driver for times, and writes `json`.
//
// Without the feature, `disabled.rs` takes the place of this module.

mod arguments;
mod clock;
mod description;
mod exit_order;
mod host;
mod json;
mod nvtx;
mod progress;
mod queue;
mod session;
mod summary;
mod timing;
mod track;
mod usage;
mod work;
mod writer;

pub(crate) use description::Description;
pub use host::range;
pub(crate) use host::{blocked, span};
pub(crate) use queue::is_on;
pub use session::Trace;
pub use summary::{Summary, SummaryEntry};
pub(crate) use track::{ContextTrack, Track};
pub(crate) use usage::{Causes, Usage};
pub(crate) use work::{Counter, Work};
