//! What every public handle can do. The compiler makes these assertions.

use std::fmt::Debug;
use std::mem::MaybeUninit;

use gpu_safe::*;

macro_rules! assert_all {
    ($check:ident: $($handle:ty),* $(,)?) => { $($check::<$handle>();)* };
}

type Axpy = Kernel<(f32, In<f32>, Out<f32>, Shared<f32>)>;

#[test]
fn every_handle_is_send_sync_and_debug() {
    fn check<T: Send + Sync + Debug>() {}
    assert_all!(check:
        Device, Report, Limits, Context, ContextOptions, CacheStats, Session,
        Stream, StreamOptions, Event, EventFuture, Graph,
        Buffer<f32>, Buffer<MaybeUninit<f32>>, BufferId, BufferOptions, Rect, Pinned<f32>,
        Slice<'_, f32>, SliceMut<'_, f32>, ChunksExact<'_, f32>, ChunksExactMut<'_, f32>,
        Mapped<'_, f32>, MappedMut<'_, f32>, Scope<'_, '_>,
        Pending<Vec<f32>>, Pending<Pinned<f32>>, Pending<&mut [f32]>, Pending<Mapped<'_, f32>>,
        Source, Module, Function, Axpy, Grid, Shared<f32>,
        SharedBuffer<f32>, GrowableBuffer<f32>,
        Error, Rejected<Vec<f32>>,
    );
}

#[test]
fn shared_handles_can_be_cloned_and_kept() {
    fn check<T: Clone + 'static>() {}
    assert_all!(check: Device, Context, Stream, Event, Module, Function, Axpy, Session);
}

#[test]
fn errors_can_be_boxed_and_sent() {
    fn check<T: std::error::Error + Send + Sync + 'static>() {}
    assert_all!(check: Error, Rejected<Vec<f32>>, Rejected<Buffer<f32>>, Rejected<Ownership>);
}

#[test]
fn a_subtrait_of_number_can_have_a_constant_named_kind() {
    trait Element: Number {
        const KIND: u8 = 7;
    }
    impl Element for f32 {}
    fn kind<T: Element>() -> u8 {
        T::KIND
    }
    assert_eq!(kind::<f32>(), 7);
}

#[test]
fn handles_and_options_can_be_keys() {
    fn check<T: Eq + std::hash::Hash>() {}
    assert_all!(check: Device, Context, Stream, Module, ContextOptions, StreamOptions, BufferOptions, Grid, Rect);
}

#[test]
fn host_memory_goes_where_a_slice_does() {
    fn read<T: AsRef<[u8]>>() {}
    fn write<T: AsMut<[u8]>>() {}
    assert_all!(read: Pinned<u8>, Mapped<'_, u8>, MappedMut<'_, u8>);
    assert_all!(write: Pinned<u8>, MappedMut<'_, u8>);
}
