//! Buffers whose length changes.

use gpu_safe::{Feature, Graph, ReduceOp};
use gpu_test::{Gate, Outcome, Rig, assert_fails, cases, scaled};

use crate::kernels::Kernels;

const MIB: usize = 1 << 20;

cases! {
    it_follows_a_vector_through_random_resizes,
    a_refused_resize_changes_nothing,
    a_shrink_comes_after_the_work_on_what_is_cut_off,
    a_graph_keeps_the_elements_that_it_uses,
    growth_in_place_keeps_the_address_and_waits_for_nothing,
    memory_follows_the_length,
    a_graph_keeps_the_memory_of_a_dropped_one,
}

fn it_follows_a_vector_through_random_resizes(rig: &Rig) -> Outcome {
    let (affine, most) = (Kernels::new(&rig.context)?.affine, scaled(21, 8));
    let (streams, mut rng) = (
        [rig.stream.clone(), rig.context.stream()?],
        fastrand::Rng::with_seed(1),
    );
    let (mut buffer, mut model) = (rig.stream.growable::<u32>(1 << most)?, Vec::new());
    let id = buffer.id();
    for step in 0..60 {
        let longest = 1 << rng.u32(most - 8..=most);
        let len = if step % 13 == 5 {
            0
        } else {
            rng.usize(..=longest)
        };
        streams[rng.usize(..2)].resize(&mut buffer, len, step)?;
        model.resize(len, step);
        affine.launch(&streams[rng.usize(..2)], len, (&mut buffer, 1, 3))?;
        model.iter_mut().for_each(|value| *value += 3);
        if step % 4 == 3 {
            assert!(
                streams[rng.usize(..2)].download(&buffer)? == model,
                "step {step}"
            );
        }
    }
    assert_eq!(
        (buffer.id(), buffer.len(), buffer.max_len()),
        (id, model.len(), 1 << most)
    );
    Ok(())
}

fn a_refused_resize_changes_nothing(rig: &Rig) -> Outcome {
    let (stream, too_many) = (&rig.stream, rig.device.memory_bytes() as usize);
    let mut buffer = stream.growable::<[u8; 3]>(too_many)?;
    stream.resize(&mut buffer, 2, [1, 2, 3])?;
    assert_fails!(
        stream.resize(&mut buffer, too_many + 1, [0; 3]),
        InvalidInput,
        "up to"
    );
    assert_fails!(stream.resize(&mut buffer, too_many, [0; 3]), OutOfMemory);
    assert_fails!(
        rig.with(Default::default())?
            .stream
            .resize(&mut buffer, 1, [0; 3]),
        WrongContext
    );
    assert_fails!(
        Graph::record(stream, |stream| stream.resize(&mut buffer, 3, [0; 3])),
        Unsupported,
        "resizing"
    );
    assert_eq!(stream.download(&buffer)?, [[1, 2, 3]; 2]);
    assert_fails!(stream.growable::<u32>(usize::MAX), InvalidInput);
    if rig.device.supports(Feature::GrowInPlace) {
        assert_fails!(
            stream.growable::<u8>(isize::MAX as usize),
            OutOfMemory,
            "addresses"
        );
    }
    stream.resize(&mut stream.growable::<u8>(0)?, 0, 0)?;
    Ok(())
}

fn a_shrink_comes_after_the_work_on_what_is_cut_off(rig: &Rig) -> Outcome {
    let (held, other, len) = (&rig.stream, rig.context.stream()?, 3 * MIB);
    let (mut buffer, mut copy) = (held.growable::<u32>(len)?, held.zeros::<u32>(len)?);
    held.resize(&mut buffer, len / 8, 5)?;
    held.resize(&mut buffer, len, 5)?;
    let gate = Gate::hold(held)?;
    held.copy(&mut copy, &buffer)?;
    other.resize(&mut buffer, 1, 0)?;
    other.synchronize()?;
    other.resize(&mut buffer, len / 2, 6)?;
    gate.open();
    assert!(other.download(&copy)? == vec![5; len]);
    assert_eq!(
        [
            other.get(&buffer, 0)?,
            other.get(&buffer, 1)?,
            other.get(&buffer, len / 2 - 1)?
        ],
        [5, 6, 6]
    );
    Ok(())
}

