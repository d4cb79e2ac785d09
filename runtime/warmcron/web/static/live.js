// Keeps the page current, and sends its forms to the JSON API.

import { morph } from "./morph.js";
import { close, isInView, lingers, settle, steadily } from "./steady.js";

const PATIENCE_MS = 20_000;
const ACTION_PATIENCE_MS = 60_000; // starting a fleet of thousands takes a while
const TOAST_MS = 6_000;
const REFUSAL_MS = 15_000;
const FOLLOW_MS = [200, 300, 500, 1_000, 2_000, 4_000, 8_000, 16_000];
const MOST_LISTED = 500; // occurrences in one answer of the API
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
    response = await fetch(url, { ...options, signal: AbortSignal.timeout(options ? ACTION_PATIENCE_MS : PATIENCE_MS) });
  } catch {
    throw new Error(`The daemon does not answer.${options ? " Check whether this took effect." : ""}`);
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
  if (stale.textContent !== warning) steadily(() => (stale.textContent = warning));
  refreshLater(Math.min((performance.now() - began) * IDLE_SHARE, PATIENCE_MS));
}

function refreshLater(atLeastMs) {
  refreshTimer = setTimeout(refresh, Math.max(main.dataset.refreshSeconds * 1000, atLeastMs));
}

function show(fresh) {
  const known = new Set(main.querySelectorAll(".request"));
  for (const closed of main.querySelectorAll(".closed")) {
    if (fresh.getElementById(closed.id)) closed.removeAttribute("id"); // it is back, as a new element
  }
  steadily(() => morph(main, fresh.querySelector("main"), stays));
  document.title = fresh.title;
  const unseen = [...main.querySelectorAll(".request")].find((each) => !known.has(each) && !isInView(each));
  if (unseen) say(`A new request waits further ${unseen.getBoundingClientRect().top < 0 ? "up" : "down"}.`);
}

function stays(node) {
  if (!node.matches?.("[data-lingers]")) return false;
  if (node.matches(".closed")) return lingers(node);
  tellFate(close(node), node.dataset.lingers);
  return true;
}

async function tellFate(line, url) {
  line.textContent = "No longer listed.";
  const request = url && (await read(url).catch(() => null));
  if (!request) return;
  const how = request.answered_via ? ` through the ${request.answered_via}` : "";
  line.textContent = request.state === "open" ? "Others expire sooner, and come first." : `This is ${request.state}${how}.`;
}

async function read(url) {
  return (await ask(url)).json();
}

function say(text, failed) {
  clearTimeout(toastTimer);
  toast.textContent = text;
  toast.className = failed ? "refused" : "";
  toastTimer = setTimeout(() => (toast.textContent = ""), failed ? REFUSAL_MS : TOAST_MS);
}

// A field named inputs.KEY is sent only if it was changed, since the page may show it masked.
function bodyOf(form) {
  const body = {};
  for (const field of form.querySelectorAll("[name]")) {
    const [, input] = field.name.split(/^inputs\./);
    if (field.type === "checkbox") body[field.name] = field.checked;
    else if (input && field.value !== field.defaultValue) body.inputs = { ...body.inputs, [input]: field.value };
    else if (!input && field.value && field.checkVisibility()) body[field.name] = field.value;
  }
  return JSON.stringify(body);
}

// A queued run may yet be skipped, for a cap or by its gate, or fail before its first call.
async function follow(name, runs) {
  const limit = Math.min(runs.length * 2 + 10, MOST_LISTED); // others may have started since
  for (const pause of FOLLOW_MS) {
    if (runs.every((run) => run.ended_at || run.model_calls)) break;
    await new Promise((resolve) => setTimeout(resolve, pause));
    const listed = await read(`/api/occurrences?schedule=${name}&limit=${limit}`);
    runs = runs.map((run) => listed.find((each) => each.occurrence_id === run.occurrence_id) ?? run);
  }
  const stopped = runs.filter((run) => ["skipped", "failed"].includes(run.status) && !run.model_calls);
  if (!stopped.length) return;
  const [{ schedule_id, status, detail }] = stopped;
  const share = runs.length > 1 ? `${stopped.length} of ${runs.length} did not run. ` : "";
  say(`${share}${schedule_id} ${status === "skipped" ? "was skipped" : "failed"}. ${detail}`, true);
}

function conclude({ done, then }, answer) {
  const runs = [answer].flat();
  const fleet = Array.isArray(answer) && answer[0]?.schedule_id.split(".")[0];
  if (then === "open") return location.assign(fleet ? `/?fleet=${fleet}` : `/occurrences/${answer.occurrence_id}`);
  say(done);
  if (then === "follow") follow(fleet || answer.schedule_id, runs).catch((error) => say(error.message, true));
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.matches("[action^='/api/']")) return;
  event.preventDefault();
  if (sending.has(form) || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  sending.add(form);
  try {
    const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: bodyOf(form) };
    conclude(form.dataset, await (await ask(form.action, options)).json());
  } catch (error) {
    say(error.message, true);
  }
  await refresh();
  settle(form.querySelector("button")); // or a double tap would start a quick run twice
  sending.delete(form);
});

// As in a chat, Enter sends an answer, and Shift+Enter starts a new line.
document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || !event.target.matches(".answers textarea")) return;
  event.preventDefault();
  if (!event.repeat) event.target.form.requestSubmit();
});

document.addEventListener("visibilitychange", refresh);
refreshLater(0);
