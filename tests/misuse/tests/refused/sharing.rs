//! Memory that grows, or that is on loan from a peer or from OpenGL, can't outlive its bytes.

refused! {
    a_resize_under_a_slice: "E0502", "`g`",
        { let mut g = stream.growable::<f32>(9)?; let all = g.as_slice(); stream.resize(&mut g, 0, 0.0)?; stream.download(all)?; }
        { let mut g = stream.growable::<f32>(9)?; let all = g.as_slice(); stream.download(all)?; stream.resize(&mut g, 0, 0.0)?; }

    a_resize_under_a_map: "E0502", "`g`",
        { let mut g = stream.growable::<f32>(9)?; let map = stream.map(&g)?; stream.resize(&mut g, 0, 0.0)?; }
        { let mut g = stream.growable::<f32>(9)?; drop(stream.map(&g)?); stream.resize(&mut g, 0, 0.0)?; }

    taking_the_buffer_out_of_a_growable_one: "E0596", "GrowableBuffer",
        { let mut g = stream.growable::<f32>(9)?; std::mem::swap(&mut *g, &mut x); }
        { let mut g = stream.growable::<f32>(9)?; stream.copy(&mut g, &x)?; }

    sharing_uninitialised_memory: "E0277", "MaybeUninit",
        { SharedBuffer::from(blank); }
        { SharedBuffer::from(x); }

    a_map_that_outlives_its_owner: "E0505", "`s`",
        { let s = SharedBuffer::from(x); let map = stream.map_mut(&s)?; drop(s); }
        { let s = SharedBuffer::from(x); let map = stream.map_mut(&s)?; drop(map); drop(s); }

    a_peers_slice_that_leaves_its_closure: "E0521", "escapes",
        { let mut kept = None; stream.borrow_peer(&stream, &x, |slice| Ok(kept = Some(slice)))?; }
        { let mut kept = None; stream.borrow_peer(&stream, &x, |slice| Ok(kept = Some(slice.len())))?; }

    a_write_to_a_peers_slice: "E0277", "Writable",
        { stream.borrow_peer(&stream, &x, |slice| stream.copy(slice, &y))?; }
        { stream.borrow_peer(&stream, &x, |slice| stream.copy(&mut y, slice))?; }

    an_opengl_slice_that_leaves_its_closure: "E0521", "escapes",
        { let mut kept = None; unsafe { cuda::GlBuffer::register(stream.context(), 1)? }.map::<f32, _>(&stream, |all| Ok(kept = Some(all)))?; }
        { let mut kept = None; unsafe { cuda::GlBuffer::register(stream.context(), 1)? }.map::<f32, _>(&stream, |all| Ok(kept = Some(all.len())))?; }

    an_opengl_buffer_on_another_thread: "E0277", "cannot be sent",
        { let gl = unsafe { cuda::GlBuffer::register(stream.context(), 1)? }; std::thread::spawn(move || drop(gl)); }
        { let gl = unsafe { cuda::GlBuffer::register(stream.context(), 1)? }; drop(gl); }

    a_write_under_a_tensor_map: "E0502", "`x`",
        { let map = cuda::TensorMap::for_loads(&x, cuda::TensorLayout::new([4], [4]))?; stream.fill(&mut x, 0.0)?; map.tile_bytes(); }
        { let map = cuda::TensorMap::for_loads(&x, cuda::TensorLayout::new([4], [4]))?; map.tile_bytes(); stream.fill(&mut x, 0.0)?; }

    a_tensor_map_for_stores_to_a_shared_borrow: "E0277", "SliceMut",
        { cuda::TensorMap::for_stores::<f32, 1>(&x, cuda::TensorLayout::new([4], [4]))?; }
        { cuda::TensorMap::for_stores::<f32, 1>(&mut x, cuda::TensorLayout::new([4], [4]))?; }

    an_export_without_a_promise: "E0133", "unsafe",
        { cuda::ipc::IpcMemory::export(&stream, &mut x)?; }
        { unsafe { cuda::ipc::IpcMemory::export(&stream, &mut x)? }; }

    overlap_without_a_promise: "E0133", "unsafe",
        { axpy.allow_overlap(); }
        { unsafe { axpy.allow_overlap() }; }
}
