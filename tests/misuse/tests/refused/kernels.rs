//! A safe launch matches its signature, and all else needs `unsafe`.

refused! {
    uninitialised_memory_for_an_output_that_may_be_read: "E0277", "MaybeUninit",
        { axpy.launch(&stream, 1, (2.0, &x, &mut stream.uninit::<f32>(1)?))?; }
        { axpy.launch(&stream, 1, (2.0, &x, &mut stream.zeros::<f32>(1)?))?; }

    a_shared_borrow_for_an_output: "E0277", "takes `&mut Buffer<f32>`",
        { axpy.launch(&stream, 1, (2.0, &x, &y))?; }
        { axpy.launch(&stream, 1, (2.0, &x, &mut y))?; }

    a_buffer_of_the_wrong_element_type: "E0277", "Buffer<f64>",
        { axpy.launch(&stream, 1, (2.0, &stream.zeros::<f64>(1)?, &mut y))?; }
        { axpy.launch(&stream, 1, (2.0, &stream.zeros::<f32>(1)?, &mut y))?; }

    a_value_of_the_wrong_type: "E0308", "f64",
        { axpy.launch(&stream, 1, (2.0f64, &x, &mut y))?; }
        { axpy.launch(&stream, 1, (2.0f32, &x, &mut y))?; }

    too_few_arguments: "E0308", "tuple",
        { axpy.launch(&stream, 1, (2.0, &x))?; }
        { axpy.launch(&stream, 1, (2.0, &x, &mut y))?; }

    too_many_arguments: "E0308", "tuple",
        { axpy.launch(&stream, 1, (2.0, &x, &mut y, 1))?; }
        { axpy.launch(&stream, 1, (2.0, &x, &mut y))?; }

    an_unchecked_argument_in_a_safe_launch: "E0277", "Unchecked",
        { axpy.launch(&stream, 1, (2.0, Unchecked(&x), &mut y))?; }
        { unsafe { function.launch(&stream, 1, (2.0f32, Unchecked(&x), &mut y))? }; }

    host_memory_as_an_argument: "E0277", "Vec<f32>",
        { unsafe { function.launch(&stream, 1, (&host,))? }; }
        { unsafe { function.launch(&stream, 1, (&x,))? }; }

    a_zero_sized_argument: "E0080", "zero-sized",
        { unsafe { function.launch(&stream, 1, ([0u8; 0],))? }; }
        { unsafe { function.launch(&stream, 1, ([0u8; 1],))? }; }

    a_functions_launch_outside_unsafe: "E0133", "launch",
        { function.launch(&stream, 1, (&x,))?; }
        { unsafe { function.launch(&stream, 1, (&x,))? }; }

    declaring_a_kernel_outside_unsafe: "E0133", "kernel",
        { module.kernel::<(In<f32>,)>("k")?; }
        { unsafe { module.kernel::<(In<f32>,)>("k")? }; }

    a_sessions_run_outside_unsafe: "E0133", "run",
        { |session: Session| session.run("k", 1, ()); }
        { |session: Session| unsafe { session.run("k", 1, ()) }; }

    a_shared_borrow_for_a_written_image: "E0277", "takes `&mut Image`",
        { |k: Kernel<(OutImage<f32>,)>, image: Image<f32>| k.launch(&stream, 1, (&image,)); }
        { |k: Kernel<(OutImage<f32>,)>, mut image: Image<f32>| k.launch(&stream, 1, (&mut image,)); }

    one_image_for_reading_and_writing: "E0502", "image",
        { |k: Kernel<(OutImage<f32>, InImage<f32>)>, mut image: Image<f32>| k.launch(&stream, 1, (&mut image, &image)); }
        { |k: Kernel<(OutImage<f32>, InImage<f32>)>, mut a: Image<f32>, b: Image<f32>| k.launch(&stream, 1, (&mut a, &b)); }

    an_image_of_three_channels: "E0277", "Texel",
        { stream.zeroed_image::<[u8; 3]>([1, 1])?; }
        { stream.zeroed_image::<[u8; 4]>([1, 1])?; }

    ones_own_type_that_gives_a_shared_borrow_for_an_output: "E0277", "takes `&mut Buffer<f32>`",
        {
            struct Mine<'a>(&'a Buffer<f32>);
            impl<'a> IntoArgs for Mine<'a> { type Args = (&'a Buffer<f32>,); fn into_args(self) -> Self::Args { (self.0,) } }
            |k: Kernel<(Compound<(Out<f32>,)>,)>| k.launch(&stream, 1, (Mine(&x),));
        }
        {
            struct Mine<'a>(&'a Buffer<f32>);
            impl<'a> IntoArgs for Mine<'a> { type Args = (&'a Buffer<f32>,); fn into_args(self) -> Self::Args { (self.0,) } }
            |k: Kernel<(Compound<(In<f32>,)>,)>| k.launch(&stream, 1, (Mine(&x),));
        }

    spirv_outside_unsafe: "E0133", "spirv",
        { Source::spirv([0u8; 20]); }
        { unsafe { Source::spirv([0u8; 20]) }; }

    a_binary_outside_unsafe: "E0133", "binary",
        { Source::binary(module.binary()?); }
        { unsafe { Source::binary(module.binary()?) }; }

    a_binary_file_outside_unsafe: "E0133", "binary_file",
        { Source::binary_file("k.cubin")?; }
        { unsafe { Source::binary_file("k.cubin")? }; }
}
