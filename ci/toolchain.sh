# shellcheck shell=bash
# Sourced after setup.sh by the scripts that need one particular compiler.

# is_rust VERSION [TARGET...]: whether that is the selected compiler, with those standard libraries.
is_rust() {
    local platform
    [[ $(rustc --version 2>/dev/null) == "rustc $1"[.\ ]* ]] || return
    for platform in "${@:2}"; do
        [[ -d $(rustc --print target-libdir --target "$platform") ]] || return
    done
}

# use_rust VERSION [TARGET...]: selects that compiler, from rustup's toolchains or else from
# conda-forge. With neither, the script ends as skipped.
use_rust() {
    local toolchain host prefix libraries=() platform
    is_rust "$@" && return
    for toolchain in $(rustup toolchain list 2>/dev/null | cut -d' ' -f1); do
        RUSTUP_TOOLCHAIN=$toolchain is_rust "$@" || continue
        export RUSTUP_TOOLCHAIN=$toolchain
        return
    done

    # Kept for the user, so that another clone doesn't fetch it again.
    prefix=${XDG_CACHE_HOME:-$HOME/.cache}/gpu-safe-rust/$1
    if ! PATH=$prefix/bin:$PATH is_rust "$@"; then
        has micromamba || skip "this needs Rust $1${2:+ for ${*:2}}: add it with rustup, or install micromamba"
        say "this machine lacks Rust $1${2:+ for ${*:2}}, which will now be installed from conda-forge into $prefix"
        host=$(rustc -vV | sed -n 's/^host: //p')
        for platform in "$host" "${@:2}"; do
            libraries+=("rust-std-$platform=$1")
        done
        rm -rf "$prefix"
        # Its dependencies are a C compiler and a C library, and the system's will do.
        micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge --no-deps \
            "rust=$1" "${libraries[@]}" >&2 || die "could not install Rust $1"
    fi
    export PATH=$prefix/bin:$PATH
}
