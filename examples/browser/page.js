// Takes a file, lets the user choose a matrix and schemes, and has a worker measure them.
import { compile, instantiate } from "./kernels.js";
import { Table, formatBytes } from "./table.js";
import { findMatrices } from "./tensors.js";

const element = (id) => document.getElementById(id);

let module, table, file, matrices, matrix, worker;
let results = new Map();

function update() {
  for (const scheme of worker ? table.picked() : []) {
    if (results.has(scheme)) continue;
    results.set(scheme, {});
    worker.postMessage({ scheme });
  }
  table.show(results, matrix);
}

function reset(problem = "") {
  worker?.terminate();
  worker = null;
  results = new Map();
  element("problem").textContent = problem;
  update();
}

function measureChosen() {
  reset();
  matrix = matrices[element("tensor").selectedIndex];
  element("shape").textContent = `${matrix.rows} × ${matrix.columns}, ${matrix.type}, ${formatBytes(matrix.bytes)}`;
  const own = (worker = new Worker("worker.js", { type: "module" }));
  own.onerror = () => reset("worker.js did not load.");
  own.onmessage = ({ data }) => {
    if (own !== worker) return;
    if (data.scheme === undefined) return reset(`${matrix.name}: ${data.failure}`);
    results.set(data.scheme, data);
    update();
  };
  own.postMessage({ module, file, matrix });
  update();
}

async function open(files) {
  reset();
  element("chosen").hidden = true;
  if (files.length !== 1) return reset("Drop one .npy or .safetensors file.");
  const own = (file = files[0]);
  const found = await findMatrices(own).catch((error) => error);
  if (own !== file) return;
  if (found instanceof Error) return reset(`${file.name}: ${found.message}`);

  matrices = found.matrices;
  const largest = matrices.reduce((most, other) => (other.elements > most.elements ? other : most));
  element("tensor").replaceChildren();
  for (const one of matrices) element("tensor").add(new Option(one.name, "", false, one === largest));
  element("left-out").textContent = found.leftOut ? `Not listed: ${found.leftOut} too large, too small or not of floats.` : "";
  element("chosen").hidden = false;
  measureChosen();
}

function sample(side = 2048) {
  const normal = () => Math.sqrt(-2 * Math.log(1 - Math.random())) * Math.cos(2 * Math.PI * Math.random());
  const values = Float32Array.from({ length: side * side }, normal);
  const header = JSON.stringify({ normal: { dtype: "F32", shape: [side, side], data_offsets: [0, values.byteLength] } });
  return new File([BigUint64Array.of(BigInt(header.length)), header, values], "sample.safetensors");
}

function listen() {
  document.ondragover = (event) => {
    event.preventDefault();
    document.body.classList.add("dragging");
  };
  document.ondragleave = () => document.body.classList.remove("dragging");
  document.ondrop = (event) => {
    event.preventDefault();
    document.body.classList.remove("dragging");
    open(event.dataTransfer.files);
  };
  element("file").onchange = ({ target }) => {
    open([...target.files]);
    target.value = ""; // so that the same name can be chosen again
  };
  element("choose").onclick = () => element("file").click();
  element("sample").onclick = () => open([sample()]);
  element("tensor").onchange = measureChosen;
}

try {
  const best = await compile();
  module = best.module;
  const kernels = await instantiate(module);
  const schemes = [];
  for (let text; (text = kernels.text(kernels.scheme_text(schemes.length))); ) schemes.push(text);
  table = new Table(element("schemes"), schemes, update);
  update();
  listen();
  element("isa").textContent = best.isa;
} catch (error) {
  element("problem").textContent = error.message;
}
