// The records that a view holds: appended oldest first, rolled over per direction, set aside after a gap.

/** @import { Transfer } from "./record.js" */

export class TransferWindow {
  /** @type {Transfer[]} */
  incoming = [];
  /** @type {Transfer[]} */
  outgoing = [];
  /**
   * How many records each peer has here, in the order first seen. A peer leaves with its last record.
   * @type {Map<string, number>}
   */
  #peers = new Map();
  #lastStop = -Infinity;
  /**
   * Those from before a gap.
   * @type {Transfer[]}
   */
  older = [];

  get peers() {
    return [...this.#peers.keys()];
  }

  clear() {
    this.older = [];
    this.incoming = [];
    this.outgoing = [];
    this.#peers.clear();
    this.#lastStop = -Infinity;
  }

  /**
   * @param {Transfer[]} transfers
   * @param {{ size: number, gap: number }} settings
   */
  append(transfers, { size, gap }) {
    for (const transfer of transfers.toSorted((a, b) => a.start - b.start)) {
      if (transfer.start > this.#lastStop + gap) {
        const older = this.all();
        this.clear();
        this.older = older.slice(-2 * size);
      }
      this.#lastStop = Math.max(this.#lastStop, transfer.stop);
      this[transfer.direction].push(transfer);
      this.#peers.set(transfer.peer, (this.#peers.get(transfer.peer) ?? 0) + 1);
    }
    this.trim(size);
  }

  all() {
    return this.older.concat(this.incoming, this.outgoing);
  }

  /** @param {number} size */
  restoreOlder(size) {
    const all = this.all();
    this.clear();
    this.append(all, { size, gap: Infinity });
  }

  /** @param {number} size */
  trim(size) {
    for (const log of [this.incoming, this.outgoing]) {
      for (const { peer } of log.splice(0, log.length - size)) {
        const left = (this.#peers.get(peer) ?? 0) - 1;
        if (left > 0) this.#peers.set(peer, left);
        else this.#peers.delete(peer);
      }
    }
  }

  copy() {
    const copy = new TransferWindow();
    [copy.incoming, copy.outgoing] = [[...this.incoming], [...this.outgoing]];
    [copy.#peers, copy.#lastStop] = [new Map(this.#peers), this.#lastStop];
    copy.older = this.older;
    return copy;
  }
}
