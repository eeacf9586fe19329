//! Misuse that must not compile.
//!
//! A case names an error's code and a phrase of its message, which outlast a compiler's changes of
//! layout. It also has a twin that differs only in being right, and must compile: so the case fails
//! for the reason that it names, and not for a slip or a renamed method.

/// `name: "code", "phrase", { wrong } { right }`. The blocks can use the values of `compiler::FRAME`.
macro_rules! refused {
    ($($name:ident: $code:literal, $phrase:literal, $wrong:tt $right:tt)*) => {$(
        #[test]
        fn $name() {
            crate::compiler::check(stringify!($name), $code, $phrase, stringify!($wrong), stringify!($right));
        }
    )*};
}

mod borrows;
mod compiler;
mod elements;
mod host_memory;
mod interop;
mod kernels;
mod sealed;
mod sharing;
