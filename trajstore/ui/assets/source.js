// Where the answers come from: the server of `trajstore ui`, or the report's own file.

const isLive = !document.getElementById("data").textContent;
const token = new URLSearchParams(location.search).get("token") ?? "";
const remembered = new Map(); // The answers so far. The live page forgets them when the store changes.
const MOST_REMEMBERED = { answers: 100, characters: 30e6 };
const LONGEST_ADDRESS = 2e6;

// Parameters without a value are left out, and the others are sorted, so that equal requests have equal text.
function queryText(parameters) {
  const text = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null && value !== ""));
  text.sort();
  return String(text);
}

// The text of an answer. An error `isPassing` if it is about the connection or the store, and not about the request.
async function fetchedText(name, parameters, signal) {
  const lost = () => {
    const message = "The server does not answer. Check the tunnel, or start `trajstore ui` again and open the address that it prints.";
    throw Object.assign(new Error(message), { isPassing: true });
  };
  const target = `api/${name}?${queryText({ ...parameters, token })}`;
  if (target.length > LONGEST_ADDRESS) throw new Error("This is too long for an address. `trajstore sql -` reads a query of any length.");
  const reply = await fetch(target, { signal }).catch(lost);
  const text = await reply.text().catch(lost);
  if (reply.ok) return text;
  const message = reply.headers.get("Content-Type")?.includes("json") ? JSON.parse(text).error : text;
  throw Object.assign(new Error(message), { isPassing: reply.status === 403 || reply.status > 500 });
}

// Like `ask`, but never remembered. An AbortController's `signal` gives the request up.
const fetched = async (name, parameters = {}, signal = null) => JSON.parse(await fetchedText(name, parameters, signal));

// Whether `ask` can answer. A report's file holds only some answers.
const canAsk = (name, parameters = {}) => isLive || remembered.has(`${name}?${queryText(parameters)}`);

// The data that the Python function of this name returns. Do not change it: later calls get the same object.
async function ask(name, parameters = {}) {
  if (!canAsk(name, parameters)) throw new Error("This is not in the report's file. `trajstore ui` shows the whole store.");
  const key = `${name}?${queryText(parameters)}`;
  if (!isLive) return remembered.get(key);
  const entry = remembered.get(key) ?? { size: 0 };
  entry.data ??= fetchedText(name, parameters).then(
    (text) => ((entry.size = text.length), forgetOldest(), JSON.parse(text)),
    (error) => (remembered.get(key) === entry && remembered.delete(key), Promise.reject(error)),
  );
  remembered.delete(key); // A Map keeps the order of insertion, so this makes it the newest.
  remembered.set(key, entry);
  return entry.data;
}

function forgetOldest() {
  let size = 0;
  [...remembered].reverse().forEach(([key, entry], age) => {
    size += entry.size;
    if (age >= MOST_REMEMBERED.answers || (age > 0 && size > MOST_REMEMBERED.characters)) remembered.delete(key);
  });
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
const libraryAddress = () => `plotly.js?${queryText({ token })}`;

// The chart library is large, so it is loaded only for a screen that has a chart. After a failure it is tried again.
function loadLibrary() {
  if (library) return library;
  library = isLive
    ? new Promise((onload, onerror) => document.head.append(element("script", { src: libraryAddress(), onload, onerror })))
    : unpacked("library").then((textContent) => document.head.append(element("script", { textContent })));
  library.catch(() => (library = null));
  return library;
}

// A run's screen has charts, so its library is loaded while the server works on the answers.
const loadLibraryEarly = () => isLive && route().screen === "run" && loadLibrary();

// Bring it into the browser's cache, so that the first chart does not wait for a slow tunnel.
const prefetchLibrary = () => library || fetch(libraryAddress(), { priority: "low" }).then((reply) => reply.blob()).catch(() => {});
