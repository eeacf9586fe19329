//! Textures, surfaces, arrays, loans and tensors borrow memory as launches do.

refused! {
    a_write_under_a_borrowing_texture: "E0502", "`x`",
        { let t = cuda::Texture::new(&x, cuda::Sampling::new())?; stream.fill(&mut x, 1.0)?; t.handle(); }
        { let t = cuda::Texture::new(&x, cuda::Sampling::new())?; t.handle(); stream.fill(&mut x, 1.0)?; }

    a_texture_that_outlives_its_buffer: "E0505", "`x`",
        { let t = cuda::Texture::new(x.slice(..1)?, cuda::Sampling::new())?; drop(x); t.handle(); }
        { let t = cuda::Texture::new(x.slice(..1)?, cuda::Sampling::new())?; t.handle(); drop(x); }

    a_texture_over_uninitialised_memory: "E0277", "MaybeUninit",
        { cuda::Texture::new(&blank, cuda::Sampling::new()); }
        { cuda::Texture::new(&x, cuda::Sampling::new()); }

    one_array_as_a_kernels_texture_and_surface: "E0502", "`t`",
        {
            let mut t = cuda::Texture::new(cuda::Array::<f32>::zeros(&stream, [4])?, cuda::Sampling::new())?;
            unsafe { function.launch(&stream, 1, (&t, t.memory_mut().surface()?))? };
        }
        {
            let mut t = cuda::Texture::new(cuda::Array::<f32>::zeros(&stream, [4])?, cuda::Sampling::new())?;
            unsafe { function.launch(&stream, 1, (&t, cuda::Array::<f32>::zeros(&stream, [4])?.surface()?))? };
        }

    two_surfaces_of_one_array: "E0499", "`a`",
        { let mut a = cuda::Array::<f32>::zeros(&stream, [4])?; let both = (a.surface()?, a.surface()?); }
        { let mut a = cuda::Array::<f32>::zeros(&stream, [4])?; a.surface()?; a.surface()?; }

    a_shared_surface_as_an_argument: "E0277", "Surface",
        { let mut a = cuda::Array::<f32>::zeros(&stream, [4])?; unsafe { function.launch(&stream, 1, (&a.surface()?,))? }; }
        { let mut a = cuda::Array::<f32>::zeros(&stream, [4])?; unsafe { function.launch(&stream, 1, (&mut a.surface()?,))? }; }

    a_texture_of_other_texels_than_declared: "E0271", "Texel",
        { unsafe { module.kernel::<(cuda::InTexture<u32>,)>("k")? }.launch(&stream, 1, (&cuda::Texture::new(&x, cuda::Sampling::new())?,))?; }
        { unsafe { module.kernel::<(cuda::InTexture<f32>,)>("k")? }.launch(&stream, 1, (&cuda::Texture::new(&x, cuda::Sampling::new())?,))?; }

    an_array_read_as_linear_memory: "E0277", "Readable",
        { let a = cuda::Array::<f32>::zeros(&stream, [4])?; stream.copy(&mut x, &a)?; }
        { let a = cuda::Array::<f32>::zeros(&stream, [4])?; stream.copy_rect(&mut x, a.rect(), &a, a.rect())?; }

    an_array_written_as_linear_memory: "E0277", "Writable",
        { let mut a = cuda::Array::<f32>::zeros(&stream, [4])?; stream.copy(&mut a, &x)?; }
        { let mut a = cuda::Array::<f32>::zeros(&stream, [4])?; stream.copy_rect(&mut a, Rect::new([4]), &x, Rect::new([4]))?; }

    an_array_as_a_kernels_buffer: "E0277", "Array",
        { let a = cuda::Array::<f32>::zeros(&stream, [4])?; axpy.launch(&stream, 1, (2.0, &a, &mut y))?; }
        { let a = stream.zeros::<f32>(4)?; axpy.launch(&stream, 1, (2.0, &a, &mut y))?; }

    a_write_to_an_array_through_a_shared_borrow: "E0277", "RectWritable",
        { let mut a = cuda::Array::<f32>::zeros(&stream, [4])?; stream.copy_rect(&a, Rect::new([4]), &x, Rect::new([4]))?; }
        { let mut a = cuda::Array::<f32>::zeros(&stream, [4])?; stream.copy_rect(&mut a, Rect::new([4]), &x, Rect::new([4]))?; }

    one_buffer_lent_for_reading_and_writing: "E0502", "`x`",
        { stream.cuda_lend((&mut x, &x), drop)?; }
        { stream.cuda_lend((&mut y, &x), drop)?; }

    a_drop_of_memory_during_its_loan: "E0505", "`x`",
        { stream.cuda_lend((&x,), |_| drop(x))?; }
        { stream.cuda_lend((&x,), |_| drop(y))?; }

    a_loan_that_reads_uninitialised_memory: "E0277", "MaybeUninit",
        { stream.cuda_lend((&blank,), drop)?; }
        { stream.cuda_lend((&mut blank,), drop)?; }

    a_loan_of_a_number: "E0277", "Loan",
        { stream.cuda_lend((1u64,), drop)?; }
        { stream.cuda_lend((&x,), drop)?; }

    an_export_of_uninitialised_memory: "E0277", "Number",
        { stream.export_dlpack(blank, &[1])?; }
        { stream.export_dlpack(x, &[1])?; }
}
