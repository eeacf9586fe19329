//! All arguments of a launch: tuples, lists, and users' types that stand for several.
#![allow(
    unreachable_pub,
    missing_debug_implementations,
    reason = "sealed traits name these types"
)]

use std::fmt;

use smallvec::SmallVec;

use super::lower::{Arg, Lower, Lowered};

/// A launch of up to this many arguments allocates nothing.
pub(in crate::kernel) const INLINE_ARGUMENTS: usize = 24;

pub type LoweredList<'a> = SmallVec<[Lowered<'a>; INLINE_ARGUMENTS]>;

/// Takes the arguments of a launch, in order.
pub trait Sink<'a> {
    /// False if it wants no more.
    fn push(&mut self, argument: Lowered<'a>) -> bool;
}

impl<'a> Sink<'a> for LoweredList<'a> {
    #[inline]
    fn push(&mut self, argument: Lowered<'a>) -> bool {
        SmallVec::push(self, argument);
        true
    }
}

/// Arguments that are all of the library's own types.
pub trait Expanded {
    /// False if `sink` has refused one.
    fn push_all<'a>(&'a self, sink: &mut impl Sink<'a>) -> bool;
}

/// Calls `then` with the arguments that `push_all` gives. It is not inlined, because a launch calls it
/// from a `cold` function, which is optimised for size.
#[inline(never)]
pub(crate) fn with_list<'a, R>(
    push_all: impl FnOnce(&mut LoweredList<'a>) -> bool,
    then: impl FnOnce(&[Lowered<'a>]) -> R,
) -> R {
    let mut list = LoweredList::new();
    push_all(&mut list);
    then(&list)
}

pub trait LowerAll {
    type Expanded: Expanded;

    /// Users' code runs here, and in no later step of a launch.
    fn expand(self) -> Self::Expanded;
}

/// All arguments of a launch: a tuple of up to 24 [`Arg`]s and [your own types](IntoArgs), or an
/// [`ArgList`].
#[diagnostic::on_unimplemented(note = "arguments go in a tuple, also a single one: `(&mut x,)`")]
pub trait Args: LowerAll {}

/// A type that stands for one or more arguments of a launch. Every [`Arg`] is one.
///
/// Implement it for your own type, or for a borrow of it. What it gives is checked and ordered like
/// any other argument, so nothing here is unsafe. In a [`Kernel`](crate::Kernel)'s signature, its item
/// is a [`Compound`](crate::Compound).
///
/// ```
/// use gpu_safe::{Buffer, Compound, In, IntoArgs, Out, Source};
/// # let context = gpu_safe::Context::global()?;
/// # let stream = context.stream()?;
///
/// struct Column { values: Buffer<f32>, stride: u32 }
///
/// impl<'a> IntoArgs for &'a Column {
///     type Args = (&'a Buffer<f32>, u32);
///
///     fn into_args(self) -> Self::Args {
///         (&self.values, self.stride)
///     }
/// }
///
/// let text = "KERNEL void gather(OUT(float, y), IN(float, x), u32 stride) {
///     u64 i = global_id(0);
///     if (i < y_len && i * stride < x_len) y[i] = x[i * stride];
/// }";
/// let module = context.compile(Source::portable(text))?;
/// // SAFETY: the kernel tests both indices.
/// let gather = unsafe { module.kernel::<(Out<f32>, Compound<(In<f32>, u32)>)>("gather")? };
/// let column = Column { values: stream.upload(&[1.0, 2.0, 3.0, 4.0])?, stride: 2 };
/// let mut packed = stream.zeros(2)?;
/// gather.launch(&stream, 2, (&mut packed, &column))?;
/// assert_eq!(stream.download(&packed)?, [1.0, 3.0]);
/// # Ok::<(), gpu_safe::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    note = "an argument is a `Pod` value, a borrowed buffer or image, a slice, `Shared`, or a type with `IntoArgs`"
)]
pub trait IntoArgs {
    /// A tuple or an [`ArgList`].
    type Args: Args;

    /// The arguments that it stands for, in the order of the kernel's parameters.
    fn into_args(self) -> Self::Args;
}

/// One argument as a list.
pub struct Single<A>(A);

impl<A: Arg> IntoArgs for A {
    type Args = Single<A>;

    #[inline(always)]
    fn into_args(self) -> Single<A> {
        Single(self)
    }
}

impl<A: Lower> Args for Single<A> {}

impl<A: Lower> Expanded for Single<A> {
    #[inline(always)]
    fn push_all<'a>(&'a self, sink: &mut impl Sink<'a>) -> bool {
        sink.push(self.0.lower())
    }
}

