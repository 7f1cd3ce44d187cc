// The frame around the screens, and drawing the present one whenever the address or the store changes.

const POLL_MS = 1000;
const MENU = [["overview", "Overview"], ["report", "Report"], ["compare", "Compare"], ["sql", "SQL"]];
let turn = 0;
let isNavigating = true;
let problem = null; // Why the live page cannot be kept up to date.

function header(screen) {
  const offered = MENU.filter(([name]) => name in screens && (name === "report" ? !isLive : isLive || canAsk(name)));
  return element("header", {},
    element("a", { className: "brand", href: "#/" }, "trajstore"),
    element("nav", {}, offered.map(([name, text]) => Object.assign(link(name, {}, text), { ariaCurrent: name === screen ? "page" : null }))),
    element("span", { className: `muted ${problem ? "stale" : ""}`, role: "status" }, isLive ? (problem ? "Not updating" : "Live") : "Snapshot"));
}

async function built({ screen, view }) {
  try {
    if (!Object.hasOwn(screens, screen)) throw new Error(`There is no screen named "${screen}".`);
    return await screens[screen](view);
  } catch (error) {
    if (error.constructor !== Error) console.error(error);
    const content = [element("h1", {}, "Nothing to show"), element("p", { className: "note", id: "failure", role: "alert" }, error.message)];
    return { title: "Nothing to show", content: [...content, element("a", { href: "#/" }, "Back to the start")] };
  }
}

// When it is done, the body's `data-shown` is the address that was drawn.
async function redraw() {
  const own = ++turn;
  const now = route();
  document.body.ariaBusy = "true";
  const { title, content } = await built(now);
  if (own !== turn) return;
  document.title = `${title} · trajstore`;
  const main = element("main", { key: `${now.screen} ${now.view.id}`, tabIndex: -1 }, problem && element("p", { className: "note" }, problem), content);
  patchChildren(document.getElementById("page"), [header(now.screen), main]);
  if (isNavigating) {
    isNavigating = false;
    if (!document.querySelector("main").contains(document.activeElement)) document.querySelector("main").focus({ preventScroll: true });
    scrollTo(0, history.state?.scrolled ?? 0);
  }
  await drawCharts();
  if (own !== turn) return;
  document.body.ariaBusy = "false";
  document.body.dataset.shown = location.hash;
}

// The pause grows with the time that drawing took, so a busy store cannot keep the server and the browser busy too.
async function follow(seen) {
  for (let pause = POLL_MS; ; ) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (document.hidden) continue;
    const [began, before] = [performance.now(), problem];
    const now = await fetched("version").then((version) => ((problem = null), version), (error) => ((problem = error.message), seen));
    if (now !== seen || (before && !problem)) remembered.clear();
    if (now !== seen || before !== problem) await redraw();
    seen = now;
    pause = Math.max(POLL_MS, performance.now() - began);
  }
}

async function start() {
  const seen = isLive ? await fetched("version").catch(() => null) : await readFile();
  history.scrollRestoration = "manual";
  addEventListener("scrollend", () => isNavigating || history.replaceState({ scrolled: scrollY }, ""));
  addEventListener("hashchange", () => ((isNavigating = true), redraw()));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  await redraw();
  if (isLive) follow(seen);
}
