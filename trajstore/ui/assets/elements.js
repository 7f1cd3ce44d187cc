// Building blocks of the page. Stored text is inserted only as text nodes, never as HTML.

function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  made.append(...children.flat(Infinity).filter((child) => child != null && child !== false && child !== ""));
  const handlers = Object.keys(attributes).filter((name) => name.startsWith("on"));
  return Object.assign(made, attributes, { handlers, given: attributes.value ?? attributes.open }); // For the last two, see patch.js.
}

const muted = (text) => element("p", { className: "muted" }, text);
const note = (text) => element("p", { className: "note" }, text);
const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;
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
  return element("section", { className: `card ${size}`, key: title.replace(/[\d,]+/g, "") }, element("h2", {}, title), about && muted(about), ...content);
}

// The query behind a chart or a table. It has no parameters, so it also runs in the DuckDB shell.
function queryOf(sql) {
  return sql && element("details", { className: "query" }, element("summary", {}, "Query"), element("pre", { tabIndex: 0 }, sql),
    isLive && link("sql", { query: sql }, "Open in the SQL box"));
}

function copyable(title, text) {
  async function onclick({ target: button }) {
    getSelection().selectAllChildren(button.parentNode.nextSibling);
    const copied = await (navigator.clipboard?.writeText(text) ?? Promise.reject()).then(
      () => true,
      () => document.execCommand("copy"),
    );
    button.textContent = copied ? "Copied" : "Selected";
  }
  return [
    element("div", { className: "bar" }, element("span", { className: "muted" }, title), element("button", { onclick }, "Copy")),
    element("pre", { tabIndex: 0 }, text),
  ];
}
