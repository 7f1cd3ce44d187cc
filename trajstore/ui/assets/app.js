// The frame around the screens, and drawing the present one whenever the address or the store changes.

const POLL_MS = 1000;
const OVERDUE_MS = 5000;
const MENU = [["overview", "Overview"], ["report", "Report"], ["compare", "Compare"], ["sql", "SQL"]];
let turn = 0;
let drawnTurn = 0;
let isNavigating = true;
let storeVersion = null;
let updateCount = 0; // How often the store has changed or the server has come back.
let problem = null; // Why the live page cannot be kept up to date.
let isIncomplete = false; // Whether a request was lost, so that the screen must be drawn again although the store is the same.
let isOverdue = false; // Whether the server is slow to say if the store has changed.

// Gives a function that tells whether the drawing that is under way now is still the newest. Ask it before acting on a
// late answer: what is on the page may be older than that drawing, and the address may be newer.
const presentTurn = () => ((own) => () => own === turn)(turn);

const focusMain = () => document.querySelector("main").focus({ preventScroll: true });
const problemNote = () => problem && element("p", { className: "note", id: "problem", key: "problem", role: "alert" }, problem);

function header(screen) {
  const offered = MENU.filter(([name]) => name in screens && (name === "report" ? !isLive : isLive || canAsk(name)));
  const state = !isLive ? "Snapshot" : problem ? "Not updating" : isOverdue ? "Catching up" : "Live";
  return element("header", {},
    element("a", { className: "skip", href: "#/", onclick: (event) => (event.preventDefault(), focusMain()) }, "Skip to the content"),
    element("a", { className: "brand", href: "#/" }, "trajstore"),
    element("nav", {}, offered.map(([name, text]) => Object.assign(link(name, {}, text), { ariaCurrent: name === screen ? "page" : null }))),
    element("span", { className: `muted ${problem ? "stale" : ""}`, role: "status" }, state));
}

// Draw the header and the note on a problem, and leave the screen as it is.
function drawFrame() {
  const [old, made] = [document.querySelector("header"), header(route().screen)];
  if (old) patch(old, made);
  else document.getElementById("page").prepend(made);
  if (document.getElementById("problem")?.textContent === problem) return;
  document.getElementById("problem")?.remove();
  if (problem) document.querySelector("main").prepend(problemNote());
}

// Say that a request was lost. The screen is drawn again as soon as the server answers.
function noteLoss(message) {
  [problem, isIncomplete] = [message, true];
  drawFrame();
}

async function built({ screen, view }) {
  try {
    if (!Object.hasOwn(screens, screen)) throw new Error(`There is no screen named "${screen}".`);
    return await screens[screen](view);
  } catch (error) {
    if (error.constructor !== Error) console.error(error);
    if (error.isPassing) noteLoss(error.message);
    const cause = !error.isPassing && element("p", { className: "note", id: "failure", role: "alert" }, error.message);
    const content = [element("h1", {}, "Nothing to show"), cause, element("a", { href: "#/" }, "Back to the start")];
    return { title: "Nothing to show", content, isPassing: error.isPassing };
  }
}

// When it is done, the body's `data-shown` is the address that was drawn. An update, which the user has not asked for,
// shows no sign of loading.
async function redraw({ isUpdate = false } = {}) {
  const own = ++turn;
  const now = route();
  loadLibraryEarly();
  document.body.ariaBusy = "true";
  if (!isUpdate) document.body.classList.add("loading", "outdated");
  const { title, content, isPending, isPassing } = await built(now);
  if (own !== turn) return;
  document.body.classList.remove("outdated");
  try {
    if (isPassing && !isNavigating) return; // The old screen is of more use than none.
    document.title = `${title} · trajstore`;
    const main = element("main", { key: subjectOf(now), tabIndex: -1 }, problemNote(), content);
    patchChildren(document.getElementById("page"), [header(now.screen), main]);
    if (isNavigating) {
      isNavigating = false;
      // On a fresh page the focus stays at the top, so that Tab reaches the menu.
      if (drawnTurn && !document.querySelector("main").contains(document.activeElement)) focusMain();
      scrollTo(0, history.state?.scrolled ?? 0);
    }
    await drawCharts().catch((error) => {
      if (error instanceof Error) throw error;
      noteLoss("The chart library could not be loaded.");
    });
  } finally {
    if (own === turn) {
      drawnTurn = own;
      document.body.classList.remove("loading");
      document.body.ariaBusy = String(Boolean(isPending));
      document.body.dataset.shown = location.hash;
    }
  }
}

// The store's version, or null if it cannot be had.
async function polled() {
  const timer = setTimeout(() => ((isOverdue = true), drawFrame()), OVERDUE_MS);
  const version = await fetched("version").then((found) => ((problem = null), found), (error) => (noteLoss(error.message), null));
  clearTimeout(timer);
  isOverdue = false;
  drawFrame();
  return version;
}

// The pause grows with the time that drawing took, so a busy store cannot keep the server and the browser busy too. A
// screen that is still loading is not started again.
async function follow() {
  for (let pause = POLL_MS; ; ) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    pause = POLL_MS;
    if (document.hidden || drawnTurn !== turn) continue;
    const began = performance.now();
    const now = await polled();
    if (now === null || (now === storeVersion && !isIncomplete)) continue;
    [storeVersion, isIncomplete] = [now, false];
    updateCount++;
    remembered.clear();
    await redraw({ isUpdate: true }).catch(console.error);
    pause = Math.max(POLL_MS, Math.min(performance.now() - began, 30 * POLL_MS));
  }
}

// The position is kept in the history's entry, for Back and reload. Browsers limit how often an entry may be written.
function keepScrollPosition() {
  let timer;
  const keep = () => isNavigating || (history.state?.scrolled ?? 0) === scrollY || history.replaceState({ scrolled: scrollY }, "");
  history.scrollRestoration = "manual";
  addEventListener("scroll", () => (clearTimeout(timer), (timer = setTimeout(keep, 150))));
  for (const name of ["scrollend", "click"]) addEventListener(name, keep, true);
}

async function start() {
  document.body.classList.add("loading");
  loadLibraryEarly();
  if (isLive) drawFrame();
  if (isLive) storeVersion = await polled();
  else await readFile();
  keepScrollPosition();
  addEventListener("hashchange", () => ((isNavigating = true), redraw()));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => redraw({ isUpdate: true }));
  if (isLive) follow();
  await redraw();
  if (isLive) prefetchLibrary();
}
