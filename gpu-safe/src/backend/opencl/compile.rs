//! From source to a built program.

use std::ffi::CString;

use std::sync::Arc;

use super::signature::{self, Probed};
use super::spirv::SpirvModule;
use super::standard_headers::STANDARD_HEADERS;
use super::{ClContext, ClProgram, variant};
use crate::backend::{
    Compiled, Dialect, Language, LinkInput, Modules, SpecConstant, Unit, Variant,
};
use crate::error::{Result, ensure, error};

/// Options are one string, and drivers disagree on quoting.
fn ensure_words(options: &[String]) -> Result<()> {
    let is_word =
        |text: &&String| !text.contains(|c: char| c.is_whitespace() || "\"'\\".contains(c));
    if let Some(option) = options.iter().find(|option| !is_word(option)) {
        return Err(error!(
            InvalidInput,
            "the OpenCL option {option:?} has a space, quote or backslash: give one option at a time, and use `define` and `include_dir` for values"
        ));
    }
    Ok(())
}

impl ClContext {
    /// The options for compiling `unit`, once it is known that this device can.
    pub(super) fn options_of(&self, unit: &Unit, with_types: bool) -> Result<CString> {
        ensure!(
            self.device.has_compiler,
            Unsupported,
            "this device's driver has no compiler: load a binary"
        );
        ensure!(
            self.device.has_int64 || unit.language != Language::Portable,
            Unsupported,
            "portable source needs 64-bit integers, which this embedded-profile device lacks: write OpenCL C"
        );
        ensure!(
            unit.templates.is_empty(),
            Unsupported,
            "OpenCL C has no templates"
        );
        ensure_words(&unit.options)?;
        let search = |folders: &[String]| folders.iter().map(|it| format!("-I {it}")).collect();
        let words = [
            search(&unit.include_dirs),
            unit.options.clone(),
            search(&unit.fallback_include_dirs),
        ]
        .concat();
        self.options(with_types, &words)
    }

    pub(super) fn options(&self, with_types: bool, options: &[String]) -> Result<CString> {
        let arg_info = (with_types && self.has_version(1, 2)).then_some("-cl-kernel-arg-info");
        let quirks = &self.device.quirks;
        // The macros are for `gpu_std.h`.
        let for_quirks = [
            quirks
                .cannot_run_optimised_code
                .then_some("-cl-opt-disable"),
            quirks
                .lacks_sub_group_symbols
                .then_some("-DGPU_NO_SUB_GROUPS"),
            quirks.scales_layers.then_some("-DGPU_SCALES_LAYERS"),
        ];
        let line = arg_info
            .into_iter()
            .chain(for_quirks.into_iter().flatten())
            .chain(options.iter().map(String::as_str))
            .collect::<Vec<_>>()
            .join(" ");
        CString::new(line).map_err(|_| error!(InvalidInput, "an option has a NUL in it"))
    }
}

impl ClContext {
    /// A module that meets `Quirks::breaks_on_empty_parameter_lists` is built again, and goes
    /// without its type checks.
    fn with_types_if_possible(
        &self,
        name: &str,
        build: impl Fn(bool) -> Result<Compiled>,
    ) -> Result<Compiled> {
        build(true).or_else(|error| {
            let is_such = |log: &str| log.contains("ptxas") && log.contains("Parsing error");
            if !self.device.quirks.breaks_on_empty_parameter_lists
                || !error.log().is_some_and(is_such)
            {
                return Err(error);
            }
            log::warn!("only the number of the arguments of {name} will be checked");
            build(false)
        })
    }

    /// Gives the log of a build of `unit` the user's line numbers, whether it failed or not.
    pub(super) fn with_users_lines(
        &self,
        built: Result<(ClProgram, String)>,
        unit: &Unit,
    ) -> Result<(ClProgram, String)> {
        match built {
            _ if !self.device.quirks.ignores_line_markers => built,
            Ok((program, log)) => Ok((program, apply_line_markers(&log, &unit.text))),
            Err(error) => {
                let log = apply_line_markers(error.log().unwrap_or_default(), &unit.text);
                Err(error.with_log(log))
            }
        }
    }
}

/// Applies the `#line` markers of `text` to a log that counts its lines as `<kernel>:57:` or
/// `input.cl:57:`.
fn apply_line_markers(log: &str, text: &str) -> String {
    const INCLUDED_FROM: &str = "In file included from ";
    let marker = |(at, line): (usize, &'_ str)| {
        let (number, name) = line.strip_prefix("#line ")?.split_once(" \"")?;
        Some((
            at + 2,
            number.parse::<usize>().ok()?,
            name.strip_suffix('"')?
                .replace("\\\"", "\"")
                .replace("\\\\", "\\"),
        ))
    };
    let markers: Vec<_> = text.lines().enumerate().filter_map(marker).collect();
    let remap = |line: &str| {
        let (lead, line) = line
            .strip_prefix(INCLUDED_FROM)
            .map_or(("", line), |rest| (INCLUDED_FROM, rest));
        let (number, rest) = line
            .strip_prefix("<kernel>:")
            .or(line.strip_prefix("input.cl:"))?
            .split_once(':')?;
        let number = number.parse::<usize>().ok()?;
        let (first, source_line, name) =
            markers.iter().rev().find(|(first, ..)| *first <= number)?;
        Some(format!(
            "{lead}{name}:{}:{rest}",
            source_line.saturating_add(number - first)
        ))
    };
    log.lines()
        .map(|line| remap(line).unwrap_or_else(|| line.to_owned()))
        .collect::<Vec<_>>()
        .join("\n")
}

