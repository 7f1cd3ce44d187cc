// Tables. A column is {name, value(row), show?(row), wraps?}. A table's order, filter and page are in the address, in
// parameters that begin with its `id`.

const PAGE_ROWS = 50;

// Sorts numbers first, then text, then empty cells and NaN. `sign` reverses the order only within each kind.
function compareCells(left, right, sign = 1) {
  const kind = (value) => (value == null || value === "" || value === "NaN" ? 2 : Number.isNaN(asNumber(value)) ? 1 : 0);
  if (kind(left) !== kind(right)) return kind(left) - kind(right);
  const [a, b] = kind(left) ? [String(left), String(right)] : [asNumber(left), asNumber(right)];
  return sign * ((a > b) - (a < b));
}

// What the address says of a table. `sort` is a column's name, and `order` is "desc" or nothing.
function tableView(id) {
  const { view } = route();
  return Object.fromEntries(["sort", "order", "filter", "page"].map((name) => [name, view[`${id}.${name}`]]));
}

function filterBox(id, placeholder) {
  const oninput = ({ target }) => {
    const subject = subjectOf(route());
    clearTimeout(target.timer);
    target.timer = setTimeout(() => subjectOf(route()) === subject && setView({ [`${id}.filter`]: target.value, [`${id}.page`]: null }), 200);
  };
  return element("input", { type: "search", placeholder, ariaLabel: placeholder, value: tableView(id).filter ?? "", oninput });
}

// Text that breaks after a dot, a slash or an underscore rather than within a word.
const breakable = (text) => text.split(/(?<=[./_])(?=\D)/).flatMap((piece, index) => (index ? [element("wbr", {}), piece] : piece));

// A long dotted name takes two lines: its last part, below the rest.
function columnHeading(name) {
  const [, path, last] = name.match(/^(.+[./])(\D[^./]*)$/) ?? [];
  return path && name.length > 14 ? [element("span", { className: "path" }, path), last] : name;
}

// One page of `total` rows, which the caller has filtered and sorted as `tableView(id)` says. `page` is the page that
// the rows are from, if that may not be the one in the address.
function pagedTable(id, columns, rows, total, { rowClass = () => "", rowKey = () => undefined, pageRows = PAGE_ROWS, page = Number(tableView(id).page) || 0 } = {}) {
  const { sort, order } = tableView(id);
  const isNumber = (value) => value == null || value === "NaN" || !Number.isNaN(asNumber(value));
  const classes = columns.map((column) => (column.wraps ? "wraps" : rows.every((row) => isNumber(column.value(row))) ? "number" : ""));
  // Another page or order is read from its first row.
  const show = async (changes) => {
    await setView(changes);
    [...document.querySelectorAll(".scroll")].find((box) => box.key === id)?.scrollTo({ top: 0 });
  };
  const heads = columns.map(({ name, sortable = true }, index) => {
    const ariaSort = sort === name ? (order ? "descending" : "ascending") : null;
    const onclick = () => show({ [`${id}.sort`]: name, [`${id}.order`]: ariaSort === "ascending" ? "desc" : null, [`${id}.page`]: null });
    return element("th", { className: classes[index], ariaSort, scope: "col" }, sortable ? element("button", { onclick, ariaLabel: name }, columnHeading(name)) : columnHeading(name));
  });
  const figures = columns.map((column) => !column.show && tellingFigures(rows.map(column.value)));
  const cell = (row, column, index) => element("td", { className: classes[index] }, column.show ? column.show(row) : figures[index](column.value(row)));
  const line = (row) => element("tr", { className: rowClass(row), key: rowKey(row) }, columns.map((column, index) => cell(row, column, index)));
  const turnTo = (to, text, disabled) => element("button", { disabled, onclick: () => show({ [`${id}.page`]: to || null }) }, text);
  const [first, last] = [Math.min(page * pageRows + 1, total), Math.min((page + 1) * pageRows, total)];
  return [
    element("div", { className: "scroll", tabIndex: 0, key: id },
      element("table", {}, element("thead", {}, element("tr", {}, heads)), element("tbody", {}, rows.map(line)))),
    (total > pageRows || page > 0) && element("div", { className: "bar pager", key: `${id} pager` },
      element("span", { className: "muted" }, `${count(first)} to ${count(last)} of ${count(total)}`),
      element("span", {}, turnTo(page - 1, "Previous", page < 1), " ", turnTo(page + 1, "Next", last >= total))),
  ];
}

// A table whose rows are all at hand.
function table(columns, rows, { id = columns.map((column) => column.name[0]).join("").slice(0, 8), searchable = false, ...options } = {}) {
  const { sort, order, filter, page } = tableView(id);
  const words = (filter ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const text = (row) => columns.map((column) => column.value(row) ?? "").join(" ").toLowerCase();
  const kept = rows.filter((row) => words.every((word) => text(row).includes(word)));
  const by = columns.find((column) => column.name === sort);
  if (by) kept.sort((a, b) => compareCells(by.value(a), by.value(b), order ? -1 : 1));
  const size = options.pageRows ?? PAGE_ROWS;
  const shown = Math.max(Math.min(Math.floor(page) || 0, Math.ceil(kept.length / size) - 1), 0);
  return [
    searchable && element("div", { className: "bar", key: `${id} filter` }, filterBox(id, "Filter"),
      words.length > 0 && element("span", { className: "muted", role: "status" }, `${count(kept.length)} of ${count(rows.length)} match`)),
    ...pagedTable(id, columns, kept.slice(shown * size, (shown + 1) * size), kept.length, { ...options, page: shown }),
  ];
}
