//! From source to a launch.

pub(crate) mod ahead_of_time;
mod args;
mod disk_cache;
mod launch;
mod module;
mod source;
mod state;

pub use args::any_buffer::AnyBuffer;
#[cfg(feature = "cuda")]
pub(crate) use args::image::ReadsImage;
pub use args::image::{ImageValue, InImage, OutImage};
pub use args::list::{ArgList, Args, IntoArgs};
pub(crate) use args::list::{Expanded, Sink, with_list};
pub(crate) use args::loans::Loan;
pub use args::loans::Loans;
#[cfg(feature = "cuda")]
pub(crate) use args::loans::{accesses_of, place_of};
pub use args::lower::{Arg, Shared, Unchecked};
pub(crate) use args::lower::{Lower, Lowered, Object, Value};
pub(crate) use disk_cache::folder::DiskCache;
pub(crate) use launch::builtin::Builtin;
pub use launch::function::Function;
pub(crate) use launch::general::explain_refusal;
pub use launch::grid::Grid;
pub use launch::signature::{Accepts, Compound, In, Out, Signature};
pub(crate) use launch::signature::{Bind, Declare, Declared, holds_its_argument};
pub use launch::typed::Kernel;
pub use module::loaded::Module;
pub(crate) use module::once::OnceModules;
pub(crate) use module::registry::Registry;
pub use source::builder::Source;
