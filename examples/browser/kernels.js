// Loads the best of the modules that this browser runs.

async function download(isa) {
  const response = await fetch(`${isa}.wasm`);
  if (!response.ok) throw new Error(`${isa}.wasm is missing. Run make in this page's folder.`);
  return response.arrayBuffer();
}

export async function compile() {
  for (const isa of ["wasm-relaxed", "wasm-simd128"]) {
    const code = await download(isa);
    if (WebAssembly.validate(code)) return { isa, module: await WebAssembly.compile(code) };
  }
  throw new Error("This browser has no WebAssembly SIMD.");
}

// The exports of measure.c, and `text` to read the strings that they return.
export async function instantiate(module) {
  // The C library's snprintf links these, and never calls them.
  const wasi_snapshot_preview1 = { fd_close() {}, fd_seek() {}, fd_write() {} };
  const { exports } = await WebAssembly.instantiate(module, { wasi_snapshot_preview1 });
  exports._initialize();
  function text(address) {
    const bytes = new Uint8Array(exports.memory.buffer, address >>> 0);
    return address ? new TextDecoder().decode(bytes.subarray(0, bytes.indexOf(0))) : null;
  }
  return { ...exports, text };
}
