//! The items of a safe kernel's signature, and the arguments that each takes.
#![allow(
    unreachable_pub,
    missing_debug_implementations,
    reason = "sealed traits name these types"
)]

use std::any::type_name;
use std::marker::PhantomData;

use bytemuck::Pod;

use crate::backend::{Parameter, Passing};
use crate::kernel::args::list::{IntoArgs, Sink, for_tuples};
use crate::kernel::args::lower::{Lower, Lowered, Shared, Value, type_of};
use crate::memory::{Buffer, GrowableBuffer, Readable, SharedBuffer, SliceMut};

/// In a [`Kernel`](crate::Kernel)'s signature, an input: the two parameters `const T*` and a `u64` length.
#[derive(Debug)]
pub struct In<T>(PhantomData<fn() -> T>);

/// In a [`Kernel`](crate::Kernel)'s signature, an output that may be read too: `T*` and a `u64` length.
///
/// `Out<MaybeUninit<T>>` takes an uninitialised buffer instead, and promises that the kernel reads
/// only what it has written.
#[derive(Debug)]
pub struct Out<T>(PhantomData<fn() -> T>);

/// In a [`Kernel`](crate::Kernel)'s signature, the parameters for one of [your own types](IntoArgs). `S` is a
/// [`Signature`] that takes the tuple which that type gives.
#[derive(Debug)]
pub struct Compound<S>(PhantomData<fn() -> S>);

/// One kernel parameter that a signature declares, and the name of its Rust type for errors.
pub struct Declared(pub(super) Parameter, pub(super) String);

impl Declared {
    pub(in crate::kernel) fn new<Item>(parameter: Parameter) -> Self {
        Self(parameter, type_name::<Item>().to_owned())
    }

    /// The handle of a texture or a surface, which `O` stands for.
    pub(crate) fn object<O>() -> Self {
        Self::new::<O>(0u64.lower().given)
    }
}

pub trait Declare {
    fn declare(all: &mut Vec<Declared>);
}

/// An item of a signature that takes an `A`.
#[diagnostic::on_unimplemented(message = "a kernel's `{Self}` does not take `{A}`")]
pub trait Bind<A> {
    /// What the launch keeps of the argument.
    type Held;

    fn hold(argument: A) -> Self::Held;

    /// False if `sink` has refused something.
    fn bind<'a>(held: &'a Self::Held, sink: &mut impl Sink<'a>) -> bool;
}

/// The rest of an impl of [`Bind`], for an argument of the library's own.
macro_rules! holds_its_argument {
    ($argument:ty) => {
        type Held = $argument;

        #[inline(always)]
        fn hold(argument: $argument) -> $argument {
            argument
        }
    };
}

pub(crate) use holds_its_argument;

impl<T: Pod> Declare for T {
    fn declare(all: &mut Vec<Declared>) {
        all.push(Declared(
            Parameter {
                passing: Passing::Value,
                ty: type_of::<T>(),
            },
            type_name::<T>().to_owned(),
        ));
    }
}

impl<T: Pod> Bind<T> for T {
    holds_its_argument!(T);

    #[inline(always)]
    fn bind<'b>(argument: &'b T, sink: &mut impl Sink<'b>) -> bool {
        sink.push(argument.lower())
    }
}

macro_rules! arrays {
    ($($item:ident: $passing:ident,)*) => {$(
        impl<T: 'static> Declare for $item<T> {
            fn declare(all: &mut Vec<Declared>) {
                let name = format!("{}<{}>", stringify!($item), type_name::<T>());
                all.push(Declared(Parameter { passing: Passing::$passing, ty: type_of::<T>() }, name.clone()));
                all.push(Declared(Parameter { passing: Passing::Value, ty: type_of::<u64>() }, format!("the u64 length of {name}")));
            }
        }
    )*};
}

arrays! {
    In: ConstPointer,
    Out: Pointer,
    Shared: Shared,
}

#[inline]
fn with_length<T>(lowered: Lowered<'_>) -> Lowered<'_> {
    let bytes = match lowered.value {
        Value::Memory(access) => access.span.bytes(),
        _ => 0,
    };
    Lowered {
        length: Some((bytes / size_of::<T>()) as u64),
        ..lowered
    }
}

impl<'a, T: Pod, A: Readable<'a, T>> Bind<A> for In<T> {
    holds_its_argument!(A);

    #[inline(always)]
    fn bind<'b>(argument: &'b A, sink: &mut impl Sink<'b>) -> bool {
        sink.push(with_length::<T>(Lowered::memory::<T>(
            argument.peek_span(),
            false,
        )))
    }
}

