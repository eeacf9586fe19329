//! Several sources in one module.

use gpu_safe::{Api, CompileCache, ContextOptions, Grid, In, Out, Source};
use gpu_test::{Outcome, Rig, assert_fails, cases};

use crate::kernels::native;
use crate::modules::{blames, storing, value_of};
use crate::signatures::declare;

cases! {
    linked_sources_call_each_other_and_keep_their_own_settings,
    a_linked_module_keeps_its_checks_and_is_cached,
    a_missing_or_doubled_function_is_a_build_error,
    an_error_names_the_source_that_has_it,
    a_finished_opencl_binary_is_not_linked_again,
    ptx_and_cubins_link_with_source_and_with_each_other,
    a_linked_source_that_forbids_fused_arithmetic_gets_none,
    a_static_kernel_of_two_sources_is_left_out_and_a_shared_template_is_not,
    a_kernel_launches_a_kernel,
    globals_go_by_their_names_in_the_source,
}

/// Its kernel stores `triple(ARGUMENT)`.
fn caller() -> Source {
    let text = format!(
        "GPU_EXTERN u32 triple(u32 x);\n{}",
        storing("triple(ARGUMENT)")
    );
    Source::portable(text).define("ARGUMENT", 5)
}

fn callee() -> Source {
    Source::portable("GPU_EXTERN u32 triple(u32 x) { return 3 * x; }")
}

fn linked_sources_call_each_other_and_keep_their_own_settings(rig: &Rig) -> Outcome {
    let middle = Source::portable(
        "#include \"own.h\"
        GPU_EXTERN u32 base(u32 x);
        GPU_EXTERN u32 triple(u32 x) { return 3 * x + base(ARGUMENT); }",
    );
    let last = native(
        rig,
        "extern \"C\" __device__ unsigned base(unsigned x) { return x; } __global__ void other(int) {}",
        "uint base(uint x) { return x; } __kernel void other(int x) {}",
    );
    let middle = middle.header("own.h", "#define ARGUMENT 100");
    let module = rig.context.compile(caller().link(middle.link(last)))?;
    assert_eq!(module.kernel_names().unwrap(), ["k", "other"]);
    assert_eq!(value_of(&rig.stream, &module)?, 115);
    Ok(())
}

fn a_linked_module_keeps_its_checks_and_is_cached(rig: &Rig) -> Outcome {
    let folder = tempfile::tempdir()?;
    let cache = CompileCache::Folder(folder.path().into());
    let rig = rig.with(ContextOptions::new().compile_cache(cache))?;
    let library = |factor: u32| {
        let text = "typedef float real;
            GPU_EXTERN u32 triple(u32 x) { return FACTOR * x; }
            KERNEL void clear(OUT(real, x)) {}";
        Source::portable(text).define("FACTOR", factor)
    };
    for (factor, is_hit) in [(3, false), (3, true), (4, false)] {
        let module = rig.context.compile(caller().link(library(factor)))?;
        assert_eq!(module.is_from_cache(), is_hit);
        assert_eq!(value_of(&rig.stream, &module)?, 5 * factor);
        declare::<(Out<f32>,)>(&module, "clear")?;
        assert_fails!(
            declare::<(Out<i32>,)>(&module, "clear"),
            Signature,
            "`float*`"
        );
        assert_fails!(declare::<(In<f32>,)>(&module, "clear"), Signature);
    }
    Ok(())
}

fn a_missing_or_doubled_function_is_a_build_error(Rig { context, .. }: &Rig) -> Outcome {
    gpu_test::skip(
        context.device().name().contains("Oclgrind"),
        "Oclgrind crashes on a kernel that calls an undefined function",
    )?;
    let unrelated = Source::portable("GPU_EXTERN u32 unrelated(u32 x) { return x; }");
    assert_fails!(context.compile(caller().link(unrelated)), Build);
    assert_fails!(
        context.compile(caller().link(callee()).link(callee())),
        Build
    );
    Ok(())
}

fn an_error_names_the_source_that_has_it(Rig { context, .. }: &Rig) -> Outcome {
    let broken = Source::portable("\nGPU_EXTERN u32 triple(u32 x) { return nonesuch; }");
    let error = context
        .compile(caller().link(broken.name("second.gpu")))
        .unwrap_err();
    assert!(blames(&error, "second.gpu", 2), "{error}");
    Ok(())
}

fn a_finished_opencl_binary_is_not_linked_again(rig: &Rig) -> Outcome {
    rig.needs_api(Api::OpenCl)?;
    let finished = rig.context.compile(Source::portable(storing("1")))?;
    // SAFETY: the driver has just made this binary.
    let binary = unsafe { Source::binary(finished.binary()?) };
    assert_fails!(
        rig.context.compile(callee().link(binary)),
        Build,
        "linked already"
    );
    Ok(())
}

const HEAD: &str = ".version 7.0\n.target sm_75\n.address_size 64\n";
const TRIPLE: &str = ".visible .func (.param .b32 result) triple(.param .b32 x) {
    .reg .b32 %v;
    ld.param.b32 %v, [x];
    mul.lo.u32 %v, %v, 3;
    st.param.b32 [result], %v;
    ret;
}";
const CALLER: &str = ".extern .func (.param .b32 result) triple(.param .b32 x);
.visible .entry k(.param .u64 out) {
    .reg .b64 %a;
    .reg .b32 %v;
    ld.param.u64 %a, [out];
    mov.b32 %v, 5;
    {
        .param .b32 argument;
        .param .b32 answer;
        st.param.b32 [argument], %v;
        call.uni (answer), triple, (argument);
        ld.param.b32 %v, [answer];
    }
    st.u32 [%a], %v;
    ret;
}";

