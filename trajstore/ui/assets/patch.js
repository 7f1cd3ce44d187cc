// Making the page look like a newly built one while keeping its nodes, and with them the scroll positions, the focus,
// the selection and each chart's zoom. The new nodes are thrown away, so a handler must find nodes through its event.

const isSameKind = (old, made) => old.nodeName === made.nodeName && !old.figure === !made.figure && old.key === made.key;

function patch(old, made) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== made.data) old.data = made.data;
    return;
  }
  if (made.figure) {
    old.figure = made.figure;
    old.style.height = made.style.height;
    return;
  }
  for (const { name } of [...old.attributes]) if (!made.hasAttribute(name) && name !== "open") old.removeAttribute(name);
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
    if (old && old === next) next = next.nextSibling;
    else parent.insertBefore(old ?? made, next);
  }
}
