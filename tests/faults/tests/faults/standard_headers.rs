//! The standard headers, with the real compiler under a fake driver. The suite runs the same kernels.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use gpu_faults::{Lab, Setup, cases};
use gpu_safe::ahead_of_time::host::{Input, Nvrtc};
use gpu_safe::{Module, Source};
use gpu_test::{Outcome, assert_fails, skip};

use crate::toolkits::{NVRTC_11, NVRTC_13, install, link_pin, rerun, write};

const BARE: Setup = Setup::named("headers").cuda(13000, "level=90").nvrtc();
const HEADERS: [&str; 3] = ["toolkit-runtime", "toolkit-crt", "toolkit-cccl"];
const TOOLKITS: Setup = BARE.pins(&[NVRTC_11, NVRTC_13, HEADERS[0], HEADERS[1], HEADERS[2]]);

cases! {
    [TOOLKITS] => {
        constants_and_traits_are_right_with_each_compiler,
        kernels_on_the_toolkits_libraries_compile,
        the_portable_header_compiles_with_each_compiler,
        every_file_that_the_variable_lists_compiles_and_has_kernels,
    }
    [BARE] => {
        the_users_headers_come_first,
        a_namesake_of_the_users_is_no_part_of_another_header,
        source_for_plain_nvrtc_never_meets_the_headers,
        names_that_nvcc_declares_everywhere_need_no_include,
        assert_follows_ndebug,
        an_error_blames_the_users_line_and_not_a_header,
        the_headers_are_removed_and_a_missing_temporary_folder_is_explained,
    }
}

macro_rules! suite_kernel {
    ($name:literal) => {
        include_str!(concat!("../../../suite/suite/cuda_source/", $name))
    };
}

fn compile(lab: &Lab, source: Source) -> Outcome<Module> {
    Ok(lab.stream()?.context().compile(source)?)
}

fn assert_has_only(lab: &Lab, source: Source, kernel: &str) -> Outcome {
    let module = compile(lab, source)?;
    assert_eq!(
        (module.kernel_names(), module.log()),
        (Some(vec![kernel]), "")
    );
    Ok(())
}

/// Runs the case again with NVRTC 13.0 and all its headers.
fn rerun_with_toolkit(lab: &Lab) -> Outcome {
    let root = tempfile::tempdir()?;
    install(13, &root.path().join("lib"))?;
    for pin in HEADERS {
        link_pin(pin, &root.path().join("include"))?;
    }
    rerun(lab, "toolkit", &[("CUDA_HOME", root.path())])
}

/// Assertions that the headers' constants are Rust's.
fn constants() -> String {
    let mut facts = Vec::new();
    macro_rules! integers {
        ($($rust:ident $c:literal $prefix:literal $suffix:literal)*) => {$(
            let (max, min, limits) = ($rust::MAX, $rust::MIN, concat!("std::numeric_limits<", $c, ">"));
            facts.push(format!("{}_MAX == {max}{} && {limits}::max() == {max}{1}", $prefix, $suffix));
            facts.push(format!("sizeof({}) == {} && {limits}::digits10 == {}", $c, size_of::<$rust>(), max.ilog10()));
            facts.push(match min {
                0 => format!("{limits}::lowest() == 0"),
                _ => format!("{}_MIN + 1 == {} && {limits}::min() == {0}_MIN", $prefix, min + 1),
            });
        )*};
    }
    integers!(
        i8 "int8_t" "INT8" "" u8 "uint8_t" "UINT8" "" i16 "int16_t" "INT16" "" u16 "uint16_t" "UINT16" ""
        i32 "int32_t" "INT32" "" u32 "uint32_t" "UINT32" "U" i64 "int64_t" "INT64" "" u64 "uint64_t" "UINT64" "U"
        i8 "signed char" "SCHAR" "" u8 "unsigned char" "UCHAR" "" i16 "short" "SHRT" "" u16 "ushort" "USHRT" ""
        i32 "int" "INT" "" u32 "uint" "UINT" "U" i64 "long" "LONG" "" u64 "ulong" "ULONG" "U"
        i64 "long long" "LLONG" "" u64 "unsigned long long" "ULLONG" "U" isize "ptrdiff_t" "PTRDIFF" ""
    );
    macro_rules! floats {
        ($($rust:ident $c:literal $prefix:literal)*) => {$(
            for (name, member, value) in [
                ("MAX", "max()", f64::from($rust::MAX)),
                ("MIN", "min()", $rust::MIN_POSITIVE.into()),
                ("TRUE_MIN", "denorm_min()", $rust::from_bits(1).into()),
                ("EPSILON", "epsilon()", $rust::EPSILON.into()),
                ("MANT_DIG", "digits", f64::from($rust::MANTISSA_DIGITS)),
                ("DIG", "digits10", f64::from($rust::DIGITS)),
                ("MIN_EXP", "min_exponent", f64::from($rust::MIN_EXP)),
                ("MAX_EXP", "max_exponent", f64::from($rust::MAX_EXP)),
                ("MIN_10_EXP", "min_exponent10", f64::from($rust::MIN_10_EXP)),
                ("MAX_10_EXP", "max_exponent10", f64::from($rust::MAX_10_EXP)),
            ] {
                facts.push(format!("{}_{name} == {value:e}", $prefix));
                facts.push(format!("std::numeric_limits<{}>::{member} == {value:e}", $c));
            }
        )*};
    }
    floats!(f32 "float" "FLT" f64 "double" "DBL");
    macro_rules! mathematical {
        ($($c:ident $rust:ident)*) => {
            $(facts.push(format!("{} == {:e}", stringify!($c), std::f64::consts::$rust));)*
        };
    }
    mathematical!(
        M_E E M_LOG2E LOG2_E M_LOG10E LOG10_E M_LN2 LN_2 M_LN10 LN_10 M_PI PI M_PI_2 FRAC_PI_2 M_PI_4 FRAC_PI_4
        M_1_PI FRAC_1_PI M_2_PI FRAC_2_PI M_2_SQRTPI FRAC_2_SQRT_PI M_SQRT2 SQRT_2 M_SQRT1_2 FRAC_1_SQRT_2
    );
    facts.iter().fold(String::new(), |mut text, fact| {
        let _ = writeln!(text, "HOLDS({fact});");
        text
    })
}

