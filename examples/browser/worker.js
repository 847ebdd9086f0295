// Measures one matrix, away from the page's thread. It is sent the matrix, then schemes one by one.
import { instantiate } from "./kernels.js";
import { readMatrix } from "./tensors.js";

const ROUNDS = 4; // the first lets the engine's optimizer catch up
const ROUND_MS = 40;

let kernels;

function need(failure) {
  if (failure) throw new Error(kernels.text(failure));
}

function secondsFor(tokens) {
  let best = Infinity;
  for (let round = 0; round < ROUNDS; round++) {
    const start = performance.now();
    let calls = 0;
    let elapsed = 0;
    for (; elapsed < ROUND_MS; calls++) {
      need(kernels.multiply(tokens));
      elapsed = performance.now() - start;
    }
    best = Math.min(best, elapsed / calls / 1000);
  }
  return best;
}

async function load({ module, file, matrix }) {
  kernels = await instantiate(module);
  const address = kernels.make_matrix(matrix.rows, matrix.columns) >>> 0;
  await readMatrix(file, matrix, new Float32Array(kernels.memory.buffer, address, matrix.elements));
}

function measure(scheme) {
  need(kernels.quantize(scheme));
  return {
    bytes: kernels.size(),
    weightError: kernels.weight_error(),
    seconds: { 1: secondsFor(1), 32: secondsFor(32) },
    productError: kernels.product_error(),
  };
}

let loading;

onmessage = async ({ data: { scheme, ...source } }) => {
  try {
    await (loading ??= load(source));
    if (scheme !== undefined) postMessage({ scheme, figures: measure(scheme) });
  } catch (error) {
    const trapped = error instanceof WebAssembly.RuntimeError;
    postMessage({ scheme, failure: trapped ? `The module stopped, perhaps for lack of memory: ${error.message}` : error.message });
  }
};
