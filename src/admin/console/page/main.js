// Shows the view that the address names, such as `#compare?limit=100`.

import { openCaller, startCaller } from "./caller.js";
import { openComparison, startComparison } from "./compare.js";
import { part } from "./dom.js";
import { startLive } from "./live.js";
import { ALGORITHMS, startPlayground } from "./playground.js";

const VIEWS = ["try", "compare", "live", "caller"];

function route() {
  const [name, settings] = location.hash.slice(1).split("?");
  const shown = VIEWS.includes(name) ? name : VIEWS[0];
  for (const view of VIEWS) part(`${view}-view`).hidden = view !== shown;
  const tab = shown === "caller" ? "live" : shown;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#${tab}` ? "page" : null;
  }
  if (shown === "compare") openComparison(new URLSearchParams(settings));
  if (shown === "caller") openCaller(new URLSearchParams(settings));
}

for (const select of document.querySelectorAll("select[name=algorithm]")) {
  select.append(...Object.entries(ALGORITHMS).map(([value, [name]]) => new Option(name, value)));
}
for (const form of document.querySelectorAll("main form")) {
  form.addEventListener("submit", (event) => event.preventDefault());
}
addEventListener("hashchange", route);
route();
startPlayground();
startComparison();
startLive();
startCaller();
