// Brings a live element into line with a fresh copy. Nodes that stay are neither replaced nor moved,
// so focus, typed text, selection and open <details> all survive.

// These are set in the browser, and the daemon's copy never has them.
const OWN = new Set(["open", "aria-disabled", "tabindex"]);

// `stays` is asked about each node that the fresh copy lacks.
export function morph(live, fresh, stays) {
  if (live.isEqualNode(fresh)) return;
  if (live.nodeType !== Node.ELEMENT_NODE) {
    live.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of live.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !OWN.has(name)) live.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (live.getAttribute(name) !== value) live.setAttribute(name, value);
  }
  morphChildren(live, fresh, stays);
}

// An element with an id, or a form, only ever stands for itself: one button never becomes another.
const kind = (node) => `${node.nodeName}#${node.id ?? ""} ${node.getAttribute?.("action") ?? ""}`;

function morphChildren(live, fresh, stays) {
  const spare = new Map();
  for (const node of [...live.childNodes].reverse()) {
    if (!spare.has(kind(node))) spare.set(kind(node), []);
    spare.get(kind(node)).push(node);
  }
  const wanted = [...fresh.childNodes].map((node) => {
    const old = spare.get(kind(node))?.pop();
    if (old) morph(old, node, stays);
    return old ?? node;
  });
  for (const node of [...spare.values()].flat()) if (!stays(node)) node.remove();
  // Only text is moved to make room, since moving an element takes the focus out of it.
  let next = null;
  for (const node of wanted.reverse()) {
    const isBefore = !next || node.compareDocumentPosition(next) & Node.DOCUMENT_POSITION_FOLLOWING;
    const isPlaced = node.parentNode === live && isBefore && node.nodeType === Node.ELEMENT_NODE;
    if (!isPlaced && (node.parentNode !== live || node.nextSibling !== next)) live.insertBefore(node, next);
    next = node;
  }
}
