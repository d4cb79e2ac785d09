// Keeps the page current, and sends its forms to the JSON API.

import { morph } from "./morph.js";

const PATIENCE_MS = 20_000;
const TOAST_MS = 6_000;
const IDLE_SHARE = 10; // a page that is slow to make is asked for less often

const main = document.querySelector("main");
const stale = document.querySelector("#stale");
const toast = document.querySelector("#toast");
const sending = new WeakSet();
let newest = 0;
let refreshTimer, toastTimer;

async function ask(url, options) {
  let response;
  try {
    response = await fetch(url, { ...options, signal: AbortSignal.timeout(PATIENCE_MS) });
  } catch {
    throw new Error("The daemon does not answer.");
  }
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new Error(body.error ?? `The daemon answered ${response.status}.`);
}

async function refresh() {
  clearTimeout(refreshTimer);
  if (document.hidden || !Number(main.dataset.refreshSeconds)) return;
  const turn = ++newest;
  const began = performance.now();
  let warning = "";
  try {
    const html = await (await ask(location.href)).text();
    if (turn === newest) show(new DOMParser().parseFromString(html, "text/html"));
  } catch (error) {
    warning = `${error.message} This page may be out of date.`;
  }
  if (turn !== newest) return;
  if (stale.textContent !== warning) stale.textContent = warning;
  refreshLater(Math.min((performance.now() - began) * IDLE_SHARE, PATIENCE_MS));
}

function refreshLater(atLeastMs) {
  refreshTimer = setTimeout(refresh, Math.max(main.dataset.refreshSeconds * 1000, atLeastMs));
}

function show(fresh) {
  const focused = document.activeElement;
  morph(main, fresh.querySelector("main"));
  document.title = fresh.title;
  if (!focused.isConnected) main.focus({ preventScroll: true });
}

function say(text, failed) {
  clearTimeout(toastTimer);
  toast.textContent = text;
  toast.className = failed ? "refused" : "";
  toastTimer = setTimeout(() => (toast.textContent = ""), TOAST_MS);
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  const { done, confirm: question } = form.dataset;
  const url = form.action; // a refresh may change the form while the question is open
  if (sending.has(form) || (question && !confirm(question))) return;
  sending.add(form);
  try {
    const body = JSON.stringify(Object.fromEntries(new FormData(form)));
    const response = await ask(url, { method: "POST", headers: { "Content-Type": "application/json" }, body });
    const answer = await response.json();
    const skipped = answer.status === "skipped";
    say(skipped ? `Skipped. ${answer.detail}` : done, skipped);
  } catch (error) {
    say(error.message, true);
  }
  await refresh();
  sending.delete(form);
});

// By the second click of a double click, or a key's repeat, the button may be the next request's Approve.
function dropRepeat(event) {
  const isRepeat = event.detail > 1 || (event.repeat && event.key === "Enter");
  if (isRepeat && event.target.closest("form[method=post] button")) event.preventDefault();
}

document.addEventListener("click", dropRepeat);
document.addEventListener("keydown", dropRepeat);
document.addEventListener("visibilitychange", refresh);
refreshLater(0);
