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

    a_binary_outside_unsafe: "E0133", "binary",
        { Source::binary(module.binary()?); }
        { unsafe { Source::binary(module.binary()?) }; }

    a_binary_file_outside_unsafe: "E0133", "binary_file",
        { Source::binary_file("k.cubin")?; }
        { unsafe { Source::binary_file("k.cubin")? }; }
}
