// A tab's one connection: an event stream where that gets through, polling where it does not.
// Every request names the position of the last update taken, so none is lost or taken twice.

/** The server speaks at once and then every second. A silent stream is dead, or held back by a proxy. */
const SILENCE_MS = 4000;
const POLL_MS = 150;
const POLL_PATIENCE_MS = 8000;
const RETRY_MS = 1000;

/**
 * @typedef {"connecting" | "live" | "polling" | "gone" | "refused"} State
 * @typedef {{ run: string, position: string, more: boolean, [topic: string]: any }} Update
 * @typedef {object} Listener
 * @property {(update: Update) => void} update
 * @property {() => void} reset What came before is void: the logs are about to be sent from their start.
 * @property {() => void} restarted Another scheduler answers, whose logs are about to be sent from their start.
 * @property {(state: State) => void} state
 */

export class Feed {
  #listener;
  /** @type {Record<string, string>} */
  #query = {};
  /** @type {{ run: string, position: string } | undefined} */
  #last;
  #following = new AbortController();

  /** @param {Listener} listener */
  constructor(listener) {
    this.#listener = listener;
  }

  /**
   * Starts from the oldest records that the server has.
   * @param {Record<string, string>} query
   */
  start(query) {
    this.#query = query;
    this.#last = undefined;
    this.#listener.reset();
    this.resume();
  }

  suspend() {
    this.#following.abort();
  }

  resume() {
    this.suspend();
    this.#following = new AbortController();
    void this.#follow(this.#following.signal);
  }

  /** @param {AbortSignal} signal */
  async #follow(signal) {
    let streams = true;
    while (!signal.aborted) {
      // A poll comes first because, unlike a stream, it can say why it failed.
      const answer = await this.#poll(signal);
      if (signal.aborted) return;
      if (typeof answer === "string") {
        this.#listener.state(answer);
        streams = true;
        await pause(RETRY_MS);
        continue;
      }
      this.#listener.state(streams ? "connecting" : "polling");
      this.#take(answer);
      if (answer.more) continue;
      if (streams) streams = await this.#stream(signal);
      await pause(POLL_MS);
    }
  }

  /**
   * @param {AbortSignal} signal
   * @returns {Promise<Update | "gone" | "refused">}
   */
  async #poll(signal) {
    // Not `AbortSignal.any`, which would keep something for every poll while `signal` lives.
    const request = new AbortController();
    const abort = () => request.abort();
    const timer = setTimeout(abort, POLL_PATIENCE_MS);
    signal.addEventListener("abort", abort);
    try {
      const response = await fetch(this.#address("updates"), { signal: request.signal });
      if (response.ok) return await response.json();
      return response.status === 401 ? "refused" : "gone";
    } catch {
      return "gone";
    } finally {
      clearTimeout(timer);
      signal.removeEventListener("abort", abort);
    }
  }

  /**
   * Takes updates until the stream ends.
   * @param {AbortSignal} signal
   * @returns {Promise<boolean>} Whether any came.
   */
  #stream(signal) {
    return new Promise((resolve) => {
      const source = new EventSource(this.#address("events"));
      let delivered = false;
      const end = () => {
        source.close();
        clearTimeout(watchdog);
        signal.removeEventListener("abort", end);
        resolve(delivered);
      };
      let watchdog = setTimeout(end, SILENCE_MS);
      signal.addEventListener("abort", end);
      source.onerror = end;
      source.onmessage = (event) => {
        clearTimeout(watchdog);
        watchdog = setTimeout(end, SILENCE_MS);
        if (!delivered) this.#listener.state("live");
        delivered = true;
        this.#take(JSON.parse(event.data));
      };
    });
  }

  /** @param {Update} update */
  #take(update) {
    if (this.#last && this.#last.run !== update.run) this.#listener.restarted();
    this.#last = { run: update.run, position: update.position };
    this.#listener.update(update);
  }

  /** @param {string} route */
  #address(route) {
    const query = new URLSearchParams(this.#query);
    if (this.#last) query.set("after", this.#last.position);
    return `api/v1/${route}?${query}`;
  }
}

/** @param {number} milliseconds */
function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}
