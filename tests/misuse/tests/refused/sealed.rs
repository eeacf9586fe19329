//! Other crates can name the traits that safety rests on, and can't implement them.

refused! {
    implementing_readable: "E0277", "Lends",
        { struct Mine; impl<'a> RectReadable<'a, f32> for Mine {} impl<'a> Readable<'a, f32> for Mine {} }
        { fn takes<'a>(_: impl Readable<'a, f32>) {} }

    implementing_writable: "E0277", "Lends",
        { struct Mine; impl<'a> RectWritable<'a, f32> for Mine {} impl<'a> Writable<'a, f32> for Mine {} }
        { fn takes<'a>(_: impl Writable<'a, f32>) {} }

    reading_a_buffer_as_ones_own_type: "E0277", "Elements",
        {
            #[derive(Clone, Copy)] struct Mine(u64);
            unsafe impl bytemuck::Zeroable for Mine {}
            unsafe impl Pod for Mine {}
            impl<'a> RectReadable<'a, Mine> for &'a Buffer<u8> {}
            impl<'a> Readable<'a, Mine> for &'a Buffer<u8> {}
        }
        {
            #[derive(Clone, Copy)] struct Mine(u64);
            unsafe impl bytemuck::Zeroable for Mine {}
            unsafe impl Pod for Mine {}
            stream.download(x.as_slice().cast::<Mine>()?)?;
        }

    implementing_host_memory: "E0277", "Stays",
        { struct Mine; impl HostMemory<f32> for Mine {} }
        { fn takes(_: impl HostMemory<f32>) {} }

    implementing_host_memory_mut: "E0277", "StaysMut",
        { struct Mine; impl HostMemoryMut<f32> for Mine {} }
        { fn takes(_: impl HostMemoryMut<f32>) {} }

    implementing_arg: "E0277", "Mine",
        { struct Mine; impl Arg for Mine {} }
        { fn takes(_: impl Arg) {} }

    implementing_args: "E0277", "LowerAll",
        { struct Mine; impl Args for Mine {} }
        { fn takes(_: impl Args) {} }

    implementing_signature: "E0277", "DeclareAll",
        { struct Mine; impl Signature for Mine {} }
        { fn takes(_: impl Signature) {} }

    implementing_accepts: "E0277", "BindAll",
        { struct Mine; impl Accepts<Mine> for (In<f32>, In<f32>) {} }
        { fn takes<A>(_: impl Accepts<A>) {} }

    naming_a_sealing_trait: "E0603", "private",
        { use gpu_safe::memory::access::Lends; }
        { use gpu_safe::Readable; }
}
