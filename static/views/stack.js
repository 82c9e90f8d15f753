// The stack of Python code, read when asked for.

import { ask, complaint } from "../lib/api.js";
import { find, setNotice } from "../lib/dom.js";

/** @param {() => string[]} subject The route of a task or an actor. */
export function offerStack(subject) {
  find("read-stack", HTMLElement).addEventListener("click", async () => {
    setNotice("stack", "Reading…");
    setNotice("stack", await ask([...subject(), "stack"]).then(({ stack }) => stack, complaint));
  });
}
