// A source's page: searching and paging its paths in place, and choosing one for the chart.

import { chart, outdate } from "./chart.js";
import { ask, swap } from "./console.js";

const [state, paths, search, card] = ["state", "paths", "search", "chart"].map((id) => document.getElementById(id));
const query = new URLSearchParams(location.search);
let charted = null;
let typing;

function remember(changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  history.replaceState(null, "", `?${query}`);
}

async function list(changes) {
  remember(changes);
  const address = (paths.dataset.live = `/source/paths?${query}`);
  const html = await (await ask(address))?.text();
  if (html && address === paths.dataset.live) swap(paths, html);
}

/** Charts the path that the address names, or else the first that appears. */
function mark() {
  const buttons = [...paths.querySelectorAll("[data-path]")];
  const chosen = query.get("path") ?? charted ?? buttons[0]?.dataset.path;
  if (chosen && chosen !== charted) chart(query.get("alias"), (charted = chosen), query.get("seconds"), query.get("end"));
  for (const button of buttons) button.ariaCurrent = button.dataset.path === charted ? "true" : null;
}

paths.addEventListener("click", (event) => {
  const target = event.target.closest("[data-path], a[rel]");
  if (target?.dataset.path) {
    remember({ path: target.dataset.path });
    mark();
    card.scrollIntoView({ block: "nearest" });
  } else if (target?.rel) {
    event.preventDefault();
    list({ page: new URL(target.href).searchParams.get("page") });
  }
});

for (const name of ["input", "submit"]) {
  search.addEventListener(name, (event) => {
    event.preventDefault();
    clearTimeout(typing);
    typing = setTimeout(() => list({ q: search.elements.q.value, page: "" }), 150);
  });
}

const revisedRows = () => state.querySelector("[data-revised]")?.dataset.revised;
let revised = revisedRows();

state.addEventListener("swapped", () => {
  if (revised !== revisedRows()) outdate();
  revised = revisedRows();
});

card.addEventListener("ranged", ({ detail }) => remember(detail));
paths.addEventListener("swapped", mark);
mark();
