//! Where a driver is known to differ from the specification.
//!
//! A driver that is not listed has no quirk, and gets only what the specification promises.
//! `GPU_SAFE_QUIRKS` changes the list for every OpenCL device of the process.

use crate::backend::DeviceKind;

const VARIABLE: &str = "GPU_SAFE_QUIRKS";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Vendor {
    IntelCpu,
    Nvidia,
    Oclgrind,
    Pocl,
    Rusticl,
    Unknown,
}

impl Vendor {
    pub(super) fn of(platform_name: &str, kind: DeviceKind) -> Self {
        match platform_name {
            "Intel(R) OpenCL" if kind == DeviceKind::Cpu => Self::IntelCpu,
            "NVIDIA CUDA" => Self::Nvidia,
            "Oclgrind" => Self::Oclgrind,
            "Portable Computing Language" => Self::Pocl,
            "rusticl" => Self::Rusticl,
            _ => Self::Unknown,
        }
    }
}

/// Each quirk has a pattern for the vendor and the major version of the drivers that get it.
macro_rules! quirks {
    ($($(#[$doc:meta])* $name:ident: $drivers:pat,)*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub(crate) struct Quirks {
            $($(#[$doc])* pub(super) $name: bool,)*
        }

        impl Quirks {
            #[allow(clippy::redundant_pattern_matching, reason = "`None` stands for no driver")]
            fn known_of(vendor: Vendor, major: u32) -> Self {
                use Vendor::*;
                Self { $($name: matches!(Some((vendor, major)), $drivers),)* }
            }

            fn by_name(&mut self) -> Vec<(&'static str, &mut bool)> {
                vec![$((stringify!($name), &mut self.$name),)*]
            }
        }
    };
}

quirks! {
    // Faults. Each stays on for later versions until one is seen to be free of it.

    /// It allocates a buffer at its first use, and aborts if the host has no room then. Seen on
    /// PoCL 3.1.
    aborts_on_late_allocation: Some((Pocl, _)),
    /// It aborts if a kernel starts while it is running with the same block and another width of
    /// grid. Seen on PoCL 3.1 and 5.0, and cured in 6.0.
    aborts_on_overlapping_grids: Some((Pocl, ..6)),
    /// Asked for the types of a kernel that has no parameters, its compiler writes PTX that its own
    /// assembler refuses. Seen on NVIDIA 580.
    breaks_on_empty_parameter_lists: Some((Nvidia, _)),
    /// It runs callbacks only every 20 ms. Seen on NVIDIA 580.
    calls_back_late: Some((Nvidia, _)),
    /// Its optimiser writes instructions that its interpreter lacks, and then it crashes. Seen on
    /// Oclgrind 21.10.
    cannot_run_optimised_code: Some((Oclgrind, _)),
    /// It refuses a copy between a buffer and an array of images of one axis, unless that is of the first
    /// layer alone. Seen on NVIDIA 580.
    copies_only_first_layer: Some((Nvidia, _)),
    /// A kernel with no local memory is said to have one byte. Seen on NVIDIA 580.
    counts_a_spare_local_byte: Some((Nvidia, _)),
    /// A fill counts its patterns from the buffer's start in an `int`, and past that it faults or
    /// fills other bytes. Seen on NVIDIA 580.
    counts_fills_in_an_int: Some((Nvidia, _)),
    /// It aborts on a grid of 2^32 threads or more along an axis. Seen on rusticl 22.3, and not on
    /// 25.0.
    counts_threads_in_32_bits: Some((Rusticl, ..25)),
    /// Its threads go on compiling and running queued work while the process destroys LLVM. Seen on
    /// PoCL 3.1.
    crashes_at_exit: Some((Pocl, _)),
    /// A thread of its own crashes when `clSVMFree` is called while other threads use other memory.
    /// Seen on NVIDIA 580, in the soak. It doesn't happen if nothing is freed.
    crashes_on_shared_virtual_memory: Some((Nvidia, _)),
    /// It can crash if a sub-buffer is deleted while a thread launches a kernel, and PoCL's own
    /// threads delete them. Seen on NVIDIA 580 and PoCL 7.1.
    crashes_on_sub_buffers: Some((Nvidia, _) | (Pocl, 7..)),
    /// Its kernels write nothing to an image of one 16-bit float. Seen on PoCL 3.1 and 6.0, and not on
    /// 7.1.
    drops_writes_of_one_half: Some((Pocl, ..7)),
    /// `clFinish` doesn't wait for what an earlier `clFlush` has sent, and a blocking call returns
    /// at once if another thread flushes its command. Seen on rusticl 22.3.
    finishes_early: Some((Rusticl, _)),
    /// It refuses callbacks. Seen under Wine 10, which passes on the host driver's name, so a
    /// refusal takes the same route without this.
    has_no_callbacks: None,
    /// A kernel's `__local` variables don't count in its local memory. Seen on PoCL 6.0, and not on
    /// 3.1 or 7.1.
    hides_local_variables: Some((Pocl, 4..7)),
    /// Its logs count the lines of the whole text, whatever `#line` says. Seen on NVIDIA 580 and
    /// Oclgrind 21.10.
    ignores_line_markers: Some((Nvidia | Oclgrind, _)),
    /// Two threads must not be inside it at once. Seen on Oclgrind 21.10.
    is_not_thread_safe: Some((Oclgrind, _)),
    /// A kernel that reduces over a sub-group can lack a symbol, and the driver then aborts. Seen on
    /// PoCL 6.0, and not on 7.1.
    lacks_sub_group_symbols: Some((Pocl, 4..7)),
    /// Once a program's binary has been asked for, its variables don't get their initial values.
    /// Seen on PoCL 6.0 and 7.1. PoCL 3.1 has no such variables.
    loses_initial_values: Some((Pocl, 4..)),
    /// A linked program doesn't tell its parameters' types, but one that is built from its binary
    /// does. Seen on PoCL 3.1.
    loses_types_in_linking: Some((Pocl, _)),
    /// It takes a rectangle's rows for one run of bytes if both pitches equal its height, where it means
    /// to compare them with its width. Seen on rusticl 25.0, and not on 22.3.
    mistakes_height_for_width: Some((Rusticl, 23..)),
    /// A kernel that is called like a built-in function, such as `step`, gets `_cl_` before its
    /// name. Seen on PoCL 3.1.
    renames_kernels: Some((Pocl, _)),

    /// With a normalised sampler, it multiplies a layer's number by the number of layers. Seen on PoCL 3.1,
    /// and not on 5.0.
    scales_layers: Some((Pocl, ..5)),
    /// In a copy from an image, it multiplies the buffer's offset by the size of a texel. Seen on
    /// rusticl 25.0, and not on 22.3.
    scales_offsets_of_image_copies: Some((Rusticl, 23..)),

    // What a driver is known to do, although the specification doesn't promise it.

    /// A kernel may call one that has `__local` variables. Seen on NVIDIA 580. On PoCL all blocks
    /// would share them.
    calls_kernels_with_local_memory: Some((Nvidia, _)),
    /// A command that fails makes every later wait fail, so no command needs an event of its own.
    /// Seen on NVIDIA 580.
    reports_failures_at_waits: Some((Nvidia, _)),
    /// Several queues may write different bytes of one buffer at once. Seen on NVIDIA 580, PoCL 3.1
    /// to 7.1 and Intel's CPU runtime.
    shares_buffers_between_queues: Some((IntelCpu | Nvidia | Pocl, _)),
}

impl Quirks {
    /// The quirks of a driver, and a note for each word of `GPU_SAFE_QUIRKS` that names none.
    pub(super) fn of(vendor: Vendor, driver_version: &str) -> (Self, Vec<String>) {
        let changes = std::env::var_os(VARIABLE).unwrap_or_default();
        Self::known_of(vendor, major(driver_version)).changed_by(&changes.to_string_lossy())
    }

    /// `changes` has `name`, `-name` or `none` between commas, and is applied from the left.
    fn changed_by(mut self, changes: &str) -> (Self, Vec<String>) {
        let mut notes = Vec::new();
        for word in changes.split(',').map(str::trim) {
            let (name, is_on) = word
                .strip_prefix('-')
                .map_or((word, true), |it| (it, false));
            match self.by_name().into_iter().find(|(known, _)| *known == name) {
                Some((_, quirk)) => *quirk = is_on,
                None if word == "none" => self = Self::default(),
                None if word.is_empty() => {}
                None => notes.push(format!("{VARIABLE} has {word:?}, which is no quirk")),
            }
        }
        (self, notes)
    }

    pub(super) fn in_force(mut self) -> Vec<&'static str> {
        let all = self.by_name().into_iter();
        all.filter_map(|(name, is_on)| is_on.then_some(name))
            .collect()
    }
}

/// The number that a version begins with. One that has none counts as the oldest.
fn major(version: &str) -> u32 {
    let digits = version.split(|c: char| !c.is_ascii_digit()).next();
    digits.and_then(|it| it.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quirks_follow_the_vendor_and_the_version() {
        let of =
            |name, version| Quirks::known_of(Vendor::of(name, DeviceKind::Cpu), major(version));
        let pocl = |version| of("Portable Computing Language", version).aborts_on_overlapping_grids;
        assert_eq!(
            ["3.1+debian", "5.0", "6.0", "10.0", "pre"].map(pocl),
            [true, true, false, false, true]
        );
        assert_eq!(of("Another", "3.1").in_force(), [""; 0]);
    }

    #[test]
    fn changes_are_applied_from_the_left_and_unknown_names_are_noted() {
        let nvidia = Quirks::known_of(Vendor::Nvidia, 580);
        let (quirks, notes) =
            nvidia.changed_by("none, finishes_early,calls_back_late,,-finishes_early,typo");
        assert_eq!(quirks.in_force(), ["calls_back_late"]);
        assert_eq!(notes, ["GPU_SAFE_QUIRKS has \"typo\", which is no quirk"]);
    }
}
