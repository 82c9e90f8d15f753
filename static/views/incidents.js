// The latest deaths, recoveries, retirements and restarts.

import { find } from "../lib/dom.js";
import { clock } from "../lib/format.js";
import { prose, span } from "../lib/parts.js";
import { Table } from "../lib/table.js";

/** @typedef {{ time: number, text: string }} Incident */

/** Returns what shows the incidents of a summary, newest first. The card is hidden while there are none. */
export function incidentsView() {
  /** @type {Table<Incident>} */
  const table = new Table("incidents", [
    { title: "Time", width: "96px", cell: ({ time }) => clock(time, 0) },
    { title: "What happened", cell: ({ text }) => span("sentence", ...prose(text)) },
  ]);
  return (/** @type {{ incidents?: Incident[] }} */ { incidents = [] }) => {
    find("incidents-card", HTMLElement).hidden = incidents.length === 0;
    table.show(incidents.toReversed());
  };
}
