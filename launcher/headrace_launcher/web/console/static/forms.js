// Posts the form without leaving the page, so that the place on it and the typed text outlast a failed request.
// The tab also keeps what was typed, for a reload. The agent says which fields those are, and leaves out each secret.
import { ask, UNANSWERED } from "./console.js";

const editor = document.getElementById("editor");
const refused = document.getElementById("refused");
const DOING = { test: "Testing…", preview: "Reading rows…", pick: "Asking the source…", save: "Checking…", confirm: "Writing…" };
const CONTROLS = "input:not([type=hidden]), select, textarea, li > button";
const NOT_KEPT = "The agent cannot be reached. What you typed stays on this page.";
const KEEP_AFTER = 300;
const address = () => editor.querySelector("form").getAttribute("action");
const home = address();
let isBusy = false;
let keeping = new AbortController();

function stopKeeping() {
  keeping.abort();
  keeping = new AbortController();
}

function keepSoon() {
  stopKeeping();
  const { signal } = keeping;
  setTimeout(async () => {
    const body = new URLSearchParams(new FormData(editor.querySelector("form")));
    body.set("do", "keep");
    const response = await ask(address(), { method: "POST", body, signal }, NOT_KEPT);
    const fields = response?.ok && (await response.text().catch(() => null));
    if (fields && !signal.aborted) sessionStorage.setItem(home, fields);
  }, KEEP_AFTER);
}

function forget() {
  stopKeeping();
  sessionStorage.removeItem(home);
  delete editor.dataset.unsaved;
}

/** A verdict holds only for the settings that were tested. */
function noteChange(name) {
  editor.dataset.unsaved = "";
  const outcome = editor.querySelector("#outcome[data-untested]");
  if (!outcome || outcome.dataset.untested.split(" ").includes(name.toLowerCase())) return;
  outcome.querySelector("#verdict").textContent = "The settings have changed since this test";
  outcome.querySelector(".badge")?.remove();
  outcome.lastElementChild.classList.add("stale");
}

function focusOn(element) {
  if (!element) return;
  const row = element.closest(".pair");
  const isNew = row?.querySelector("input").value === "";
  const isMessage = ["problems", "outcome"].includes(element.id);
  const inside = (isNew ? row : element).querySelector(CONTROLS) ?? element.querySelector("button");
  const target = isMessage ? element : (inside ?? element);
  for (let around = target.closest("details"); around; around = around.parentElement.closest("details")) around.open = true;
  target.focus({ preventScroll: true });
  (isMessage || element.id === "picker" ? element : target).scrollIntoView({ block: "nearest" });
}

function show(html) {
  const fresh = Object.assign(document.createElement("template"), { innerHTML: html }).content;
  const form = fresh.querySelector("form");
  if (!form) {
    refused.replaceChildren(fresh);
    refused.scrollIntoView({ block: "nearest" });
    return;
  }
  for (const { id } of editor.querySelectorAll("details[open]")) fresh.getElementById(id)?.setAttribute("open", "");
  for (const element of fresh.querySelectorAll("[autofocus]")) element.removeAttribute("autofocus");
  const top = scrollY;
  refused.replaceChildren();
  editor.replaceChildren(fresh);
  scrollTo({ top });
  focusOn(document.getElementById(form.dataset.focus));
}

async function post(body, button) {
  const form = editor.querySelector("form");
  const progress = document.getElementById("progress");
  const resting = progress.textContent;
  const setBusy = (state) => {
    isBusy = state;
    if (button) button.ariaBusy = state ? "true" : null;
    progress.classList.toggle("busy", state);
    progress.textContent = (state && DOING[body.get("do")?.split(" ")[0]]) || resting;
    // The answer replaces the form, and would take with it whatever was typed meanwhile.
    for (const part of form.querySelectorAll(":scope > .card")) part.inert = state;
  };
  setBusy(true);
  stopKeeping();
  const response = await ask(address(), { method: "POST", body }, UNANSWERED);
  if (response?.redirected) {
    forget();
    return location.assign(response.url);
  }
  const html = await response?.text().catch(() => null);
  setBusy(false);
  if (!html) return button?.focus();
  show(html);
  if ("unsaved" in editor.dataset && !refused.hasChildNodes()) keepSoon();
}

function filter(wanted) {
  for (const item of editor.querySelectorAll("#picker li")) item.hidden = !item.textContent.toLowerCase().includes(wanted);
}

editor.addEventListener("submit", (event) => {
  event.preventDefault();
  if (isBusy) return;
  const { target: form, submitter: button } = event;
  if (button.name === ":picked" || /^(add|remove) /.test(button.value)) editor.dataset.unsaved = "";
  post(new URLSearchParams(new FormData(form, button)), button);
});

editor.addEventListener("input", ({ target }) => {
  if (target.type === "search") return filter(target.value.trim().toLowerCase());
  noteChange(target.name);
  // In an address that is half typed, a password cannot be told from the rest.
  if (/[:/=]/.test(target.value)) stopKeeping();
  else keepSoon();
});

editor.addEventListener("change", ({ target }) => target.name && !isBusy && keepSoon());

editor.addEventListener("keydown", (event) => {
  const picker = event.target.closest("#picker");
  if (picker && event.key === "Escape") picker.querySelector("[value^='close ']").click();
  if (picker && event.key === "Enter" && event.target.matches("input")) {
    event.preventDefault();
    if (event.target.type === "checkbox") picker.querySelector("[value^='use ']").click();
    else picker.querySelector("li:not([hidden]) :is([type=checkbox], button)")?.focus();
  }
});

editor.addEventListener("click", (event) => {
  if (event.target.closest("[data-discard]")) return forget();
  const link = event.target.closest("#problems a");
  if (!link) return;
  event.preventDefault();
  focusOn(document.getElementById(link.getAttribute("href").slice(1)));
});

addEventListener("pageshow", (event) => event.persisted && isBusy && location.reload());

// A target's Test shows this form under an address that only takes posts.
history.replaceState(null, "", home);
if (sessionStorage.getItem(home) && !editor.querySelector("#outcome")) {
  editor.dataset.unsaved = "";
  post(new URLSearchParams({ ...JSON.parse(sessionStorage.getItem(home)), do: "restore" }));
}
