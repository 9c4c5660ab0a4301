// One path's history and live values: a plot for numbers and booleans, and a table for those and for text.

import { ask, swap } from "./console.js";
import { plot, utc } from "./plot.js";

const SECOND = 1e6;
const MOST_KEPT = 20_000;
const MOST_LISTED = 100;
const LEAST_REST = 3000;
const [card, box, listing] = ["chart", "plot", "listing"].map((id) => document.getElementById(id));

const view = { alias: "", path: "", seconds: 3600, end: null };
let [values, answer, answeredAt, pointed, drawing, leaving, isHeard] = [[], null, 0, null, null, null, true];
// `heardMeanwhile` is null unless the history is being read.
let [isOutdated, restsUntil, heardMeanwhile] = [false, 0, null];

function say(id, text) {
  const element = document.getElementById(id);
  if (element.textContent !== text) element.textContent = text;
}

function valueOf([at, text, kind, quality, isFlagged]) {
  const y = kind === "boolean" ? Number(text === "true") : kind === "number" ? Number(text) : NaN;
  return { at, text, kind, y: quality !== "Bad" && Number.isFinite(y) ? y : null, quality, isFlagged };
}

const qualityOf = (value) => value.quality + (value.isFlagged ? ", time flagged" : "");
const described = (value) => (value ? `${utc(value.at)} UTC · ${value.text} · ${qualityOf(value)}` : "");
const agentsNow = () => answer.now + (performance.now() - answeredAt) * 1000;

/** A live chart ends now, unless its newest value would then be out of sight. */
function rightEdge() {
  if (view.end !== null) return view.end;
  const newest = values.at(-1)?.at ?? answer.end;
  return newest < agentsNow() - view.seconds * SECOND ? newest : Math.max(agentsNow(), newest);
}

function inRange() {
  const end = rightEdge();
  return values.filter(({ at }) => at >= end - view.seconds * SECOND && at <= end);
}

function notes(shown, isText) {
  const has = (quality) => !isText && shown.some((value) => value.quality === quality);
  return [
    answer.fault && `The history could not be read: ${answer.fault} Trying again.`,
    !answer.isKept && "The source keeps no history of this path, so only values since it was chosen are shown.",
    answer.isCut && `The range holds more than ${answer.count.toLocaleString("en")} values, and only the newest are shown. Earlier goes on from there.`,
    view.end === null && shown.length && rightEdge() < agentsNow() - SECOND && "The range ends at the newest value.",
    !shown.length && !answer.fault && "There is no value in this range.",
    has("Bad") && "Crosses mark bad values.",
    !isText && shown.some((value) => value.kind === "text") && "Text is marked by a cross, and listed under Newest values.",
    has("Uncertain") && "Triangles mark uncertain values.",
    view.end === null && !isHeard && "Live values are not arriving. Trying again.",
  ].filter(Boolean).join(" ");
}

let serials = 0;

function list(shown) {
  const body = document.createElement("tbody");
  for (const value of shown.slice(-MOST_LISTED).reverse()) {
    const row = Object.assign(body.insertRow(), { id: `value-${(value.serial ??= serials++)}` });
    for (const text of [utc(value.at), value.text, qualityOf(value)]) row.insertCell().textContent = text;
  }
  swap(listing.querySelector("tbody"), body.innerHTML);
}

function draw() {
  if (!answer) return;
  const [shown, end] = [inRange(), rightEdge()];
  const has = (kind) => values.some((value) => value.kind === kind);
  const isText = has("text") && !has("number") && !has("boolean");
  if (box.hidden !== isText) listing.open = isText;
  box.hidden = document.getElementById("readout").hidden = isText;
  // What was cut off must not look like a time without values.
  const start = answer.isCut && shown.length ? Math.min(shown[0].at, end - 60 * SECOND) : end - view.seconds * SECOND;
  drawing = isText ? null : plot(box, shown, start, end);
  point(shown.includes(pointed) ? pointed : null);
  if (listing.open) list(shown);
  say("chart-notes", notes(shown, isText));
}

function point(value) {
  pointed = value;
  drawing?.point(value);
  say("readout", described(value ?? (answer && inRange().at(-1))));
}

/**
 * Live values come in order, but the first is the current one, which the history or an earlier stream has had.
 * Another value at the newest instant is a correction or a second reading, and only the history tells which.
 */
function add(heard) {
  const last = values.at(-1);
  const isNewer = (value) => !last || value.at > last.at;
  const isOther = (value) => value.at === last?.at && value.text !== last.text;
  const hasHistory = answer?.isKept ?? true;
  if (hasHistory && heard.some(isOther)) isOutdated = true;
  values = [...values, ...heard.filter((value) => isNewer(value) || (!hasHistory && isOther(value)))].slice(-MOST_KEPT);
}

