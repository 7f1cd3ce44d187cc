// Building blocks of the page. Stored text is inserted only as text nodes, never as HTML.

function element(tag, attributes, ...children) {
  const made = Object.assign(document.createElement(tag), attributes);
  made.append(...children.flat().filter((child) => child != null && child !== false && child !== ""));
  return made;
}

const muted = (text) => element("p", { className: "muted" }, text);
const count = (value) => value.toLocaleString("en-US");
const finite = (value) => typeof value === "number" && Number.isFinite(value);
const asNumber = (value) => (value == null || String(value).trim() === "" ? NaN : Number(value));

function figure(value) {
  if (!finite(value)) return value ?? "";
  if (Math.abs(value) >= 1e5 && Math.abs(value) < 1e15) return count(Math.round(value));
  return String(Number(value.toPrecision(6)));
}

const tile = (title, value, about) =>
  element("div", { className: "tile" }, element("span", { className: "muted" }, title), element("b", {}, value),
    element("span", { className: "muted" }, about));

const ownColumn = (name, key = name) => ({ name, value: (row) => row[key] });
const labelLines = (labels) => labels.map(([name, text]) => muted(`${name}: ${text}`));

function card(title, size, about, ...content) {
  return element("section", { className: `card ${size}` }, element("h2", {}, title), about && muted(about), ...content);
}

// Sorts numbers first, then text, then empty cells and NaN. `sign` reverses the order only within each kind.
function compareCells(left, right, sign = 1) {
  const kind = (value) => (value == null || value === "" || value === "NaN" ? 2 : Number.isNaN(asNumber(value)) ? 1 : 0);
  if (kind(left) !== kind(right)) return kind(left) - kind(right);
  const [a, b] = kind(left) ? [String(left), String(right)] : [asNumber(left), asNumber(right)];
  return sign * ((a > b) - (a < b));
}

// A column is {name, value(row), show?(row), wraps?}. Rows are added to the page a batch at a time.
function table(columns, rows, { rowClass = () => "", searchable = false } = {}) {
  const BATCH = 200;
  const body = element("tbody", {});
  const more = element("button", { onclick: () => draw((limit += BATCH)) }, "Show more");
  const search = element("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter", oninput: () => draw() });
  const isNumber = (value) => value == null || value === "NaN" || !Number.isNaN(asNumber(value));
  const classes = columns.map((column) =>
    (column.wraps ? "wraps" : rows.every((row) => isNumber(column.value(row))) ? "number" : ""));
  const sorted = [...rows];
  let limit = BATCH;

  function draw() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const text = (row) => columns.map((column) => column.value(row) ?? "").join(" ").toLowerCase();
    const kept = sorted.filter((row) => words.every((word) => text(row).includes(word)));
    const cell = (row, column, index) =>
      element("td", { className: classes[index] }, column.show ? column.show(row) : figure(column.value(row)));
    const line = (row) => element("tr", { className: rowClass(row) }, columns.map((c, index) => cell(row, c, index)));
    body.replaceChildren(...kept.slice(0, limit).map(line));
    more.hidden = kept.length <= limit;
  }

  const heads = columns.map((column, index) => {
    const onclick = () => {
      const sign = heads[index].ariaSort === "ascending" ? -1 : 1;
      heads.forEach((head) => (head.ariaSort = null));
      heads[index].ariaSort = sign > 0 ? "ascending" : "descending";
      sorted.sort((a, b) => compareCells(column.value(a), column.value(b), sign));
      draw();
    };
    return element("th", { className: classes[index] }, element("button", { onclick }, column.name));
  });
  draw();
  const whole = element("table", {}, element("thead", {}, element("tr", {}, heads)), body);
  return [searchable && element("div", { className: "bar" }, search), element("div", { className: "scroll" }, whole, more)]
    .filter(Boolean);
}

function copyable(title, text) {
  const code = element("pre", {}, text);
  const button = element("button", {}, "Copy");
  button.onclick = async () => {
    getSelection().selectAllChildren(code);
    const copied = await (navigator.clipboard?.writeText(text) ?? Promise.reject()).then(
      () => true,
      () => document.execCommand("copy"),
    );
    button.textContent = copied ? "Copied" : "Selected";
  };
  return [element("div", { className: "bar" }, element("span", { className: "muted" }, title), button), code];
}