/// Calls a macro with each length of tuple, as triples of two type names and a variable name.
macro_rules! for_tuples {
    ($then:ident) => {
        for_tuples!($then [] (P0 A0 a0) (P1 A1 a1) (P2 A2 a2) (P3 A3 a3) (P4 A4 a4) (P5 A5 a5) (P6 A6 a6)
            (P7 A7 a7) (P8 A8 a8) (P9 A9 a9) (P10 A10 a10) (P11 A11 a11) (P12 A12 a12) (P13 A13 a13)
            (P14 A14 a14) (P15 A15 a15) (P16 A16 a16) (P17 A17 a17) (P18 A18 a18) (P19 A19 a19)
            (P20 A20 a20) (P21 A21 a21) (P22 A22 a22) (P23 A23 a23));
    };
    ($then:ident [$($done:tt)*] $($next:tt $($rest:tt)*)?) => {
        $then!($($done)*);
        for_tuples!(@more $then [$($done)*] $($next $($rest)*)?);
    };
    (@more $then:ident [$($done:tt)*]) => {};
    (@more $then:ident [$($done:tt)*] $next:tt $($rest:tt)*) => {
        for_tuples!($then [$($done)* $next] $($rest)*);
    };
}
pub(in crate::kernel) use for_tuples;

macro_rules! args {
    ($(($P:ident $A:ident $a:ident))*) => {
        impl<$($A: IntoArgs),*> Args for ($($A,)*) {}

        impl<$($A: IntoArgs),*> LowerAll for ($($A,)*) {
            type Expanded = ($(<$A::Args as LowerAll>::Expanded,)*);

            #[inline(always)]
            #[allow(clippy::unused_unit, reason = "the empty tuple")]
            fn expand(self) -> Self::Expanded {
                let ($($a,)*) = self;
                ($($a.into_args().expand(),)*)
            }
        }

        impl<$($A: Expanded),*> Expanded for ($($A,)*) {
            #[inline(always)]
            fn push_all<'a>(&'a self, _sink: &mut impl Sink<'a>) -> bool {
                let ($($a,)*) = self;
                true $(&& $a.push_all(_sink))*
            }
        }
    };
}

for_tuples!(args);

/// [`Expanded`] as a trait object.
trait Item {
    fn push_to<'a>(&'a self, list: &mut LoweredList<'a>) -> bool;
}

impl<E: Expanded> Item for E {
    fn push_to<'a>(&'a self, list: &mut LoweredList<'a>) -> bool {
        self.push_all(list)
    }
}

/// Arguments whose number or types are known only at run time. Unlike a tuple, it allocates.
///
/// ```
/// # let stream = gpu_safe::Context::global()?.stream()?;
/// let inputs = [stream.zeros::<f32>(8)?, stream.zeros(8)?];
/// let mut args = gpu_safe::ArgList::new();
/// for input in &inputs {
///     args.push(input).push(input.len() as u32);
/// }
/// # Ok::<(), gpu_safe::Error>(())
/// ```
#[derive(Default)]
pub struct ArgList<'a>(Vec<Box<dyn Item + 'a>>);

impl<'a> ArgList<'a> {
    /// An empty list.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the next argument.
    pub fn push(&mut self, argument: impl Arg + 'a) -> &mut Self {
        self.0.push(Box::new(Single(argument)));
        self
    }

    /// Adds each of a tuple of arguments, which may have [your own types](IntoArgs) among them.
    pub fn push_all(&mut self, arguments: impl Args + 'a) -> &mut Self {
        self.0.push(Box::new(arguments.expand()));
        self
    }
}

impl Args for ArgList<'_> {}
impl Args for &mut ArgList<'_> {}

impl Expanded for ArgList<'_> {
    fn push_all<'a>(&'a self, sink: &mut impl Sink<'a>) -> bool {
        with_list(
            |list| self.0.iter().all(|item| (**item).push_to(list)),
            |list| list.iter().all(|argument| sink.push(*argument)),
        )
    }
}

impl Expanded for &mut ArgList<'_> {
    fn push_all<'a>(&'a self, sink: &mut impl Sink<'a>) -> bool {
        (**self).push_all(sink)
    }
}

macro_rules! already_expanded {
    ($([$($generics:tt)*] $list:ty),*) => {$(
        impl<$($generics)*> LowerAll for $list {
            type Expanded = Self;

            #[inline(always)]
            fn expand(self) -> Self {
                self
            }
        }
    )*};
}

already_expanded!([A: Lower] Single<A>, [] ArgList<'_>, [] &mut ArgList<'_>);

impl fmt::Debug for ArgList<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        with_list(
            |list| self.push_all(list),
            |list| {
                f.debug_list()
                    .entries(list.iter().map(|it| (it.name)()))
                    .finish()
            },
        )
    }
}