/// A borrow through which elements that are exactly `T` can be written.
#[diagnostic::on_unimplemented(
    message = "a kernel's `Out<{T}>` takes `&mut Buffer<{T}>` or a `SliceMut`, not `{Self}`"
)]
pub trait Exclusive<T>: Lower {}

impl<T: 'static> Exclusive<T> for &mut Buffer<T> {}
impl<T: Pod> Exclusive<T> for &SharedBuffer<T> {}
impl<T: 'static> Exclusive<T> for &mut GrowableBuffer<T> {}
impl<T: 'static> Exclusive<T> for SliceMut<'_, T> {}
impl<T: 'static> Exclusive<T> for &mut SliceMut<'_, T> {}

impl<T, A: Exclusive<T>> Bind<A> for Out<T> {
    holds_its_argument!(A);

    #[inline(always)]
    fn bind<'b>(argument: &'b A, sink: &mut impl Sink<'b>) -> bool {
        sink.push(with_length::<T>(argument.lower().written()))
    }
}

impl<T: Pod> Bind<Self> for Shared<T> {
    holds_its_argument!(Self);

    #[inline(always)]
    fn bind<'b>(argument: &'b Self, sink: &mut impl Sink<'b>) -> bool {
        sink.push(Lowered {
            length: Some(argument.0 as u64),
            ..argument.lower()
        })
    }
}

pub trait DeclareAll {
    fn declare_all() -> Vec<Declared>;
}

pub trait BindAll<A> {
    type Held;

    fn hold_all(arguments: A) -> Self::Held;

    fn bind_all<'a>(held: &'a Self::Held, sink: &mut impl Sink<'a>) -> bool;
}

impl<S: Signature> Declare for Compound<S> {
    fn declare(all: &mut Vec<Declared>) {
        all.extend(S::declare_all());
    }
}

impl<A: IntoArgs, S: Accepts<A::Args>> Bind<A> for Compound<S> {
    type Held = S::Held;

    #[inline(always)]
    fn hold(argument: A) -> S::Held {
        S::hold_all(argument.into_args())
    }

    #[inline(always)]
    fn bind<'a>(held: &'a S::Held, sink: &mut impl Sink<'a>) -> bool {
        S::bind_all(held, sink)
    }
}

/// The signature of a [`Kernel`](crate::Kernel): a tuple of up to 24 of [`In<T>`], [`Out<T>`],
/// [`Shared<T>`], `Pod` values, [`InImage`](crate::InImage), [`OutImage`](crate::OutImage),
/// [`Sampler`](crate::Sampler) and [`Compound`].
#[diagnostic::on_unimplemented(
    note = "a signature is a tuple of `In<T>`, `Out<T>`, `Shared<T>` and `Pod` values"
)]
pub trait Signature: DeclareAll {}

/// A [`Signature`] that takes the tuple of arguments `A`: for each `In` something
/// [`Readable`], for each `Out` a mutable borrow, and for the rest their own type.
#[diagnostic::on_unimplemented(
    message = "a kernel with the signature `{Self}` does not take `{A}`"
)]
pub trait Accepts<A>: Signature + BindAll<A> {}

macro_rules! signature {
    ($(($P:ident $A:ident $a:ident))*) => {
        impl<$($P: Declare),*> Signature for ($($P,)*) {}

        impl<$($P: Declare),*> DeclareAll for ($($P,)*) {
            fn declare_all() -> Vec<Declared> {
                let (mut all, items): (_, &[fn(&mut Vec<Declared>)]) = (Vec::new(), &[$($P::declare),*]);
                items.iter().for_each(|declare| declare(&mut all));
                all
            }
        }

        impl<$($A, $P: Declare + Bind<$A>),*> Accepts<($($A,)*)> for ($($P,)*) {}

        impl<$($A, $P: Bind<$A>),*> BindAll<($($A,)*)> for ($($P,)*) {
            type Held = ($($P::Held,)*);

            #[inline(always)]
            #[allow(clippy::unused_unit, reason = "the empty tuple")]
            fn hold_all(($($a,)*): ($($A,)*)) -> Self::Held {
                ($($P::hold($a),)*)
            }

            #[inline(always)]
            fn bind_all<'a>(($($a,)*): &'a Self::Held, _sink: &mut impl Sink<'a>) -> bool {
                true $(&& $P::bind($a, _sink))*
            }
        }
    };
}

for_tuples!(signature);
