// Where the answers come from: the server of `trajstore ui`, or the report's own file.

const isLive = !document.getElementById("data").textContent;
const token = new URLSearchParams(location.search).get("token") ?? "";
const remembered = new Map(); // The answers so far. The live page forgets them when the store changes.

// Parameters without a value are left out, and the others are sorted, so that equal requests have equal text.
function queryText(parameters) {
  const text = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null && value !== ""));
  text.sort();
  return String(text);
}

async function fetched(name, parameters = {}) {
  const reply = await fetch(`api/${name}?${queryText({ ...parameters, token })}`).catch(() => {
    throw new Error("The server does not answer. Start `trajstore ui` again, and open the address that it prints.");
  });
  if (reply.ok) return reply.json();
  throw new Error(reply.headers.get("Content-Type").includes("json") ? (await reply.json()).error : await reply.text());
}

// Whether `ask` can answer. A report's file holds only some answers.
const canAsk = (name, parameters = {}) => isLive || remembered.has(`${name}?${queryText(parameters)}`);

// The data that the Python function of this name returns. Do not change it: later calls get the same object.
async function ask(name, parameters = {}) {
  if (!canAsk(name, parameters)) throw new Error("This is not in the report's file. `trajstore ui` shows the whole store.");
  const key = `${name}?${queryText(parameters)}`;
  if (!remembered.has(key)) remembered.set(key, fetched(name, parameters));
  return remembered.get(key);
}

async function unpacked(id) {
  const text = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).text();
}

async function readFile() {
  for (const { name, asked, data } of JSON.parse(await unpacked("data"))) remembered.set(`${name}?${queryText(asked)}`, data);
}

let library;

// The chart library is large, so it is loaded only for a screen that has a chart.
function loadLibrary() {
  return (library ??= isLive
    ? new Promise((onload, onerror) => document.head.append(element("script", { src: `plotly.js?${queryText({ token })}`, onload, onerror })))
    : unpacked("library").then((textContent) => document.head.append(element("script", { textContent }))));
}
