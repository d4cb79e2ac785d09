// Changes the page so that no button comes to be where another one was aimed at.
// What had buttons leaves a card of its own size behind, the page scrolls to keep the button in use
// where it is, and a button that has moved all the same ignores the pointer for a moment.

const SETTLE_MS = 1_500; // longer than it takes to see a change and stay the hand
const TOUCH_MS = 10_000;
const LINGER_MS = 60_000;
const BUTTONS = "form[action^='/api/'] button";
const HOLDERS = ".request, .closed, .actions, .controls, .beside";

const slack = document.querySelector("#slack");
const settling = new WeakMap();
let pointer = null;

for (const name of ["pointermove", "pointerdown"]) {
  document.addEventListener(name, ({ clientX: x, clientY: y, pointerType }) => {
    pointer = { x, y, until: pointerType === "mouse" ? Infinity : performance.now() + TOUCH_MS };
  });
}
document.documentElement.addEventListener("mouseleave", () => (pointer = null));

// The keyboard needs no such pause, since the focus never passes from one button to another.
document.addEventListener("click", (event) => {
  const button = event.target.closest(BUTTONS);
  if (button && (event.detail > 1 || (event.detail && settling.has(button)))) event.preventDefault();
});
document.addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter" && event.target.closest(BUTTONS)) event.preventDefault();
});

export function steadily(change) {
  const before = new Map([...document.querySelectorAll(BUTTONS)].map((each) => [each, box(each)]));
  const anchor = inUse();
  const top = anchor && box(anchor).top;
  const focused = ancestry(document.activeElement);
  change();
  if (anchor?.isConnected) shift(top - box(anchor).top);
  else slack.style.height = document.body.style.minHeight = "";
  for (const button of document.querySelectorAll(BUTTONS)) {
    const [was, is] = [before.get(button), box(button)];
    if (!was || Math.hypot(is.top - was.top, is.left - was.left) > 4) settle(button);
  }
  if (!focused[0].isConnected) {
    const nearest = focused.find((each) => each.isConnected);
    nearest.tabIndex = -1;
    nearest.focus({ preventScroll: true });
  }
}

export function settle(button) {
  clearTimeout(settling.get(button));
  button.ariaDisabled = "true";
  const release = () => settling.delete(button) && (button.ariaDisabled = null);
  settling.set(button, setTimeout(release, SETTLE_MS));
}

// Empties an element that the daemon no longer lists, and keeps its place. Returns the line for its fate.
export function close(element) {
  element.style.height = `${box(element).height}px`;
  const line = Object.assign(document.createElement("p"), { className: "fate" });
  const title = element.querySelector("h2, h3, bdi");
  const clear = Object.assign(document.createElement("button"), { type: "button", textContent: "Clear" });
  clear.addEventListener("click", () => steadily(() => element.remove()));
  element.replaceChildren(title, line, clear);
  element.className = element.matches(".card") ? "card closed" : "closed";
  element.dataset.closedAt = performance.now();
  return line;
}

export function lingers(closed) {
  return performance.now() - closed.dataset.closedAt < LINGER_MS || closed === underPointer();
}

export function isInView(element) {
  const { top, bottom } = box(element);
  return bottom > 0 && top < innerHeight;
}

function box(element) {
  return element.getBoundingClientRect();
}

function ancestry(element) {
  return element ? [element, ...ancestry(element.parentElement)] : [];
}

function underPointer() {
  return pointer?.until > performance.now() ? document.elementFromPoint(pointer.x, pointer.y)?.closest(HOLDERS) : null;
}

// What is being pointed at or typed in, or else the request that is being read.
function inUse() {
  const typed = document.activeElement.closest(BUTTONS + ", textarea")?.closest(HOLDERS);
  return [underPointer(), typed, ...document.querySelectorAll(".request")].find((each) => each && isInView(each));
}

// Moves the whole page down by so many pixels, or up. Where it cannot scroll that far, it gains blank room.
function shift(pixels) {
  if (Math.abs(pixels) < 0.5) return;
  const wanted = scrollY - box(slack).height - pixels;
  slack.style.height = `${Math.max(-wanted, 0)}px`;
  document.body.style.minHeight = `${Math.max(wanted, 0) + innerHeight}px`;
  scrollTo({ top: Math.max(wanted, 0), behavior: "instant" });
}
