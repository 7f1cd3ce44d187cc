// Making the page look like a newly built one while keeping its nodes, and with them the scroll positions, the focus,
// the selection and each chart's zoom. The new nodes are thrown away, so a handler must find nodes through its event.

const isSameKind = (old, made) => old.nodeName === made.nodeName && !old.figure === !made.figure && old.key === made.key;

// Only the part that differs is replaced, so a selection in the rest survives.
function patchText(node, text) {
  const old = node.data;
  if (old === text) return;
  const shorter = Math.min(old.length, text.length);
  let [start, end] = [0, 0];
  while (start < shorter && old[start] === text[start]) start++;
  while (start + end < shorter && old.at(-1 - end) === text.at(-1 - end)) end++;
  node.replaceData(start, old.length - start - end, text.slice(start, text.length - end));
}

function patch(old, made) {
  if (old.nodeType === Node.TEXT_NODE) return patchText(old, made.data);
  if (made.figure) {
    old.figure = made.figure;
    old.style.height = made.style.height;
    return;
  }
  // A <details> stays as the user has left it, until the screen asks for something else than before.
  if (old.matches("details") && old.given === made.given) made.open = old.open;
  if (old.matches("details")) old.given = made.given;
  if (old.matches("textarea") && old.style.height) made.style.height = old.style.height; // The user has resized it.
  for (const { name } of [...old.attributes]) if (!made.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of made.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name of new Set([...(old.handlers ?? []), ...(made.handlers ?? [])])) old[name] = made[name];
  old.handlers = made.handlers;
  const { value, checked } = made;
  patchChildren(old, [...made.childNodes]);
  // A field keeps what the user is typing, until the address gives it another value.
  if (old.matches("input, textarea, select") && old.given !== made.given) {
    if (old !== document.activeElement || old.matches("select") || isNavigating) old.value = value;
    old.given = made.given;
  }
  if (old.matches("input")) old.checked = checked;
}

const isInUse = (node) => node.contains(document.activeElement) || node.contains(getSelection().anchorNode);
const isAfter = (node, other) => other.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING;

// Children are matched by their `key`, or else in order.
function patchChildren(parent, children) {
  const unmatched = [...parent.childNodes];
  const pairs = children.map((made) => {
    const index = unmatched.findIndex((old) => isSameKind(old, made));
    return [index < 0 ? null : unmatched.splice(index, 1)[0], made];
  });
  for (const old of unmatched) old.remove();
  let next = parent.firstChild;
  for (const [old, made] of pairs) {
    if (old) patch(old, made);
    // Moving a node takes the focus and the selection from it, so the others are moved around such a one.
    if (old && (old === next || (next && isInUse(old) && isAfter(old, next)))) next = old.nextSibling;
    else parent.insertBefore(old ?? made, next);
  }
}