fn constants_and_traits_are_right_with_each_compiler(lab: &Lab) -> Outcome {
    let text = suite_kernel!("standard.cu").to_owned() + &constants();
    assert_has_only(lab, Source::cuda(text), "k")?;
    if lab.rerun_note().is_some() {
        return Ok(());
    }
    let root = tempfile::tempdir()?;
    rerun(
        lab,
        "11.8",
        &[("GPU_SYS_NVRTC", &install(11, root.path())?)],
    )?;
    rerun_with_toolkit(lab)
}

fn the_portable_header_compiles_with_each_compiler(lab: &Lab) -> Outcome {
    macro_rules! text {
        ($name:literal) => {
            include_str!(concat!("../../../suite/suite/std_header/", $name))
        };
    }
    let images = |kind, lanes, value, suffix| {
        [
            ("IMAGE", kind),
            ("LANES", lanes),
            ("VALUE", value),
            ("SUFFIX", suffix),
        ]
    };
    let all: [(&str, &[(&str, &str)]); 10] = [
        (
            text!("integers.gpu"),
            &[("NAME", "char"), ("OTHER_SIGN", "uchar"), ("LANE", "i8")],
        ),
        (
            text!("integers.gpu"),
            &[("NAME", "ulong"), ("OTHER_SIGN", "long"), ("LANE", "u64")],
        ),
        (text!("floats.gpu"), &[("REAL", "float"), ("BITS", "uint")]),
        (text!("halves.gpu"), &[]),
        (text!("threads.gpu"), &[]),
        (text!("images.gpu"), &images("image1d_t", "1", "int", "i")),
        (text!("images.gpu"), &images("image2d_t", "2", "float", "f")),
        (text!("images.gpu"), &images("image3d_t", "4", "uint", "ui")),
        (
            text!("images.gpu"),
            &images("image1d_array_t", "2", "float", "f"),
        ),
        (
            text!("images.gpu"),
            &images("image2d_array_t", "4", "float", "f"),
        ),
    ];
    for (text, defines) in all {
        let source = Source::portable(text).header("widths.h", text!("widths.h"));
        let define = |source: Source, (name, value): &(&str, &str)| source.define(*name, value);
        assert_eq!(compile(lab, defines.iter().fold(source, define))?.log(), "");
    }
    if lab.rerun_note().is_some() {
        return Ok(());
    }
    let root = tempfile::tempdir()?;
    rerun(
        lab,
        "11.8",
        &[("GPU_SYS_NVRTC", &install(11, root.path())?)],
    )
}

fn kernels_on_the_toolkits_libraries_compile(lab: &Lab) -> Outcome {
    if lab.rerun_note().is_none() {
        return rerun_with_toolkit(lab);
    }
    for text in [
        suite_kernel!("containers.cu"),
        suite_kernel!("cub.cu"),
        suite_kernel!("groups.cu"),
        suite_kernel!("mma.cu"),
        "#include <cuda.h>\n__global__ void k(CUtexObject, CUsurfObject, CUdeviceptr) {}",
    ] {
        let module = compile(lab, Source::cuda(text))?;
        assert_eq!(module.log(), "");
        module.function("k")?;
    }
    Ok(())
}

