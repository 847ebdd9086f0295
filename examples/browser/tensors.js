// Finds the matrices in a .npy or .safetensors file. Only the header and the chosen one are read.

const MOST_ELEMENTS = 2 ** 26;
const MOST_SIDE = 2 ** 21;
const MOST_HEADER_BYTES = 100e6;

const scratch = new DataView(new ArrayBuffer(4));
const FLOATS = {
  F16: { bytes: 2, read: (view, at, little) => view.getFloat16(at, little) },
  F32: { bytes: 4, read: (view, at, little) => view.getFloat32(at, little) },
  F64: { bytes: 8, read: (view, at, little) => view.getFloat64(at, little) },
  BF16: {
    bytes: 2,
    read(view, at, little) {
      scratch.setUint16(0, view.getUint16(at, little));
      return scratch.getFloat32(0);
    },
  },
};

// What else people may drop, by how it begins.
const OTHERS = [
  ["PK", "a zip archive, as .npz and .pt files are. Save one tensor with np.save, or several with safetensors"],
  ["GGUF", "a GGUF file. `qloom dequantize` turns it into safetensors"],
  ["version https://git-lfs", "a Git LFS pointer. `git lfs pull` fetches the file itself"],
  ["", "neither a .npy nor a .safetensors file"],
];

const product = (numbers) => numbers.reduce((a, b) => a * b, 1);
const isCount = (number) => Number.isSafeInteger(number) && number >= 0;
const bytesOf = async (file, begin, end) => new DataView(await file.slice(begin, end).arrayBuffer());

function fail(reason) {
  throw new Error(reason);
}

async function headerOf(file, begin, length) {
  if (length > MOST_HEADER_BYTES) fail("Its header is damaged.");
  if (begin + length > file.size) fail("It is cut short, within its header.");
  return file.slice(begin, begin + length).text();
}

async function npyTensors(file, start) {
  if (start.byteLength < 12) fail("It is cut short, within its header.");
  const [begin, length] = start.getUint8(6) < 2 ? [10, start.getUint16(8, true)] : [12, start.getUint32(8, true)];
  const header = await headerOf(file, begin, length);
  const shape = header.match(/'shape': *\((.*?)\)/)?.[1] ?? fail("Its header is damaged.");
  const type = header.match(/'descr': *'(.*?)'/)?.[1] ?? "records";
  if (type.endsWith("V2")) fail("NumPy does not record bfloat16. Save it as float32, or with safetensors.");
  return [{
    name: file.name,
    type: /^[<>]f[248]$/.test(type) ? `F${8 * type[2]}` : type,
    shape: (shape.match(/[^ ,L]+/g) ?? []).map(Number),
    offset: begin + length,
    bigEndian: type[0] === ">",
    fortranOrder: /'fortran_order': *True/.test(header),
  }];
}

async function safetensorsTensors(file, start) {
  const length = Number(start.getBigUint64(0, true));
  const header = await headerOf(file, 8, length);
  try {
    return Object.entries(JSON.parse(header))
      .filter(([name]) => name !== "__metadata__")
      .map(([name, { dtype, shape, data_offsets: [begin, end] }]) => (
        { name, type: dtype, shape: [...shape], offset: 8 + length + begin, bytes: end - begin }));
  } catch {
    fail("Its header is damaged.");
  }
}

async function tensorsOf(file) {
  const start = await bytesOf(file, 0, 32).catch(() => fail("It cannot be read. If it is a folder, drop a file from it."));
  const text = new TextDecoder("latin1").decode(start);
  if (text.slice(1).startsWith("NUMPY")) return npyTensors(file, start);
  if (text.slice(5).startsWith("\0\0\0{")) return safetensorsTensors(file, start);
  if (!text) fail("It is empty.");
  fail(`It is ${OTHERS.find(([magic]) => text.startsWith(magic))[1]}.`);
}

// Rows lie along the last axis, except that a convolution has one for each output channel.
function asMatrix(tensor, file) {
  const { shape, offset, type } = tensor;
  const elements = product(shape);
  const bytes = elements * FLOATS[type].bytes;
  if (![...shape, offset].every(isCount) || (tensor.bytes ?? bytes) !== bytes) fail("Its header is damaged.");
  if (offset + bytes > file.size) fail(`It is cut short: it needs ${offset + bytes} bytes, and has ${file.size}.`);
  const columns = product(shape.slice(shape.length > 3 ? 1 : -1));
  return { ...tensor, bytes, elements, columns, rows: elements / columns };
}

const fits = ({ elements, rows, columns }) => elements <= MOST_ELEMENTS && Math.max(rows, columns) <= MOST_SIDE;

// Those that the page can measure, and the number of tensors left out.
export async function findMatrices(file) {
  const tensors = await tensorsOf(file);
  const floats = tensors.filter(({ type }) => Object.hasOwn(FLOATS, type));
  if (tensors.length && !floats.length) {
    fail(`It holds ${[...new Set(tensors.map(({ type }) => type))].join(", ")}, not floats of 16 bits or more.`);
  }
  const filled = floats.map((tensor) => asMatrix(tensor, file)).filter(({ elements }) => elements > 1);
  if (!filled.length) fail("It holds no tensor with more than one value.");
  const matrices = filled.filter(fits);
  if (!matrices.length) {
    fail("It is too large for this page, which takes 67 million values, and 2 million a side. Try `qloom explore`.");
  }
  return { matrices, leftOut: tensors.length - matrices.length };
}

// Where a file in Fortran's order keeps the element that is at `index` in C's.
function fortranPlace(index, shape) {
  let place = 0;
  for (let axis = shape.length - 1; axis >= 0; axis--) {
    place = place * shape[axis] + (index % shape[axis]);
    index = Math.floor(index / shape[axis]);
  }
  return place;
}

export async function readMatrix(file, matrix, floats) {
  const { bytes, read } = FLOATS[matrix.type];
  const view = await bytesOf(file, matrix.offset, matrix.offset + matrix.bytes);
  for (let i = 0; i < floats.length; i++) {
    const value = read(view, bytes * (matrix.fortranOrder ? fortranPlace(i, matrix.shape) : i), !matrix.bigEndian);
    floats[i] = value;
    if (!Number.isFinite(floats[i])) {
      const place = `Row ${Math.floor(i / matrix.columns)}, column ${i % matrix.columns}`;
      fail(`${place} is ${value}. Only finite values in float32's range can be quantized.`);
    }
  }
}
