-- The same with registers of exactly 256 bits, as the SpacemiT X60 has.
return {
    parent = "rvv",
    bytes = 64,
    flags = "-march=rv64gcv_zvl256b -mrvv-vector-bits=zvl -mno-scalar-strict-align",
    condition = "defined(__riscv_v_fixed_vlen) && __riscv_v_fixed_vlen == 256",
}
