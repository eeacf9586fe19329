//! No invalid Rust value can come from a device.

refused! {
    a_buffer_of_bool: "E0277", "bool: Pod",
        { stream.zeros::<bool>(1)?; }
        { stream.zeros::<u8>(1)?; }

    a_buffer_of_strings: "E0277", "String: Pod",
        { stream.upload(&[String::from("a")])?; }
        { stream.upload(String::from("a").as_bytes())?; }

    a_buffer_of_references: "E0277", "&u32: Pod",
        { stream.upload(&[&1u32])?; }
        { stream.upload(&[1u32])?; }

    a_buffer_of_a_padded_type: "E0277", "Padded: Pod",
        { #[derive(Clone, Copy)] #[repr(C)] struct Padded(u8, u32); stream.upload(&[Padded(1, 2)])?; }
        { stream.upload(&[[1u32, 2]])?; }

    a_buffer_of_a_zero_sized_type: "E0080", "zero-sized",
        { stream.zeros::<[u8; 0]>(1)?; }
        { stream.zeros::<[u8; 1]>(1)?; }

    a_cast_to_bool: "E0277", "bool: Pod",
        { x.cast::<bool>()?; }
        { x.cast::<u8>()?; }

    a_cast_to_a_zero_sized_type: "E0080", "zero-sized",
        { x.as_slice().cast::<()>()?; }
        { x.as_slice().cast::<u8>()?; }

    a_download_of_uninitialised_memory: "E0277", "MaybeUninit<f32>",
        { stream.download(&blank)?; }
        { stream.download(&stream.init_fill(blank, 0.0)?)?; }

    a_map_of_uninitialised_memory: "E0277", "MaybeUninit<f32>",
        { stream.map(&blank)?; }
        { stream.map(&x)?; }

    a_mutable_map_of_uninitialised_memory: "E0277", "MaybeUninit<f32>",
        { stream.map_mut(&mut blank)?; }
        { stream.map_mut(&mut x)?; }

    a_copy_from_uninitialised_memory: "E0277", "MaybeUninit<f32>",
        { stream.copy(&mut x, &blank)?; }
        { stream.copy(&mut blank, &x)?; }

    a_cast_of_uninitialised_memory: "E0599", "cast",
        { blank.cast::<f32>()?; }
        { x.cast::<f32>()?; }

    uninitialised_memory_as_a_kernels_input: "E0277", "MaybeUninit<f32>",
        { axpy.launch(&stream, 1, (2.0, &blank, &mut y))?; }
        { axpy.launch(&stream, 1, (2.0, &x, &mut y))?; }

    uninitialised_memory_as_a_functions_input: "E0277", "MaybeUninit<f32>",
        { unsafe { function.launch(&stream, 1, (&blank,))? }; }
        { unsafe { function.launch(&stream, 1, (&mut blank,))? }; }

    assume_init_outside_unsafe: "E0133", "assume_init",
        { blank.assume_init(); }
        { unsafe { blank.assume_init() }; }
}
