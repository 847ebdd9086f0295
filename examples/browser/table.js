// The table: a row for each scheme, with its checkbox and its figures.

const digits = new Intl.NumberFormat("en", { minimumSignificantDigits: 3, maximumSignificantDigits: 3 });

export function formatBytes(bytes) {
  const power = Math.min(3, Math.floor(Math.log10(bytes) / 3));
  return `${power ? digits.format(bytes / 1000 ** power) : bytes} ${["B", "kB", "MB", "GB"][power]}`;
}

// For each column: the number that its bar shows, its text, and the small print.
function cellsOf({ bytes, weightError, productError, seconds }, { elements }) {
  const percent = (share) => `${digits.format(100 * share)}%`;
  const speed = (tokens) => {
    const rate = (2 * elements * tokens) / seconds[tokens] / 1e9;
    return [rate, `${digits.format(rate)} GOP/s`, `${digits.format(1000 * seconds[tokens])} ms`];
  };
  return [
    [bytes, formatBytes(bytes), `${((8 * bytes) / elements).toFixed(2)} bits a weight`],
    [weightError, percent(weightError), `${percent(productError)} in a product`],
    speed(1),
    speed(32),
  ];
}

export class Table {
  constructor(body, schemes, onPick) {
    this.body = body;
    for (const text of schemes) {
      const row = document.querySelector("#row").content.firstElementChild.cloneNode(true);
      row.querySelector("code").textContent = text;
      row.querySelector("input").onchange = onPick;
      body.append(row);
    }
  }

  picked() {
    return [...this.body.rows].flatMap((row, scheme) => (row.querySelector("input").checked ? [scheme] : []));
  }

  // `results` maps a scheme to the worker's answer, or to {} until that comes.
  show(results, matrix) {
    const picked = this.picked();
    const shown = [...this.body.rows].map((row, scheme) => {
      const result = picked.includes(scheme) ? results.get(scheme) : undefined;
      row.className = !result ? "idle" : result.figures ? "measured" : result.failure ? "refused" : "waiting";
      row.querySelector(".note").textContent = result ? result.failure ?? "Measuring…" : "";
      return result?.figures && cellsOf(result.figures, matrix);
    });
    shown.forEach((cells, scheme) => cells?.forEach(([value, text, detail], column) => {
      const most = Math.max(...shown.map((others) => others?.[column][0] ?? 0));
      const cell = this.body.rows[scheme].querySelectorAll(".figure")[column];
      cell.dataset.value = value;
      cell.style.setProperty("--share", most && value / most);
      cell.querySelector("b").textContent = text;
      cell.querySelector("small").textContent = detail;
    }));
  }
}
