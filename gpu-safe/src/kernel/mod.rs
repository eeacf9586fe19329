//! From source to a launch.

mod args;
mod builtin;
mod check;
mod compile;
mod directives;
mod disk_cache;
mod entry_format;
mod function;
mod globals;
mod grid;
mod includes;
mod inline;
mod launch;
mod loans;
mod module;
mod once;
mod plain;
mod prepare;
mod registry;
mod signature;
mod source;
mod text;

pub use args::{Arg, ArgList, Args, Shared, Unchecked};
pub(crate) use args::{Lower, Lowered, Value};
pub(crate) use builtin::Builtin;
pub(crate) use disk_cache::DiskCache;
pub use function::Function;
pub use grid::Grid;
pub(crate) use loans::Loan;
pub use loans::Loans;
pub use module::Module;
pub(crate) use once::OnceModules;
pub(crate) use registry::Registry;
pub use signature::{Accepts, In, Kernel, Out, Signature};
pub(crate) use signature::{Bind, Declare, Declared};
pub use source::Source;
