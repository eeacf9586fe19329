# shellcheck shell=bash disable=SC2154 # `folder` and `enter` are set by need_overlay
# Sourced by ci/drivers: Windows programs under Wine, whose OpenCL.dll calls the system's PoCL.

# install_wine RELEASE
install_wine() {
    from_debian "$1" wine wine64 mingw-w64-x86-64-dev gcc-mingw-w64-x86-64-win32
    # What the packages' own scripts would do. Wine takes a library for its own by this mark.
    local zlib=$folder/usr/lib/x86_64-linux-gnu/wine/x86_64-windows/zlib1.dll
    ln -s wine-stable "$folder/usr/bin/wine"
    cp --remove-destination "$folder/usr/x86_64-w64-mingw32/lib/zlib1.dll" "$zlib"
    printf 'Wine builtin DLL\0' | dd of="$zlib" bs=1 seek=64 conv=notrunc status=none
}

use_wine() {
    use_pocl
    need_overlay wine install_wine trixie
    # Without the overrides, Wine offers to download .NET and a browser.
    export WINEPREFIX=$folder/prefix WINEDEBUG=${WINEDEBUG:--all} WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe,winedbg.exe='
    # With its handler for SIGFPE, PoCL lets LLVM replace the one for SIGQUIT, by which Wine ends threads.
    export POCL_SIGFPE_HANDLER=0
    need_folder wine/prefix make_wine_prefix
}

make_wine_prefix() {
    quietly timeout 300 "${enter[@]}" wine wineboot --init || die "Wine does not start"
}

build_for_wine() {
    local program name
    # Not in the overlay, where build scripts would be linked with a later C library than the system's.
    cross_build x86_64-pc-windows-msvc env MINGW_FOLDER="$folders/wine" \
        CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_LINKER="$PWD/ci/installers/link-with-mingw"

    # Scripts that start each program, under the names that they have on Linux.
    mkdir -p "$scratch/wine"
    for program in "$suite" "$examples"/*.exe; do
        name=$scratch/wine/$(basename "$program" .exe)
        printf '#!/usr/bin/env bash\nexec wine %q "$@"\n' "$program" >"$name"
        chmod +x "$name"
    done
    suite=$scratch/wine/$(basename "$suite" .exe) examples=$scratch/wine

    # Wine takes seconds to start, so its server stays up between programs, and ends 3 s after the last.
    trap 'timeout 20 "${enter[@]}" wineserver-stable --wait || true' EXIT
    "${enter[@]}" wineserver-stable --persistent=3 &>/dev/null || true
    timeout 150 "${enter[@]}" wine wineboot &>/dev/null || true
}