async function listen(signal) {
  while (!signal.aborted) {
    const response = await ask(`/source/live?${new URLSearchParams({ path: view.path })}`, { signal });
    const reader = response?.ok && response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", chunk; reader && (chunk = await reader.read().catch(() => null))?.value; ) {
      const lines = (rest + chunk.value).split("\n");
      rest = lines.pop();
      isOutdated ||= !isHeard;
      isHeard = true;
      const heard = lines.flatMap((line) => JSON.parse(line)).map(valueOf);
      heardMeanwhile?.push(...heard);
      add(heard);
    }
    if (!signal.aborted) isHeard = false;
    await new Promise((resume) => setTimeout(resume, 2000));
  }
}

/** The source is read for a tenth of the time at most, however often its rows change. */
async function readHistory(signal) {
  const [began, heard] = [performance.now(), []];
  [isOutdated, heardMeanwhile] = [false, heard];
  const query = new URLSearchParams(Object.entries(view).filter(([, value]) => value !== null));
  const response = await ask(`/source/history?${query}`, { signal });
  const given = response?.ok ? await response.json().catch(() => null) : null;
  if (heardMeanwhile === heard) heardMeanwhile = null;
  if (signal.aborted) return;
  const now = Date.now() * 1000;
  const { values: history, ...facts } = given ?? { values: [], now, end: now, about: "", isKept: true, fault: "The agent gave no answer." };
  [answer, answeredAt] = [{ ...facts, count: history.length }, performance.now()];
  restsUntil = answeredAt + Math.max(LEAST_REST, facts.fault ? 0 : 9 * (answeredAt - began));
  if (facts.isKept && !facts.fault) {
    const newest = history.at(-1)?.[0] ?? -Infinity;
    values = [...history.map(valueOf), ...heard.filter(({ at }) => at > newest)];
  }
  say("chart-about", answer.about);
  draw();
}

function keepUp() {
  if (!answer || document.hidden) return;
  const isDue = answer.fault || (isOutdated && answer.isKept);
  if (isDue && !heardMeanwhile && performance.now() >= restsUntil) readHistory(leaving.signal);
  if (view.end === null) draw();
}

function load() {
  leaving?.abort();
  const { signal } = (leaving = new AbortController());
  [values, answer, drawing, isHeard] = [[], null, null, true];
  box.replaceChildren();
  list([]);
  point(null);
  say("chart-notes", "Reading the history from the source…");
  for (const button of card.querySelectorAll("[data-seconds]")) button.ariaPressed = Number(button.dataset.seconds) === view.seconds;
  card.querySelector("[data-move=live]").ariaPressed = view.end === null;
  if (view.end === null) listen(signal);
  readHistory(signal);
}

function choose(range) {
  Object.assign(view, range);
  card.dispatchEvent(new CustomEvent("ranged", { detail: { seconds: view.seconds, end: view.end } }));
  load();
}

function move(direction) {
  const span = view.seconds * SECOND;
  if (direction === "live") choose({ end: null });
  else if (!answer) return;
  else if (direction === "earlier") choose({ end: Math.max(0, Math.round(answer.isCut ? values[0].at : rightEdge() - span)) });
  else choose({ end: view.end !== null && view.end + span < agentsNow() ? view.end + span : null });
}

/** Rows have come late, changed or gone. */
export function outdate() {
  isOutdated = true;
}

/** `seconds` and `end` are as the address has them. A "ranged" event on the card tells of each change to them. */
export function chart(alias, path, seconds, end) {
  const offered = [...card.querySelectorAll("[data-seconds]")].map((button) => button.dataset.seconds);
  Object.assign(view, { alias, path, end: /^[0-9]{1,16}$/.test(end) ? Number(end) : null });
  if (offered.includes(seconds)) view.seconds = Number(seconds);
  card.hidden = false;
  say("chart-title", path);
  say("chart-about", "");
  load();
}

card.addEventListener("click", ({ target: { dataset } }) => {
  if (dataset.move) move(dataset.move);
  if (dataset.seconds) choose({ seconds: Number(dataset.seconds) });
});

box.addEventListener("pointermove", (event) => {
  if (!drawing) return;
  const at = drawing.instantAt(event.clientX - box.getBoundingClientRect().left);
  point(inRange().reduce((best, value) => (best && Math.abs(best.at - at) <= Math.abs(value.at - at) ? best : value), null));
});

box.addEventListener("keydown", (event) => {
  const shown = answer ? inRange() : [];
  const step = { ArrowLeft: -1, ArrowRight: 1, PageUp: -25, PageDown: 25, Home: -Infinity, End: Infinity }[event.key];
  if (!step || !shown.length) return;
  event.preventDefault();
  const from = pointed ? shown.indexOf(pointed) : shown.length - 1;
  point(shown[Math.max(0, Math.min(shown.length - 1, from + step))]);
  say("spoken", described(pointed));
});

for (const name of ["pointerleave", "blur"]) box.addEventListener(name, () => point(null));
listing.addEventListener("toggle", draw);
addEventListener("resize", draw);
setInterval(keepUp, 1000);

// A browser opens six connections to a host at most, so a tab that is out of sight gives up its stream.
document.addEventListener("visibilitychange", () => {
  if (!view.path || view.end !== null) return;
  if (document.hidden) leaving.abort();
  else if (answer && !answer.isKept) listen((leaving = new AbortController()).signal);
  else load();
});
