// What the screens of episodes, rollouts and agents share. listings.py is its counterpart.

const LISTING_ROWS = 25;

// These screens have the names of their answers.
const linkIfThere = (screen, view, ...content) => (canAsk(screen, view) ? link(screen, view, ...content) : element("span", {}, ...content));
const chip = (text, tone = "") => element("span", { className: `ep-chip ${tone}` }, text);
const endingChip = (ending) => chip(ending, { terminated: "blue", truncated: "amber" }[ending]);
const headingBar = (title, ...links) => element("div", { className: "ep-heading" }, element("h1", {}, title), element("span", {}, links));

// A column of numbers in which different ones never look alike.
function exactColumn(rows, name, key = name) {
  const text = tellingFigures(rows.map((row) => row[key]));
  return { ...ownColumn(name, key), show: (row) => element("span", { title: row[key] ?? "" }, text(row[key])) };
}

// Names and texts, as `listings.fields` gives them.
const fieldList = (fields) =>
  element("dl", { className: "ep-fields" }, fields.flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)]));

// The page of a table that the address asks for. A report's file has one page of it, or none.
const listingOf = (name, tableId, id) => (isLive ? ask(name, { id, ...tableView(tableId) }) : canAsk(name, { id }) ? ask(name, { id }) : null);

function listingTable(id, columns, { rows, total }, rowKey) {
  const options = { id, rowKey, pageRows: LISTING_ROWS, rowClass: (row) => (row.retracted ? "ep-retracted" : "") };
  const shown = columns.filter(Boolean);
  return element("div", { className: "ep-listing", key: id }, isLive ? pagedTable(id, shown, rows, total, options) : table(shown, rows, options));
}

function sampleText({ rows, total }, screen, measure, viewOf) {
  const lacking = rows.filter((row) => !canAsk(screen, viewOf(row))).length;
  return [
    rows.length === total ? `All ${count(total)}.` : `A sample: ${rows.length} of ${count(total)}, evenly spaced from the highest ${measure} to the lowest.`,
    "Retracted ones are left out.",
    lacking > 0 && `${lacking} of them are too large to be opened in this file.`,
    (lacking > 0 || rows.length < total) && "`trajstore ui` shows all.",
  ].filter(Boolean).join(" ");
}

// Moves through a long episode or conversation. The parameter `name` holds the first position shown.
function stretchBar(name, { first, end, total, size, noun }) {
  if (first === 0 && end >= total) return null;
  const range = first < total ? `${noun} ${count(first + 1)} to ${count(Math.min(end, total))} of ${count(total)}.` : `It has only ${count(total)}.`;
  if (!isLive) return muted(`${range} \`trajstore ui\` shows the rest.`);
  async function move(position, from) {
    const card = from.closest(".card");
    await setView({ [name]: Math.max(0, Math.min(position, total - 1)) || null });
    if (card.getBoundingClientRect().top < 0) card.scrollIntoView();
  }
  const button = (text, position, disabled) => element("button", { disabled, onclick: ({ target }) => move(position, target) }, text);
  const onchange = ({ target }) => target.validity.valid && move(Number(target.value) - 1, target);
  return element("div", { className: "bar" }, element("span", { className: "muted" }, range),
    element("span", { className: "ep-moves" },
      element("input", { type: "number", min: 1, max: total, placeholder: "Go to", ariaLabel: `Go to one of the ${noun.toLowerCase()}`, onchange }),
      button("First", 0, first === 0), button("Previous", first - size, first === 0),
      button("Next", end, end >= total), button("Last", Math.max(total - size, end), end >= total)));
}
