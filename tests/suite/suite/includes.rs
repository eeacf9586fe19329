//! What an `#include` means is the compiler's own preprocessor's decision, on every driver.

use std::fs;
use std::path::Path;
use std::time::Duration;

use gpu_safe::{Api, CompileCache, ContextOptions, Source};
use gpu_test::{Outcome, Rig, assert_fails, cases, run_with_limit, skip, this_program};
use tempfile::TempDir;

use crate::modules::{blames, storing, value_of};

cases! {
    pragma_once_counts_only_in_a_branch_that_is_taken,
    a_guard_may_be_predefined_by_the_compiler,
    guards_of_any_spelling_keep_headers_apart,
    a_name_from_a_macro_is_looked_for_beside_its_file,
    a_name_from_a_macro_may_be_a_header_in_memory,
    a_file_is_one_file_by_every_route,
    a_file_that_is_not_text_matters_only_if_it_is_included,
    a_headers_name_never_makes_a_file_outside_our_folder,
    logs_and_macros_have_the_users_names_and_lines,
    includes_that_would_never_end_are_refused,
    portable_source_includes_the_c_headers,
    the_users_own_c_header_comes_first,
    a_source_that_reads_the_clock_is_not_cached,
    a_cache_hit_keeps_the_options,
    the_working_folder_is_searched_last,
    a_folder_that_a_variable_names_is_never_cached,
    in_a_process_with_other_surroundings,
}

/// A kernel whose body adds to `out[0]`, which starts at zero.
fn body(text: &str) -> Source {
    Source::portable(format!("KERNEL void k(GLOBAL u32* out) {{\n{text}\n}}"))
}

fn value(rig: &Rig, source: Source) -> gpu_safe::Result<u32> {
    value_of(&rig.stream, &rig.context.compile(source)?)
}

fn folder(prefix: &str, files: &[(&str, &[u8])]) -> Outcome<TempDir> {
    let folder = tempfile::Builder::new().prefix(prefix).tempdir()?;
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap())?;
        fs::write(path, bytes)?;
    }
    Ok(folder)
}