/// `ci/candle` sets the variable. Nothing is loaded, because the fake driver holds few kernels.
fn every_file_that_the_variable_lists_compiles_and_has_kernels(lab: &Lab) -> Outcome {
    let list = std::env::var_os("GPU_FAULTS_CUDA_FILES").unwrap_or_default();
    skip(list.is_empty(), "GPU_FAULTS_CUDA_FILES is not set")?;
    if lab.rerun_note().is_none() {
        return rerun_with_toolkit(lab);
    }
    let nvrtc = Nvrtc::for_capability(90)?;
    for file in std::env::split_paths(&list) {
        let input = Input::new(&Source::file(&file)?)?;
        let cubin = nvrtc.compile(&input, "sm_90")?.cubin;
        assert_ne!(cubin.signatures().count(), 0, "{file:?} has no kernels");
        let log = cubin.log();
        assert!(!log.contains("only the sizes"), "{log}");
    }
    Ok(())
}

/// Source that needs one of our headers, and whose kernel is named by `includes`.
fn named_by(includes: &str) -> Source {
    Source::cuda(format!(
        "#include <float.h>\n{includes}\n__global__ void NAME(char (*)[FLT_DIG]) {{}}"
    ))
}

fn the_users_headers_come_first(lab: &Lab) -> Outcome {
    let root = tempfile::tempdir()?;
    let folder = |name: &str| -> Outcome<PathBuf> {
        let folder = root.path().join(name);
        write(&folder.join("stdint.h"), &format!("#define NAME {name}"))?;
        Ok(folder)
    };
    let angled = named_by("#include <stdint.h>");
    assert_has_only(
        lab,
        angled.clone().header("stdint.h", "#define NAME text"),
        "text",
    )?;
    assert_has_only(lab, angled.clone().include_dir(folder("given")?), "given")?;
    let option = format!("-I{}", folder("option")?.display());
    assert_has_only(lab, angled.option(option), "option")?;

    write(&folder("beside")?.join("part.h"), "#include \"stdint.h\"")?;
    let nested = named_by("#include <beside/part.h>").include_dir(root.path());
    assert_has_only(lab, nested, "beside")?;

    // Each case has a process of its own.
    std::env::set_current_dir(folder("working")?)?;
    assert_has_only(lab, named_by("#include \"stdint.h\""), "working")
}

fn a_namesake_of_the_users_is_no_part_of_another_header(lab: &Lab) -> Outcome {
    let text = "#include <cmath>\n__global__ void k(float* x) { *x = std::exp(*x) * M_PI; }";
    assert_has_only(
        lab,
        Source::cuda(text).header("math.h", "#error not this"),
        "k",
    )
}

fn source_for_plain_nvrtc_never_meets_the_headers(lab: &Lab) -> Outcome {
    let text = "
        typedef unsigned long uint64_t;
        typedef unsigned long long ulong;
        __device__ const float M_PI = 3.14f;
        #if __has_include(<stdint.h>) || __has_include(<cmath>) || defined(INT_MAX)
        __global__ void changed() {}
        #else
        __global__ void plain(uint64_t a, ulong b, float* x) { *x = M_PI; }
        #endif";
    assert_has_only(lab, Source::cuda(text), "plain")
}

fn names_that_nvcc_declares_everywhere_need_no_include(lab: &Lab) -> Outcome {
    let text =
        "__global__ void k(uint n, float* x) { *x = n < INT_MAX ? std::exp(*x) : -INFINITY; }";
    assert_has_only(lab, Source::cuda(text), "k")
}

fn assert_follows_ndebug(lab: &Lab) -> Outcome {
    let source =
        Source::cuda("#include <assert.h>\n__global__ void k(int x) { assert(x == 12345); }");
    for (source, is_kept) in [(source.clone(), true), (source.define("NDEBUG", 1), false)] {
        let binary = compile(lab, source)?.binary()?;
        assert_eq!(
            String::from_utf8_lossy(&binary).contains("x == 12345"),
            is_kept
        );
    }
    Ok(())
}

fn an_error_blames_the_users_line_and_not_a_header(lab: &Lab) -> Outcome {
    for first in ["#include <stdint.h>", "typedef long long uint;"] {
        let source = Source::cuda(format!("{first}\n__global__ void k() {{ missing = 1; }}"));
        let result = lab.stream()?.context().compile(source.name("mine.cu"));
        assert_fails!(
            result,
            Build,
            "mine.cu(2)",
            "\"missing\"",
            "1 error detected"
        );
    }
    Ok(())
}

fn the_headers_are_removed_and_a_missing_temporary_folder_is_explained(lab: &Lab) -> Outcome {
    let source = |name: &str| named_by("").define("NAME", name);
    match lab.rerun_note().as_deref() {
        Some("present") => assert_has_only(lab, source("first"), "first"),
        Some(_) => {
            assert_fails!(
                lab.stream()?.context().compile(source("second")),
                Io,
                "TMPDIR"
            );
            assert_has_only(lab, Source::cuda("__global__ void k() {}"), "k")
        }
        None => {
            let root = tempfile::tempdir()?;
            let rerun =
                |note, folder: &Path| lab.rerun(note, &[("TMPDIR", &folder.to_string_lossy())]);
            rerun("present", root.path())?;
            assert_eq!(fs::read_dir(&root)?.count(), 0);
            rerun("absent", &root.path().join("absent"))
        }
    }
}
