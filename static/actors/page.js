// The Actors page: how busy each actor is, and whether its callers have to wait.

import { inAddress, keepInAddress } from "../lib/api.js";
import { element, fill, find } from "../lib/dom.js";
import { count, decimal, duration, percent, sum } from "../lib/format.js";
import { link, showEmpty, showHeadline } from "../lib/parts.js";
import { openShell } from "../lib/shell.js";
import { actorName, ActorsView, isBottleneck, meanTime } from "../views/actors.js";
import { offerStack } from "../views/stack.js";

/** @import { Actor } from "../lib/answers.js" */

const view = new ActorsView(inAddress("actor"), isBottleneck, (actor) => keepInAddress({ actor }));
offerStack(() => ["actors", view.chosen?.id ?? ""]);

/** @param {{ actors: Actor[], omitted: number }} answer */
function show({ actors, omitted }) {
  view.show(actors, omitted);
  showEmpty(
    "actors-empty",
    actors.length === 0 && ["No actors yet", "Spawn one from your program, or run “callsheet demo”."],
  );
  const alive = actors.filter(({ state }) => state === "alive");
  const dead = actors.filter(({ state }) => state === "dead");
  const all = (/** @type {"calls" | "calls_per_second" | "queued" | "parked"} */ field) =>
    sum(alive, (actor) => actor[field]);
  const busiest = alive.toSorted((a, b) => b.busy - a.busy).at(0);
  showHeadline("headline", [
    ["Alive", count(alive.length), dead.length > 0 ? `${count(dead.length)} dead` : ""],
    ["Calls per second", decimal(all("calls_per_second")), `${count(all("calls"))} in all`],
    ["Calls queued", count(all("queued")), `and ${count(all("parked"))} parked`],
    ["Busiest", busiest ? percent(busiest.busy) : "–", busiest ? actorName(busiest) : ""],
  ]);
  showBottleneck(actors.find(isBottleneck));
}

/** @param {Actor | undefined} actor */
function showBottleneck(actor) {
  find("bottleneck", HTMLElement).hidden = !actor;
  if (!actor) return;
  const [waits, runs] = [duration(meanTime(actor, "waiting")), duration(meanTime(actor, "running"))];
  fill("bottleneck", [
    element("strong", {}, `${actorName(actor)} is holding its callers back. `),
    `It is busy ${percent(actor.busy)} of the time, and a call waits ${waits} to run for ${runs}. `,
    link("diagnosis", { job: actor.job }, "See what that costs the job"),
  ]);
}

openShell({ actors: show })();