fn utf16(text: &str) -> Vec<u8> {
    let text = format!("\u{feff}{text}");
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn pragma_once_counts_only_in_a_branch_that_is_taken(rig: &Rig) -> Outcome {
    let header = "#ifdef ONCE\n#pragma once\n#endif\n*out += 1;";
    let source = body("#include \"step.h\"\n#include \"step.h\"").header("step.h", header);
    assert_eq!(value(rig, source.clone())?, 2);
    assert_eq!(value(rig, source.define("ONCE", 1))?, 1);
    Ok(())
}

fn a_guard_may_be_predefined_by_the_compiler(rig: &Rig) -> Outcome {
    let name = match rig.device.api() {
        Api::Cuda => "__CUDACC__",
        _ => "M_PI_F",
    };
    let fallback = format!("#ifndef {name}\n#define {name} 3\n#include \"tile.h\"\n#endif");
    let source = body("#include \"fallback.h\"\n#include \"tile.h\"")
        .header("fallback.h", fallback)
        .header("tile.h", "#pragma once\n*out += 16;");
    assert_eq!(value(rig, source)?, 16);
    Ok(())
}

fn guards_of_any_spelling_keep_headers_apart(rig: &Rig) -> Outcome {
    let all: String = (0..30).map(|n| format!("#include \"{n}.h\"\n")).collect();
    for open in [
        "#if !defined(G)",
        "#ifdef G\n#else",
        "#if !G",
        ";\n#ifndef G",
    ] {
        let source = (0..30).fold(body("#include \"0.h\""), |source, n| {
            let text = format!("{open}\n#define G 1\n{all}*out += 1;\n#endif");
            source.header(format!("{n}.h"), text.replace('G', &format!("G{n}")))
        });
        assert_eq!(value(rig, source)?, 30, "{open}");
    }
    Ok(())
}

fn a_name_from_a_macro_is_looked_for_beside_its_file(rig: &Rig) -> Outcome {
    let includer = "#include <flag.h>\n#include NAME\n";
    // On CUDA, a header that is not UTF-8 loses its place among its neighbours.
    let recoded = (rig.device.api() == Api::OpenCl).then(|| utf16(includer));
    for saved in recoded.into_iter().chain([includer.into()]) {
        for prefix in ["plain", "with spaces "] {
            let files: [(&str, &[u8]); 5] = [
                ("a/includer.h", &saved),
                ("b/includer.h", &saved),
                ("a/part.h", b"*out += 1;\n"),
                ("b/part.h", b"*out += 20;\n"),
                ("part.h", b"*out += 300;\n"),
            ];
            let folder = folder(prefix, &files)?;
            let source = body("#include <a/includer.h>\n#include <b/includer.h>\n#include NAME")
                .define("NAME", "\"part.h\"")
                .header("flag.h", "*out += 1000;")
                .include_dir(folder.path());
            assert_eq!(value(rig, source)?, 2321, "{prefix}");
        }
    }
    Ok(())
}

fn a_name_from_a_macro_may_be_a_header_in_memory(rig: &Rig) -> Outcome {
    let text = "#define QUOTE(name) #name\n#include QUOTE(sub/one.h)\n#include \"sub/one.h\"";
    let source = body(text).header("sub/one.h", "#pragma once\n*out += 1;");
    assert_eq!(value(rig, source)?, 1);
    Ok(())
}

fn a_file_is_one_file_by_every_route(rig: &Rig) -> Outcome {
    let files: [(&str, &[u8]); 2] = [
        ("lib/once.h", b"#pragma once\n*out += 1;\n"),
        ("lib/sub/other.h", b"#include \"../once.h\"\n"),
    ];
    let folder = folder("", &files)?;
    let source = body("#include <lib/once.h>\n#include NAME\n#include <lib/sub/other.h>")
        .define("NAME", "<lib/sub/other.h>")
        .include_dir(folder.path());
    assert_eq!(value(rig, source)?, 1);
    Ok(())
}

fn a_file_that_is_not_text_matters_only_if_it_is_included(rig: &Rig) -> Outcome {
    let folder = folder("", &[("table.bin", b"\x01\0\x02")])?;
    let text = "#if __has_include(\"table.bin\")\n*out = 1;\n#endif\n#ifdef USE\n#include \"table.bin\"\n#endif";
    let source = body(text).include_dir(folder.path());
    assert_eq!(value(rig, source.clone())?, 1);
    let used = value(rig, source.define("USE", 1));
    assert_fails!(used, InvalidInput, "table.bin", "NUL");
    Ok(())
}

fn a_headers_name_never_makes_a_file_outside_our_folder(rig: &Rig) -> Outcome {
    let folder = folder("", &[("on_disk.h", b"#include \"../up.h\"\n")])?;
    let absolute = folder.path().join("absolute.h").display().to_string();
    let climbing = format!("{}{}/climbing.h", "../".repeat(40), folder.path().display());
    let names = [&absolute, &climbing, "dir", "dir/file.h"];
    let mut text = names.map(|name| format!("#include \"{name}\"\n")).concat();
    text += "#include <on_disk.h>";
    let source = body(&text).include_dir(folder.path());
    let source = names
        .into_iter()
        .chain(["../up.h"])
        .fold(source, |source, name| source.header(name, "*out += 1;"));
    assert_eq!(value(rig, source)?, 5);
    assert_eq!(fs::read_dir(folder.path())?.count(), 1);
    Ok(())
}

fn logs_and_macros_have_the_users_names_and_lines(rig: &Rig) -> Outcome {
    let wide = utf16("#include \\\n <memory.h>\n#ifdef BAD\nwide_name = 1;\n#endif\n");
    let files: [(&str, &[u8]); 2] = [
        ("wide.h", &wide),
        ("plain.h", b"#ifdef BAD\nplain_name = 1;\n#endif\n"),
    ];
    let folder = folder("", &files)?;
    for sum in ["__LINE__ + 9", "__LINE__ + sizeof(__FILE__)"] {
        let header = format!("#ifdef BAD\n\nmemory_name = 1;\n#endif\n*out = {sum};");
        let source = body("#include <wide.h>\n#include <plain.h>")
            .header("memory.h", header)
            .include_dir(folder.path());
        assert_eq!(value(rig, source.clone())?, 5 + 9);
        let error = value(rig, source.define("BAD", 1)).unwrap_err();
        for (file, line) in [("wide.h", 4), ("plain.h", 2), ("memory.h", 3)] {
            assert!(blames(&error, file, line), "{file}: {error}");
        }
        assert!(!error.to_string().contains("gpu_safe_"), "{error}");
    }
    Ok(())
}

fn includes_that_would_never_end_are_refused(rig: &Rig) -> Outcome {
    let doubling = (0..60).fold(body("#include \"0\""), |source, n| {
        let next = format!("#include \"{}\"\n", n + 1);
        source.header(n.to_string(), format!("#if 1\n{next}{next}#endif"))
    });
    assert_fails!(value(rig, doubling), InvalidInput, "256 MiB");
    let circle = body("#include \"a\"").header("a", "#include \"a\"\n#include \"a\"");
    assert_fails!(value(rig, circle), InvalidInput, "a includes itself");
    Ok(())
}

fn portable_source_includes_the_c_headers(rig: &Rig) -> Outcome {
    let names = "assert float inttypes limits math stdbool stddef stdint stdio stdlib string";
    let includes = names
        .split(' ')
        .map(|name| format!("#include <{name}.h>\n"));
    let includes: String = includes.collect();
    let kernel = "typedef struct { int8_t a; uint64_t b; } pair;
        KERNEL void k(GLOBAL uint32_t* out) {
            assert(*out == 0);
            bool all = FLT_MAX < INFINITY && INT32_MIN == INT_MIN && UINT64_MAX == ULLONG_MAX
                && (int8_t)-1 < 0 && UINT64_C(1) << 40 > UINT32_MAX && sizeof(int16_t) == 2;
            *out = all * 1000 + offsetof(pair, b) * 100 + (uint32_t)fmaxf(floorf(7.5f), fabsf(-2));
        }";
    let module = rig
        .context
        .compile(Source::portable(includes.clone() + kernel))?;
    assert_eq!(value_of(&rig.stream, &module)?, 1807);
    assert!(!module.log().contains("redefin"), "{}", module.log());
    let folder = folder("", &[("every.h", includes.as_bytes())])?;
    for include in ["<every.h>", "NAME"] {
        let source = Source::portable(format!("#include {include}\n{kernel}"));
        let source = source
            .define("NAME", "<every.h>")
            .include_dir(folder.path());
        assert_eq!(value(rig, source)?, 1807);
    }
    Ok(())
}

/// Options reach the driver as they are, and Wine's driver is the host's.
fn needs_paths_in_options() -> Outcome {
    let is_wine = cfg!(windows) && std::env::var_os("WINEPREFIX").is_some();
    skip(is_wine, "under Wine the driver can't open a Windows path")
}

fn the_users_own_c_header_comes_first(rig: &Rig) -> Outcome {
    needs_paths_in_options()?;
    let folder = folder("", &[("stdint.h", b"#define OWN 4\n")])?;
    let source = Source::portable(format!("#include <stdint.h>\n{}", storing("OWN")));
    for source in [
        source.clone().header("stdint.h", "#define OWN 4"),
        source.clone().include_dir(folder.path()),
        source.option(format!("-I{}", folder.path().display())),
    ] {
        assert_eq!(value(rig, source)?, 4);
    }
    Ok(())
}

fn cached_in(rig: &Rig, folder: &Path) -> Outcome<Rig> {
    rig.with(ContextOptions::new().compile_cache(CompileCache::Folder(folder.into())))
}

fn a_source_that_reads_the_clock_is_not_cached(rig: &Rig) -> Outcome {
    let cache = tempfile::tempdir()?;
    let rig = cached_in(rig, cache.path())?;
    let source = body("#include \"time.h\"").header("time.h", "*out = sizeof(__TIME__);");
    for _ in 0..2 {
        assert!(!rig.context.compile(source.clone())?.is_from_cache());
    }
    Ok(())
}

/// Some drivers keep such an option with the program, and not in its binary.
fn a_cache_hit_keeps_the_options(rig: &Rig) -> Outcome {
    rig.needs_api(Api::OpenCl)?;
    let cache = tempfile::tempdir()?;
    let Rig {
        context, stream, ..
    } = cached_in(rig, cache.path())?;
    let source =
        Source::opencl("kernel void k(global float* y) { y[0] = y[1] * y[2]; y[1] = VALUE; }");
    let source = source.option("-DVALUE=3").option("-cl-denorms-are-zero");
    let mut results = Vec::new();
    for is_hit in [false, true] {
        let module = context.compile(source.clone())?;
        assert_eq!(module.is_from_cache(), is_hit);
        let mut y = stream.upload(&[9f32, 1e-30, 1e-10])?;
        // SAFETY: one thread uses three elements.
        unsafe { module.function("k")?.launch(&stream, 1, (&mut y,))? };
        results.push(stream.download(&y)?);
    }
    assert_eq!((&results[1], results[1][1]), (&results[0], 3.0));
    Ok(())
}

/// Runs `in_a_process_with_other_surroundings`, which includes `outer.h` from `include_dir`.
fn expect_in_child(
    rig: &Rig,
    include_dir: &Path,
    expected: u32,
    set_up: impl FnOnce(&mut std::process::Command) -> &mut std::process::Command,
) -> Outcome {
    let mut child = this_program()?;
    let case = "includes::in_a_process_with_other_surroundings";
    child.args(["--exact", &format!("{}::{case}", rig.device.selector())]);
    child.env("INCLUDES_FOLDER", include_dir);
    child.env("INCLUDES_EXPECTED", expected.to_string());
    let ended = run_with_limit(set_up(&mut child), Duration::from_secs(120))?;
    assert!(
        ended.succeeded() && ended.stdout.contains("1 passed"),
        "{ended:?}"
    );
    Ok(())
}

fn in_a_process_with_other_surroundings(rig: &Rig) -> Outcome {
    let folder = std::env::var_os("INCLUDES_FOLDER");
    skip(folder.is_none(), "other cases start it")?;
    let source = body("#include <outer.h>").include_dir(folder.unwrap());
    assert_eq!(
        value(rig, source)?.to_string(),
        std::env::var("INCLUDES_EXPECTED")?
    );
    Ok(())
}

fn the_working_folder_is_searched_last(rig: &Rig) -> Outcome {
    rig.needs_api(Api::OpenCl)?;
    let files: [(&str, &[u8]); 5] = [
        ("given/outer.h", b"#include <both.h>\n#include \"only.h\"\n"),
        ("given/both.h", b"*out += 1;\n"),
        ("working/outer.h", b"*out += 20;\n"),
        ("working/both.h", b"*out += 300;\n"),
        ("working/only.h", b"*out += 4000;\n"),
    ];
    let folder = folder("", &files)?;
    expect_in_child(rig, &folder.path().join("given"), 4001, |child| {
        child.current_dir(folder.path().join("working"))
    })
}

fn a_folder_that_a_variable_names_is_never_cached(rig: &Rig) -> Outcome {
    let is_pocl = ["pthread-", "cpu-"]
        .iter()
        .any(|start| rig.device.name().starts_with(start));
    skip(!is_pocl, "it sets a variable of PoCL's")?;
    needs_paths_in_options()?;
    let (empty, folder) = (tempfile::tempdir()?, tempfile::tempdir()?);
    for value in [1, 2] {
        fs::write(folder.path().join("outer.h"), format!("*out = {value};\n"))?;
        expect_in_child(rig, empty.path(), value, |child| {
            child
                .env(
                    "POCL_EXTRA_BUILD_FLAGS",
                    format!("-I{}", folder.path().display()),
                )
                .env("GPU_SAFE_COMPILE_CACHE", folder.path().join("cache"))
        })?;
    }
    Ok(())
}
