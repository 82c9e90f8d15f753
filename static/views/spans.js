// A job's work by the spans that its program has named.

import { find } from "../lib/dom.js";
import { bytes, duration, sum } from "../lib/format.js";
import { link } from "../lib/parts.js";
import { figures, Table } from "../lib/table.js";
import { fraction, progressBar } from "./progress.js";

/**
 * @import { Counts, Group } from "../lib/answers.js"
 * @typedef {{ name: string, groups: Group[] }} Span With the groups of the spans within it.
 */

/** @param {Group[]} groups */
export function spansOf(groups) {
  /** @type {Map<string, Span>} */
  const spans = new Map();
  for (const group of groups) {
    const tags = group.span?.split("/") ?? [];
    for (const name of tags.map((_, depth) => tags.slice(0, depth + 1).join("/"))) {
      const span = spans.get(name) ?? { name, groups: [] };
      span.groups.push(group);
      spans.set(name, span);
    }
  }
  return [...spans.values()];
}

/** @param {Span} span */
function counts({ groups }) {
  const states = /** @type {(keyof Counts)[]} */ (Object.keys(groups[0].tasks));
  return /** @type {Counts} */ (
    Object.fromEntries(states.map((state) => [state, sum(groups, (it) => it.tasks[state])]))
  );
}

/**
 * From the start of the first task to the end of the last.
 * @param {{ groups: Group[] }} span
 */
export function wallTime({ groups }) {
  const moments = groups.flatMap(({ first, last }) => (first === null || last === null ? [] : [first, last]));
  return moments.length > 0 ? Math.max(...moments) - Math.min(...moments) : null;
}

/** Returns what shows a job's spans. The card is hidden while there are none. */
export function spansView() {
  /** @type {Table<Span>} */
  const table = new Table("spans", [
    { title: "Span", cell: ({ name, groups }) => link("job", { job: groups[0].job, span: name }, name) },
    {
      title: "Done",
      width: "32%",
      kind: "wide-reading",
      cell: (span) => progressBar(counts(span), "accent", fraction(counts(span))),
    },
    figures("Lasted", wallTime, duration),
    figures("Compute", ({ groups }) => sum(groups, (group) => group.compute), duration),
    figures("Results", ({ groups }) => sum(groups, (group) => group.output_bytes), bytes),
  ]);
  return (/** @type {Group[]} */ groups) => {
    const spans = spansOf(groups);
    find("spans-card", HTMLElement).hidden = spans.length === 0;
    table.show(spans);
  };
}
