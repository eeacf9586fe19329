# shellcheck shell=bash
# Sourced after setup.sh by the scripts that build a user's crate. Sets `scratch` to a folder outside
# the checkout, which goes when the script ends.

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# new_crate FOLDER PROGRAM LINE...: a crate in the scratch folder, with those lines after [dependencies].
new_crate() {
    local folder=$scratch/$1
    install -D --mode 644 "ci/downstream/$2.rs" "$folder/src/main.rs"
    printf '%s\n' '[package]' 'name = "downstream"' 'edition = "2024"' '[workspace]' '[dependencies]' "${@:3}" >"$folder/Cargo.toml"
    # Cargo starts from these versions, so that a new release of a dependency changes nothing here.
    cp Cargo.lock "$folder"
}
