//! Device memory has one writer or many readers.

refused! {
    overlapping_mutable_slices: "E0499", "`x`",
        { let (a, b) = (x.slice_mut(..3)?, x.slice_mut(2..)?); stream.copy(a, &b)?; }
        { let (a, b) = x.split_at_mut(3)?; stream.copy(a, &b)?; }

    a_copy_to_and_from_the_same_range: "E0502", "`x`",
        { stream.copy(x.slice_mut(..2)?, x.slice(..2)?)?; }
        { stream.copy(y.slice_mut(..2)?, x.slice(..2)?)?; }

    one_buffer_as_a_kernels_input_and_output: "E0502", "`x`",
        { axpy.launch(&stream, 1, (2.0, &x, &mut x))?; }
        { axpy.launch(&stream, 1, (2.0, &x, &mut y))?; }

    a_write_through_a_shared_borrow: "E0277", "Writable",
        { stream.fill(&x, 1.0f32)?; }
        { stream.fill(&mut x, 1.0f32)?; }

    a_slice_that_outlives_its_buffer: "E0505", "`x`",
        { let part = x.slice(..1)?; drop(x); stream.download(part)?; }
        { let part = x.slice(..1)?; stream.download(part)?; drop(x); }

    a_launch_that_writes_mapped_memory: "E0502", "`y`",
        { let map = stream.map(&y)?; axpy.launch(&stream, 1, (2.0, &x, &mut y))?; }
        { let map = stream.map(&x)?; axpy.launch(&stream, 1, (2.0, &x, &mut y))?; }

    a_launch_that_reads_mutably_mapped_memory: "E0502", "`x`",
        { let map = stream.map_mut(&mut x)?; axpy.launch(&stream, 1, (2.0, &x, &mut y))?; }
        { let map = stream.map_mut(&mut x)?; drop(map); axpy.launch(&stream, 1, (2.0, &x, &mut y))?; }

    a_write_to_mapped_memory: "E0502", "`x`",
        { let map = stream.map(&x)?; stream.write(&mut x, &host)?; }
        { let map = stream.map(&x)?; drop(map); stream.write(&mut x, &host)?; }

    a_drop_of_mapped_memory: "E0505", "`x`",
        { let map = stream.map(&x)?; drop(x); }
        { let map = stream.map(&x)?; drop(map); drop(x); }

    a_reference_that_outlives_its_map: "E0505", "`map`",
        { let map = stream.map(&x)?; let first = &map[0]; map.unmap()?; host.push(*first); }
        { let map = stream.map(&x)?; let first = &map[0]; host.push(*first); map.unmap()?; }

    a_write_through_a_map_for_reading: "E0594", "Mapped",
        { stream.map(&x)?[0] = 1.0; }
        { stream.map_mut(&mut x)?[0] = 1.0; }

    a_replay_while_its_output_is_mapped: "E0502", "`y`",
        { let map = stream.map(&y)?; graph.replay(&stream, (&x, &mut y))?; }
        { let map = stream.map(&y)?; drop(map); graph.replay(&stream, (&x, &mut y))?; }
}
