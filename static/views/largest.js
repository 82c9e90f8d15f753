// The largest results, and what keeps each alive.

import { bytes } from "../lib/format.js";
import { prose, showEmpty, span, taskLink } from "../lib/parts.js";
import { figures, Table } from "../lib/table.js";

/** @import { Result } from "../lib/answers.js" */

/** @param {import("../lib/table.js").Column<Result>[]} further */
export function largestView(...further) {
  /** @type {Table<Result>} */
  const table = new Table("largest", [
    { title: "Task", width: "96px", cell: ({ task }) => taskLink(task) },
    { title: "Name", cell: ({ name }) => name },
    figures("Size", ({ size }) => size, bytes),
    ...further,
    { title: "Kept by", width: "36%", kind: "sentence", cell: ({ kept_by }) => span("", ...prose(kept_by.join("; "))) },
  ]);
  return (/** @type {Result[]} */ results) => {
    table.show(results);
    showEmpty(
      "largest-empty",
      results.length === 0 && ["No results held", "A result stays while something refers to it."],
    );
  };
}
