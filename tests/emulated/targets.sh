#!/usr/bin/env bash
# shellcheck disable=SC2034 # The scripts that source this read its variables.
# How to build for another CPU, and how to run the result here. Source it from the checkout's root.

readonly NODE_VERSION=24.16.0 BUILT_IN=tests/emulated/built-in.catalog
readonly NODE=${QLOOM_PEERS:-${XDG_CACHE_HOME:-$HOME/.cache}/qloom-peers}/node-$NODE_VERSION

# Lanes that an instruction may leave as it likes become ones, where QEMU would keep them.
readonly RVV=rv64,v=on,vext_spec=v1.0,rvv_ta_all_1s=true,rvv_ma_all_1s=true

# The oldest of QEMU's CPUs that has the ISA, so that an instruction beyond it traps.
declare -rA CPU=(
    [neon]=cortex-a53 [neon-dotprod]=neoverse-n1 [neon-i8mm]="max,sve=off"
    [sve]="max,sve256=on" [rvv]="$RVV,vlen=128" [rvv-256]="$RVV,vlen=256"
)

# Debian 12's Node lacks relaxed SIMD.
install_node() (
    mkdir -p "${NODE%/*}"
    exec 9>"$NODE.lock"
    flock 9
    [[ ! -x $NODE/bin/node ]] || return 0
    if ! command -v micromamba >/dev/null; then
        echo 'WebAssembly needs Node from micromamba, which is not on PATH; see mamba.readthedocs.io' >&2
        return 1
    fi
    micromamba create --quiet --yes --prefix "$NODE" --override-channels --channel conda-forge \
        nodejs=$NODE_VERSION >&2
)

# choose_target ISA [CPU]: sets `machine` to its cross file's name, or to nothing for this machine's
# ISAs, and `compiler` and `emulator` to commands.
choose_target() {
    local cpu=${2:-${CPU[$1]:-}}
    case $1 in
        neon* | sve)
            machine=aarch64-linux compiler=(clang --target=aarch64-linux-gnu -fuse-ld=lld)
            [[ $1 != sve ]] || compiler[0]=clang-22
            emulator=(qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu "$cpu")
            ;;
        rvv*)
            machine=riscv64-linux compiler=(clang-22 --target=riscv64-linux-gnu -fuse-ld=lld)
            emulator=(qemu-riscv64 -L /usr/riscv64-linux-gnu -cpu "$cpu")
            ;;
        wasm*)
            machine=wasm32-wasi
            compiler=(clang-22 --target=wasm32-wasi -Wno-deprecated "-Wl,-z,stack-size=8388608,--stack-first")
            emulator=("$NODE/bin/node" --no-warnings tests/emulated/wasi/run.mjs)
            ;;
        *) machine='' compiler=(clang) emulator=() ;;
    esac
}

# cross_build MACHINE TARGET...
cross_build() {
    local directory=build/$1
    [[ $1 != wasm* ]] || install_node
    [[ -f $directory/build.ninja ]] ||
        meson setup "$directory" --cross-file "cross/$1.ini" -Dcatalog=$BUILT_IN -Dshards=1 \
            -Doptimization=2 -Dwerror=true >/dev/null
    ninja --quiet -C "$directory" "${@:2}"
}

# flags_for FILE...: those that generated C asks for.
flags_for() {
    sed -n 's/^#error "compile the kernels for .* with \(.*\)"$/\1/p' "$@"
}
