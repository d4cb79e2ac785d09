// Brings a live element into line with a fresh copy. Nodes that stay are neither replaced nor moved,
// so focus, typed text, selection and open <details> all survive.

export function morph(live, fresh) {
  if (live.isEqualNode(fresh)) return;
  if (live.nodeType !== Node.ELEMENT_NODE) {
    live.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of live.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") live.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (live.getAttribute(name) !== value) live.setAttribute(name, value);
  }
  morphChildren(live, fresh);
}

// An element with an id only ever stands for itself: one request's button never becomes another's.
const kind = (node) => `${node.nodeName}#${node.id ?? ""}`;

function morphChildren(live, fresh) {
  const spare = new Map();
  for (const node of [...live.childNodes].reverse()) {
    if (!spare.has(kind(node))) spare.set(kind(node), []);
    spare.get(kind(node)).push(node);
  }
  const wanted = [...fresh.childNodes].map((node) => {
    const old = spare.get(kind(node))?.pop();
    if (old) morph(old, node);
    return old ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  // Only text is moved to make room, since moving an element takes the focus out of it.
  let next = null;
  for (const node of wanted.reverse()) {
    const isBefore = !next || node.compareDocumentPosition(next) & Node.DOCUMENT_POSITION_FOLLOWING;
    const stays = node.parentNode === live && isBefore && node.nodeType === Node.ELEMENT_NODE;
    if (!stays && (node.parentNode !== live || node.nextSibling !== next)) live.insertBefore(node, next);
    next = node;
  }
}