fn a_graph_keeps_the_elements_that_it_uses(rig: &Rig) -> Outcome {
    let (stream, affine) = (&rig.stream, Kernels::new(&rig.context)?.affine);
    let mut buffer = stream.growable::<u32>(4 * MIB)?;
    stream.resize(&mut buffer, 100, 1)?;
    let mut graph = Graph::record(stream, |stream| {
        affine.launch(stream, 10, (buffer.slice_mut(..10)?, 2, 0))
    })?;
    assert_fails!(stream.resize(&mut buffer, 9, 0), InvalidInput, "element 10");
    stream.resize(&mut buffer, 10, 0)?;
    let grown = stream.resize(&mut buffer, 2 * MIB, 7);
    if rig.device.supports(Feature::GrowInPlace) {
        grown?;
    } else {
        assert_fails!(grown, InvalidInput, "must move");
        stream.resize(&mut buffer, 11, 7)?;
    }
    graph.replay(stream, (&mut buffer,))?;
    assert_eq!(stream.download(buffer.slice(9..11)?)?, [2, 7]);
    drop(graph);

    // A run holds nothing afterwards, and follows the buffer wherever it has gone.
    let mut graph = Graph::new(&rig.context);
    for len in [1, scaled(MIB, 500), 2, scaled(2 * MIB, 900)] {
        stream.resize(&mut buffer, len, 0)?;
        graph.run(stream, |stream| {
            affine.launch(stream, len, (&mut buffer, 1, 1))
        })?;
    }
    assert_eq!(stream.download(buffer.slice(..3)?)?, [6, 3, 1]);
    Ok(())
}

fn growth_in_place_keeps_the_address_and_waits_for_nothing(rig: &Rig) -> Outcome {
    rig.needs(Feature::GrowInPlace)?;
    let (stream, mut buffer) = (&rig.stream, rig.stream.growable::<u32>(1 << 38)?);
    stream.resize(&mut buffer, 1, 1)?;
    let (address, gate) = (buffer.cuda_handle()?, Gate::hold(stream)?);
    for len in [MIB, 20 * MIB, 3, 30 * MIB] {
        stream.resize(&mut buffer, len, 1)?;
        assert_eq!(buffer.cuda_handle()?, address);
    }
    gate.open();
    assert_eq!(stream.reduce(ReduceOp::Sum, &buffer)?, 30 << 20);
    Ok(())
}

fn memory_follows_the_length(rig: &Rig) -> Outcome {
    rig.needs(Feature::GrowInPlace)?;
    let (stream, mut buffer) = (&rig.stream, rig.stream.growable::<u8>(1 << 40)?);
    // A thread of the library may be the one that releases the pages.
    let settles_at = |live: usize, reserved: usize| -> Outcome {
        rig.context.synchronize()?;
        let found = || {
            (
                rig.context.cache_stats().live_bytes(),
                rig.context.cache_stats().reserved_bytes(),
            )
        };
        for _ in (0..2000).take_while(|_| found() != (live, reserved)) {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        assert_eq!(found(), (live, reserved));
        Ok(())
    };
    for (bytes, reserved) in [
        (0, 0),
        (1, 2 * MIB),
        (100 * MIB, 100 * MIB),
        (3 * MIB, 34 * MIB),
        (0, 0),
        (MIB, 2 * MIB),
    ] {
        stream.resize(&mut buffer, bytes, 1)?;
        settles_at(bytes, reserved)?;
    }
    drop(buffer);
    settles_at(0, 0)
}

fn a_graph_keeps_the_memory_of_a_dropped_one(rig: &Rig) -> Outcome {
    let (stream, mut out) = (&rig.stream, rig.stream.zeros::<u32>(MIB)?);
    let mut buffer = stream.growable::<u32>(MIB)?;
    stream.resize(&mut buffer, MIB, 4)?;
    let mut graph = Graph::record(stream, |stream| stream.copy(&mut out, &buffer))?;
    drop(buffer);
    rig.context.trim()?;
    graph.replay(stream, (&mut out,))?;
    drop(graph);
    assert_eq!(stream.get(&out, MIB - 1)?, 4);
    Ok(())
}
