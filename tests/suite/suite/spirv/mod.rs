//! Modules from SPIR-V.

use gpu_safe::{Feature, Grid, In, InImage, Language, Out, Sampler, Shared, Source};
use gpu_test::{Outcome, Rig, assert_fails, cases, skip};

cases! {
    constants_are_specialised_for_each_module,
    arguments_of_every_kind_are_passed_and_checked,
    an_image_and_a_sampler_are_passed_and_checked,
    wrong_modules_and_constants_are_refused,
}

const MODULE: &[u8] = include_bytes!("kernels.spv");

fn source() -> Source {
    // SAFETY: it is a compiler's whole output.
    unsafe { Source::spirv(MODULE) }
}

fn needs_spirv(rig: &Rig) -> Outcome {
    skip(!rig.device.accepts(Language::SpirV), "needs SPIR-V")
}

fn constants_are_specialised_for_each_module(rig: &Rig) -> Outcome {
    needs_spirv(rig)?;
    let (stream, x) = (&rig.stream, rig.stream.upload(&[1, -2, 3])?);
    for (source, expected) in [
        (source(), [2, -4, 6]),
        (
            source()
                .specialize(1, 9)
                .specialize(1, -3)
                .specialize(7, 10.0f32),
            [7, 16, 1],
        ),
        (
            source().specialize(1, 5u32).option("-cl-mad-enable"),
            [5, -10, 15],
        ),
    ] {
        let module = rig.context.compile(source)?;
        assert_eq!(module.kernel_names(), Some(vec!["others", "pick", "scale"]));
        // SAFETY: the kernel tests both lengths.
        let (scale, mut y) = (
            unsafe { module.kernel::<(Out<i32>, In<i32>)>("scale")? },
            stream.zeros(3)?,
        );
        scale.launch(stream, 3, (&mut y, &x))?;
        assert_eq!(stream.download(&y)?, expected);
    }
    Ok(())
}

fn arguments_of_every_kind_are_passed_and_checked(rig: &Rig) -> Outcome {
    needs_spirv(rig)?;
    let (stream, module) = (&rig.stream, rig.context.compile(source())?);
    let (others, mut out) = (module.function("others")?, stream.zeros::<f32>(8)?);
    let (scratch, tagged, vector) = (
        Shared::<f32>::new(7),
        [0, 0.5f32.to_bits()],
        [0.0f32, 0.0, 0.0, 2.0],
    );
    // SAFETY: the first launch has an element of `out` and of `scratch` for each thread, and the rest
    // is refused.
    unsafe {
        others.launch(stream, 7, (&mut out, scratch, tagged, vector))?;
        assert_fails!(
            others.launch(stream, 7, (&out, scratch, tagged, vector)),
            Signature,
            "borrow it mutably"
        );
        assert_fails!(
            others.launch(stream, 7, (&mut out, 0u32, tagged, vector)),
            Signature,
            "argument 2"
        );
        assert_fails!(
            others.launch(stream, 7, (&mut out, scratch, [0u8; 5], vector)),
            Signature,
            "8-byte"
        );
        assert_fails!(
            others.launch(stream, 7, (&mut out, scratch, tagged, 1.0f32)),
            Signature,
            "float4"
        );
        assert_fails!(
            others.launch(stream, 7, (&mut out,)),
            Signature,
            "takes 4 arguments"
        );
        assert_fails!(
            module.kernel::<(Out<f32>, In<i32>)>("scale"),
            Signature,
            "argument 1"
        );
        assert_fails!(
            module.kernel::<(In<i32>, In<i32>)>("scale"),
            Signature,
            "argument 1"
        );
        module.kernel::<(Out<u32>, In<u32>)>("scale")?;
    }
    assert_eq!(
        stream.download(&out)?,
        [9.5, 9.5, 9.5, 9.5, 9.5, 9.5, 9.5, 0.0]
    );
    Ok(())
}

fn an_image_and_a_sampler_are_passed_and_checked(rig: &Rig) -> Outcome {
    needs_spirv(rig)?;
    rig.needs(Feature::Images)?;
    let (stream, module) = (&rig.stream, rig.context.compile(source())?);
    let (image, mut out) = (
        stream.upload_image([2, 1], &[3.0f32, 4.0])?,
        stream.zeros::<f32>(1)?,
    );
    let (pick, one) = (module.function("pick")?, Grid::blocks([1], [1]));
    // SAFETY: the kernel writes one element.
    unsafe {
        pick.launch(stream, one, (&mut out, &image, Sampler::new()))?;
        let row = stream.zeroed_image::<f32>([2])?;
        assert_fails!(
            pick.launch(stream, one, (&mut out, &row, Sampler::new())),
            Signature,
            "read_only image2d_t"
        );
        assert_fails!(
            module.kernel::<(u64, InImage<f32>, Sampler)>("pick"),
            Signature
        );
    }
    assert_eq!(stream.get(&out, 0)?, 4.0);
    Ok(())
}

fn wrong_modules_and_constants_are_refused(rig @ Rig { context, .. }: &Rig) -> Outcome {
    let portable = || Source::portable("");
    assert_fails!(
        context.compile(portable().specialize(1, 1)),
        InvalidInput,
        "not SPIR-V"
    );
    assert_fails!(
        context.compile(portable().link(source())),
        Unsupported,
        "can't be linked"
    );
    if needs_spirv(rig).is_err() {
        assert_fails!(context.compile(source()), Unsupported, "takes no SPIR-V");
        return Ok(());
    }
    assert_fails!(
        context.compile(source().specialize(2, 1)),
        InvalidInput,
        "{1, 7}"
    );
    assert_fails!(
        context.compile(source().specialize(7, 1)),
        InvalidInput,
        "`float`"
    );
    assert_fails!(
        context.compile(source().specialize(1, 1u64)),
        InvalidInput,
        "uint64_t"
    );
    assert_fails!(
        context.compile(source().define("A", 1)),
        InvalidInput,
        "compiled already"
    );
    assert_fails!(
        context.compile(source().option("-w -w")),
        InvalidInput,
        "one option at a time"
    );
    for bytes in [
        &b"kernel void k(void) {}  "[..],
        &MODULE[..24],
        &MODULE[..MODULE.len() - 1],
        &[],
    ] {
        // SAFETY: none of these reaches the driver.
        assert_fails!(context.compile(unsafe { Source::spirv(bytes) }), Build);
    }
    Ok(())
}
