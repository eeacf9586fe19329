//! Host memory is left alone while a transfer has it.

refused! {
    a_source_that_does_not_outlive_the_scope: "E0597", "`local`",
        { scope(|s| { let local = [1.0f32]; s.write(&stream, &mut x, &local)?; Ok(()) })?; }
        { let local = [1.0f32]; scope(|s| { s.write(&stream, &mut x, &local)?; Ok(()) })?; }

    a_destination_that_does_not_outlive_the_scope: "E0597", "`local`",
        { scope(|s| { let mut local = [1.0f32]; s.read(&stream, &mut local, &x)?; Ok(()) })?; }
        { let mut local = [1.0f32]; scope(|s| { s.read(&stream, &mut local, &x)?; Ok(()) })?; }

    a_change_to_a_source_under_way: "E0502", "`host`",
        { scope(|s| { s.write(&stream, &mut x, &host)?; host.clear(); Ok(()) })?; }
        { scope(|s| { s.write(&stream, &mut x, &host)?; Ok(()) })?; host.clear(); }

    a_look_at_a_destination_under_way: "E0502", "`host`",
        { scope(|s| { s.read(&stream, &mut host, &x)?; Ok(host[0]) })?; }
        { scope(|s| Ok(s.read(&stream, &mut host, &x)?.wait()?[0]))?; }

    a_forgotten_transfer_does_not_end_the_borrow: "E0499", "`host`",
        { scope(|s| { std::mem::forget(s.read(&stream, &mut host, &x)?); host.clear(); Ok(()) })?; }
        { scope(|s| { std::mem::forget(s.read(&stream, &mut host, &x)?); Ok(()) })?; host.clear(); }

    a_transfer_that_escapes_its_scope: "E0521", "escapes",
        { let mut kept = None; scope(|s| { kept = Some(s.read(&stream, &mut host, &x)?); Ok(()) })?; }
        { scope(|s| { let mut kept = None; kept = Some(s.read(&stream, &mut host, &x)?); Ok(()) })?; }

    a_scope_that_escapes_its_call: "E0521", "escapes",
        { let mut kept = None; scope(|s| { kept = Some(s); Ok(()) })?; }
        { scope(|s| { let mut kept = None; kept = Some(s); Ok(()) })?; }

    growing_memory_that_a_scope_has_page_locked: "E0499", "`host`",
        { scope(|s| { s.page_lock(stream.context(), &mut host)?; host.push(1.0); Ok(()) })?; }
        { scope(|s| { s.page_lock(stream.context(), &mut host)?; Ok(()) })?; host.push(1.0); }

    a_borrowed_slice_for_write_async: "E0277", "HostMemory",
        { stream.write_async(&mut x, &host[..])?; }
        { stream.write_async(&mut x, host)?; }

    a_borrowed_slice_for_read_async: "E0277", "HostMemoryMut",
        { stream.read_async(&mut host[..], &x)?; }
        { stream.read_async(host, &x)?; }

    shared_memory_for_read_async: "E0277", "HostMemoryMut",
        { stream.read_async(std::sync::Arc::<[f32]>::from(host), &x)?; }
        { stream.read_async(Box::<[f32]>::from(host), &x)?; }

    a_callback_that_borrows: "E0373", "`host`",
        { stream.record()?.on_complete(|_| host.clear())?; }
        { stream.record()?.on_complete(move |_| host.clear())?; }
}