impl Modules for ClContext {
    fn dialect(&self) -> &'static Dialect {
        &Dialect {
            prelude: include_str!("prelude.cl"),
            takes_headers: false,
            has_variants: true,
            standard_headers: STANDARD_HEADERS,
            languages: &[Language::Portable, Language::OpenCl],
        }
    }

    // The compiler is part of the driver, whose version the core's key has.
    fn compiler_key(&self) -> String {
        let quirks = self.device.quirks.in_force();
        format!("{quirks:?}{}{}", include_str!("probe.cl"), variant::KEY)
    }

    fn can_build(&self, variant: Variant, all_text: &str) -> bool {
        let quirks = &self.device.quirks;
        let is_paddable =
            || !variant::may_see_its_block(all_text) && !variant::touches_padding_macros(all_text);
        // Before 1.2 the driver doesn't tell how a kernel is declared.
        self.has_version(1, 2)
            && !(quirks.hides_local_variables && variant::may_have_local_variables(all_text))
            && (variant != Variant::Padded || is_paddable())
    }

    // Drivers take options from variables such as `POCL_EXTRA_BUILD_FLAGS`.
    fn implicit_options(&self) -> Vec<String> {
        let mut words = Vec::new();
        for (name, value) in std::env::vars_os() {
            let name = name.to_string_lossy();
            if name.contains("BUILD_FLAGS") || name.contains("BUILD_OPTIONS") {
                words.push(name.into_owned());
                words.extend(
                    value
                        .to_string_lossy()
                        .split_whitespace()
                        .map(str::to_owned),
                );
            }
        }
        words
    }

    fn compile(self: Arc<Self>, unit: &Unit) -> Result<Compiled> {
        if let Some(variant) = unit.variant {
            return self.compile_variant(unit, variant);
        }
        self.with_types_if_possible(&unit.name, |with_types| {
            let options = self.options_of(unit, with_types)?;
            let build = |text: &str| ClProgram::from_source(self.clone(), text, &options);
            let (program, log) = self.with_users_lines(build(&unit.text), unit)?;
            let build = Box::new(|text: &str| Ok(build(text)?.0));
            Ok(Compiled {
                kernels: Some(signature::list(&program, &[Probed { unit, build }])?),
                program: Arc::new(program),
                log,
                tools: Vec::new(),
            })
        })
    }

    #[allow(unsafe_code)]
    unsafe fn link(self: Arc<Self>, inputs: &[LinkInput<'_>]) -> Result<Compiled> {
        let name = inputs.first().map_or("", LinkInput::name);
        // SAFETY: `Modules::link` requires each binary to be whole and well-formed.
        self.with_types_if_possible(name, |with_types| unsafe {
            self.link_inputs(inputs, with_types)
        })
    }

    #[allow(unsafe_code)]
    unsafe fn load(self: Arc<Self>, image: &[u8], list: bool) -> Result<Compiled> {
        // SAFETY: `Modules::load` requires `image` to be a whole, well-formed binary.
        let (program, log) =
            unsafe { ClProgram::from_binary(self.clone(), image, &self.options(true, &[])?)? };
        let kernels = list.then(|| signature::list(&program, &[])).transpose()?;
        Ok(Compiled {
            program: Arc::new(program),
            kernels,
            log,
            tools: Vec::new(),
        })
    }

    #[allow(unsafe_code)]
    unsafe fn load_spirv(
        self: Arc<Self>,
        module: &[u8],
        constants: &[SpecConstant],
        options: &[String],
    ) -> Result<Compiled> {
        ensure_words(options)?;
        let (found, options) = (SpirvModule::read(module)?, self.options(false, options)?);
        constants
            .iter()
            .try_for_each(|it| found.check_constant(it))?;
        ensure!(
            constants.is_empty() || self.has_version(2, 2),
            Unsupported,
            "specialisation constants need OpenCL 2.2"
        );
        // SAFETY: `Modules::load_spirv` requires `module` to be whole and valid.
        let (program, log) = unsafe { ClProgram::from_spirv(self, module, constants, &options)? };
        Ok(Compiled {
            program: Arc::new(program),
            kernels: Some(found.kernels),
            log,
            tools: Vec::new(),
        })
    }

    // Some options, such as `-cl-std`, are properties of the program and not of its binary.
    #[allow(unsafe_code)]
    unsafe fn reload(self: Arc<Self>, image: &[u8], options: &[String]) -> Result<Compiled> {
        let options = self.options(true, options)?;
        // SAFETY: `Modules::reload` requires `image` to be a program's whole binary.
        let (program, log) = unsafe { ClProgram::from_binary(self, image, &options)? };
        Ok(Compiled {
            program: Arc::new(program),
            kernels: None,
            log,
            tools: Vec::new(),
        })
    }
}
