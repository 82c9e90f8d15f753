// The Profile page: where in their code tasks and actors spend their time.

import { ask, inAddress, keepInAddress, watch } from "../lib/api.js";
import { element, find, setOptions } from "../lib/dom.js";
import { byName } from "../lib/format.js";
import { openShell } from "../lib/shell.js";
import { actorName } from "../views/actors.js";
import { FlameGraph } from "../views/flame.js";
import { offerJobs } from "../views/job-menu.js";
import { spansOf } from "../views/spans.js";

const INTERVAL_MS = 2000;
const MENUS = ["job", "name", "span", "actor", "worker"];
const MOMENTS = ["start", "stop"];

/** @import { Actor, Group, Profile } from "../lib/answers.js" */

const graph = new FlameGraph();
const menu = (/** @type {string} */ name) => find(name, HTMLSelectElement);
const isOfJob = (/** @type {{ job: string }} */ { job }) => [job, ""].includes(menu("job").value);

/** @type {(name: string, choices: string[], label?: (choice: string) => string) => void} */
const offer = (name, choices, label) =>
  setOptions(menu(name), "All", [...new Set(choices)].sort(byName), inAddress(name), label);

const refresh = watch(
  () => ask(["profile"], Object.fromEntries([...MENUS, ...MOMENTS].map((name) => [name, inAddress(name)]))),
  (/** @type {Profile} */ profile) => {
    find("details", HTMLElement).hidden = false;
    graph.show(profile);
  },
  INTERVAL_MS,
);

/** @param {Record<string, string>} changes */
function choose(changes) {
  keepInAddress(changes);
  void refresh();
}

for (const name of MENUS) menu(name).addEventListener("input", () => choose({ [name]: menu(name).value }));
for (const name of MOMENTS) {
  const [input, time] = [find(name, HTMLInputElement), new Date(1000 * Number(inAddress(name)))];
  // The control counts local time as if it were UTC.
  if (inAddress(name)) input.valueAsNumber = time.getTime() - 60_000 * time.getTimezoneOffset();
  input.addEventListener("change", () => choose({ [name]: input.value && String(Date.parse(input.value) / 1000) }));
}

openShell({
  jobs: ({ jobs }) => offerJobs(menu("job"), jobs, inAddress("job"), element("option", { value: "" }, "Whole cluster")),
  /** @param {{ groups: Group[] }} answer */
  progress({ groups }) {
    offer(
      "name",
      groups.filter(isOfJob).map(({ name }) => name),
    );
    offer(
      "span",
      spansOf(groups.filter(isOfJob)).map(({ name }) => name),
    );
  },
  /** @param {{ actors: Actor[] }} answer */
  actors({ actors }) {
    const labels = new Map(actors.filter(isOfJob).map((actor) => [actor.id, `${actorName(actor)} ${actor.id}`]));
    offer("actor", [...labels.keys()], (id) => labels.get(id) ?? id);
  },
  summary: ({ workers }) => offer("worker", workers),
})();
