# What the scripts in this folder share. Slow things are kept in $cache, outside the checkout.
# shellcheck shell=bash disable=SC2034
set -euo pipefail
shopt -s inherit_errexit

PYTHONS=(3.11 3.12 3.13 3.14 3.15)

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/burnstore
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$cache"
cd "$root"
export ZIG_GLOBAL_CACHE_DIR=$cache/zig ZIG_LOCAL_CACHE_DIR=$cache/zig

step() { printf '\n== %s (at %d s)\n' "$1" "$SECONDS"; }

# Shows a command's output only if it fails.
quietly() { "$@" >"$work/quiet.log" 2>&1 || { cat "$work/quiet.log" >&2; false; }; }

# Installs Debian's packages, unless all are there.
need_packages() (
    flock 9
    if [ "$(dpkg-query -W -f '${Status}\n' "$@" 2>&1 | grep -c 'ok installed')" -lt $# ]; then
        as_root=()
        [ "$(id -u)" = 0 ] || as_root=(sudo)
        "${as_root[@]}" apt-get update -qq
        quietly "${as_root[@]}" apt-get install -y -qq --no-install-recommends "$@"
    fi
) 9>"$cache/apt.lock"

# cached NAME FUNCTION ARGUMENT...: prints a folder that `FUNCTION FOLDER ARGUMENT...` has filled.
# It is made again when the function or its arguments change.
cached() {
    local name=$1 make=$2 folder
    shift 2
    folder=$cache/$name-$({ declare -f "$make"; echo "$@"; } | sha256sum | cut -c1-8)
    (
        flock 9
        if [ ! -e "$folder/ready" ]; then
            rm -rf "$folder"
            "$make" "$folder" "$@" >&2 9>&-
            touch "$folder/ready"
        fi
    ) 9>"$folder.lock"
    echo "$folder"
}

make_conda() { quietly micromamba create -y -q -c conda-forge -p "$@"; }

make_venv() {
    python3 -m venv "$1"
    quietly "$1/bin/pip" install "${@:2}"
}

python_folder() { cached "python-$1" make_conda "python=$1" pip; }

# Zig is here as a C compiler that brings the C library of every system.
tools_folder() {
    cached tools make_venv "ziglang~=0.17.0" "auditwheel~=6.8" "cibuildwheel~=4.3" patchelf \
        "Cython~=3.3" "setuptools>=77"
}

# Copies the files that git would commit into a new folder, and enters it.
enter_copy() {
    mkdir "$1"
    git -C "$root" ls-files -z --cached --others --exclude-standard |
        tar -c -C "$root" --null -T - | tar -x -C "$1"
    cd "$1"
}

# Runs pytest with the arguments that a file in .ci/tests lists, one to a line, through the given Python.
run_listed_tests() {
    local listed
    mapfile -t listed <"$root/.ci/tests/$1.txt"
    "${@:2}" -P -m pytest -q -rfE -p no:cacheprovider "${listed[@]}"
}
