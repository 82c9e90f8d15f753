// Questions that the feed has no topic for.

import { setNotice } from "./dom.js";

const PATIENCE_MS = 15_000;

/** The scheduler understood, and said no. */
export class Refusal extends Error {}

/** @param {Record<string, string | null | undefined>} parameters Empty ones are left out. */
export function query(parameters) {
  const given = Object.entries(parameters).flatMap(([name, value]) => (value ? [[name, value]] : []));
  return given.length > 0 ? `?${new URLSearchParams(given)}` : "";
}

/**
 * @param {string[]} route The parts of a path under `api/v1`.
 * @param {Parameters<typeof query>[0]} parameters
 * @returns {Promise<any>}
 */
export async function ask(route, parameters = {}, method = "GET") {
  const address = `api/v1/${route.map(encodeURIComponent).join("/")}${query(parameters)}`;
  const response = await fetch(address, { method, signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.ok) return response.json();
  if (![400, 404, 409].includes(response.status)) throw new Error(`the scheduler answered ${response.status}`);
  throw new Refusal((await response.json()).error);
}

/**
 * What went wrong with a question, as a sentence.
 * @param {unknown} error
 */
export function complaint(error) {
  if (!(error instanceof Refusal)) return "The scheduler did not answer. Try again.";
  return `${error.message.charAt(0).toUpperCase()}${error.message.slice(1)}.`;
}

/**
 * What the page had shown may no longer be true, so that goes until there is an answer.
 * @param {string} why
 */
function showRefusal(why) {
  setNotice("refusal", why);
  if (why) document.getElementById("details")?.toggleAttribute("hidden", true);
}

/**
 * Asks again and again while the tab is in sight. Returns a function that asks at once, and drops any older answer.
 * @template Answer
 * @param {() => Promise<Answer>} question
 * @param {(answer: Answer) => void} show
 * @param {(why: string) => void} refused Given "" once there is an answer.
 */
export function watch(question, show, interval = 1000, refused = showRefusal) {
  let newest = 0;
  const again = async () => {
    const round = ++newest;
    if (document.hidden) return;
    const outcome = await question().then(
      (answer) => ({ answer }),
      (error) => ({ error }),
    );
    if (round !== newest) return;
    setTimeout(() => round === newest && again(), interval);
    if ("answer" in outcome) {
      refused("");
      show(outcome.answer);
    } else if (outcome.error instanceof Refusal) {
      // Any other failure is an outage, which the shell reports.
      refused(complaint(outcome.error));
    }
  };
  document.addEventListener("visibilitychange", again);
  void again();
  return again;
}

/** @param {string} name */
export function inAddress(name) {
  return new URLSearchParams(location.search).get(name) ?? "";
}

/**
 * Puts choices in the address, so that they outlast a reload and can be sent to someone.
 * @param {Record<string, string>} changes
 */
export function keepInAddress(changes) {
  const kept = [...new URLSearchParams(location.search)].filter(([name]) => !(name in changes));
  const all = { ...Object.fromEntries(kept), ...changes };
  history.replaceState(null, "", query(all) || location.pathname);
}
