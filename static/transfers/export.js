// The records in a view as a table for a spreadsheet.

import { toCsv } from "../lib/csv.js";

const COLUMNS = /** @type {const} */ ([
  "worker",
  "direction",
  "peer",
  "kind",
  "total",
  "start",
  "stop",
  "duration",
  "bandwidth",
]);

/** @param {import("./record.js").Transfer[]} transfers */
export function transfersCsv(transfers) {
  const rows = transfers
    .toSorted((a, b) => a.start - b.start)
    .map((transfer) => [
      ...COLUMNS.map((column) => transfer[column]),
      String(transfer.peer_is_worker),
      // On its own, a key such as 3-17 would be turned into a date.
      transfer.keys.map(({ key, size }) => `${key}=${size}`).join(" "),
      transfer.key_count,
    ]);
  return toCsv([[...COLUMNS, "peer_is_worker", "keys", "key_count"], ...rows]);
}