fn ptx_and_cubins_link_with_source_and_with_each_other(rig: &Rig) -> Outcome {
    rig.needs_api(Api::Cuda)?;
    let ptx = |text: &str| Source::ptx(format!("{HEAD}{text}"));
    let text = "GPU_EXTERN u32 triple(u32 x) { return 3 * x; } KERNEL void extra(u32 x) {}";
    let relocatable = rig
        .context
        .compile(Source::portable(text).option("-rdc=true"))?;
    // SAFETY: NVRTC has just made this cubin.
    let cubin = unsafe { Source::binary(relocatable.binary()?) };
    for (source, kernels) in [
        (caller().link(ptx(TRIPLE)), &["k"][..]),
        (ptx(CALLER).link(callee()), &["k"]),
        (ptx(CALLER).link(ptx(TRIPLE)), &["k"]),
        (caller().link(cubin.clone()), &["extra", "k"]),
        (cubin.link(ptx(CALLER)), &["extra", "k"]),
    ] {
        let module = rig.context.compile(source)?;
        assert!(
            module.kernel_names().is_none_or(|names| names == kernels),
            "{:?}",
            module.kernel_names()
        );
        assert_eq!(value_of(&rig.stream, &module)?, 15);
    }
    // Driver 580 can report success for the link below, probably after PTX that doesn't compile.
    for broken in [ptx("nonsense;"), ptx(&CALLER.replace("st.u32", "sit.u32"))] {
        assert_fails!(rig.context.compile(broken), Build);
    }
    assert_fails!(
        rig.context.compile(ptx(CALLER).link(ptx(""))),
        Build,
        "triple"
    );
    assert_fails!(rig.context.compile(ptx(CALLER)), Build, "triple");
    Ok(())
}

fn a_linked_source_that_forbids_fused_arithmetic_gets_none(rig: &Rig) -> Outcome {
    rig.needs_api(Api::Cuda)?;
    // The square is 1 + 2^-12 + 2^-26, whose last term only a fused operation keeps.
    let text = "GPU_EXTERN u32 triple(u32 x) {
        volatile float stored = 1.0f + 1.0f / 8192;
        float a = stored;
        return 3 * x + (u32)((a * a - (1.0f + 1.0f / 4096)) * 67108864.0f);
    }";
    let unfused = Source::portable(text).option("--fmad=false");
    let module = rig.context.compile(caller().link(unfused))?;
    assert_eq!(value_of(&rig.stream, &module)?, 15);
    Ok(())
}

fn a_static_kernel_of_two_sources_is_left_out_and_a_shared_template_is_not(rig: &Rig) -> Outcome {
    rig.needs_api(Api::Cuda)?;
    let text = "static __global__ void twin(int* x) { *x = VALUE; }
        template <int N> __global__ void shared(int* x) { *x = N; }";
    let source = |value: u32| {
        Source::cuda(text)
            .define("VALUE", value)
            .template("shared<1>")
    };
    let module = rig.context.compile(source(1).link(source(2)))?;
    assert_eq!(module.kernel_names().unwrap(), ["shared<1>"]);
    assert!(module.log().contains("`twin` is left out"));
    assert!(module.function("twin").is_err());
    Ok(())
}

fn a_kernel_launches_a_kernel(
    rig @ Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    rig.needs_api(Api::Cuda)?;
    let child = "__global__ void child(unsigned* out) { atomicAdd(out, 1); }";
    let parent = "__global__ void child(unsigned* out);
        __global__ void k(unsigned* out) { child<<<2, 32>>>(out); }";
    let together = Source::cuda(format!("{child}\n{parent}"));
    assert_fails!(context.compile(together.clone()), Build, "-rdc=true");
    for source in [
        together.option("-rdc=true"),
        Source::cuda(parent).link(Source::cuda(child)),
    ] {
        let module = context.compile(source)?;
        assert_eq!(module.kernel_names().unwrap(), ["child", "k"]);
        let mut out = stream.zeros::<u32>(1)?;
        // SAFETY: each child's thread adds atomically to the one element.
        unsafe {
            module
                .function("k")?
                .launch(stream, Grid::blocks([1], [3]), (&mut out,))?
        };
        assert_eq!(stream.get(&out, 0)?, 3 * 64);
    }
    Ok(())
}

fn globals_go_by_their_names_in_the_source(
    rig @ Rig {
        context, stream, ..
    }: &Rig,
) -> Outcome {
    rig.needs_api(Api::Cuda)?;
    let text = "namespace cfg { __constant__ unsigned gain; namespace deep { static __device__ unsigned own; } }
        namespace { __device__ unsigned hidden; }
        __device__ unsigned gain;
        __global__ void k(unsigned* out) { *out = cfg::gain + cfg::deep::own++ + hidden++ + gain; }";
    for source in [Source::cuda(text), Source::cuda(text).link(callee())] {
        let module = context.compile(source)?;
        let names = ["cfg::gain", "cfg::deep::own", "hidden", "::gain"];
        for (name, value) in names.into_iter().zip([1u32, 20, 300, 4000]) {
            stream.write_global(&module, name, &[value])?;
        }
        assert_eq!(value_of(stream, &module)?, 4321);
        assert_eq!(
            stream.download_global::<u32>(&module, "cfg::deep::own")?,
            [21]
        );
        assert_fails!(stream.download_global::<u32>(&module, "own"), NotFound);
    }
    Ok(())
}
