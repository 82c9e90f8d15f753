// The stack of Python code, read when asked for.

import { ask, complaint } from "../lib/api.js";
import { find, sameList, setNotice } from "../lib/dom.js";

/** @param {() => string[]} subject The route of a task or an actor. */
export function offerStack(subject) {
  find("read-stack", HTMLElement).addEventListener("click", async () => {
    const asked = subject();
    setNotice("stack", "Reading…");
    const text = await ask([...asked, "stack"]).then(({ stack }) => stack, complaint);
    if (sameList(asked, subject())) setNotice("stack", text);
  });
}
