// The address names a screen and holds all its state, as in #/run?id=3f2a&sort=reward. So reload and Back just work.

// A screen is an async function from the address's parameters to {title, content}. It is called again whenever they or
// the store change, and keeps no state of its own. One that adds `isPending` is not complete yet, and calls `redraw` later.
const screens = {};

function route() {
  const hash = location.hash.slice(1);
  // Earlier reports linked to a run as #ID.
  if (hash && !hash.startsWith("/")) return { screen: "run", view: { id: new URLSearchParams(`id=${hash}`).get("id") } };
  const [screen] = hash.slice(1).split("?", 1);
  return { screen: screen || (isLive ? "overview" : "report"), view: Object.fromEntries(new URLSearchParams(hash.slice(screen.length + 2))) };
}

const subjectOf = ({ screen, view }) => `${screen} ${view.id}`;
const address = (screen, view = {}) => `#/${screen}?${queryText(view)}`.replace(/\?$/, "");
const link = (screen, view, ...content) => element("a", { href: address(screen, view) }, ...content);

// Change some parameters of the present screen, without a new entry in the browser's history. Null removes one.
function setView(changes) {
  const { screen, view } = route();
  history.replaceState(history.state, "", address(screen, { ...view, ...changes }));
  return redraw();
}
