// Posts the form without leaving the page, so that the place on it and the typed text outlast a failed request.
import { ask } from "./console.js";

const editor = document.getElementById("editor");
const refused = document.getElementById("refused");
const DOING = { test: "Testing…", preview: "Reading rows…", pick: "Asking the source…", save: "Checking…", confirm: "Writing…" };
const CONTROLS = "input:not([type=hidden]), select, textarea, li > button";
let isBusy = false;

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

editor.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (isBusy) return;
  const { target: form, submitter: button } = event;
  const body = new URLSearchParams(new FormData(form, button));
  const progress = document.getElementById("progress");
  const resting = progress.textContent;
  const setBusy = (state) => {
    isBusy = state;
    button.ariaBusy = state ? "true" : null;
    progress.classList.toggle("busy", state);
    progress.textContent = (state && DOING[body.get("do")?.split(" ")[0]]) || resting;
    // The answer replaces the form, and would take with it whatever was typed meanwhile.
    for (const part of form.querySelectorAll(":scope > .card")) part.inert = state;
  };
  setBusy(true);
  const response = await ask(form.getAttribute("action"), { method: "POST", body });
  if (response?.redirected) return location.assign(response.url);
  const html = await response?.text().catch(() => null);
  setBusy(false);
  if (html) show(html);
  else button.focus();
});

editor.addEventListener("input", ({ target }) => {
  if (target.type !== "search") return;
  const wanted = target.value.trim().toLowerCase();
  for (const item of editor.querySelectorAll("#picker li")) item.hidden = !item.textContent.toLowerCase().includes(wanted);
});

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
  const link = event.target.closest("#problems a");
  if (!link) return;
  event.preventDefault();
  focusOn(document.getElementById(link.getAttribute("href").slice(1)));
});

addEventListener("pageshow", (event) => event.persisted && isBusy && location.reload());
