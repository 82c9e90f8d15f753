// The Board page: what a job's own code has chosen to show.

import { inAddress, keepInAddress } from "../lib/api.js";
import { fill, find, setNotice } from "../lib/dom.js";
import { link, showEmpty } from "../lib/parts.js";
import { openShell } from "../lib/shell.js";
import { BoardView, followBoard } from "../views/board.js";
import { offerJobs } from "../views/job-menu.js";

const ADVICE = "Write curves, tables and rounds with “client.board()”, from a client, a task or an actor.";

const select = find("job", HTMLSelectElement);
const view = new BoardView();

/** @param {import("./model.js").Board} board */
function show(board) {
  const { job } = board;
  // The newest job with a board is only where the page begins.
  if (job && !inAddress("job")) keepInAddress({ job: job.id });
  showEmpty(
    "board-empty",
    !view.show(board) && [job ? `Nothing on the board of ${job.name}` : "No boards yet", ADVICE],
  );
  const links = job ? [link("job", { job: job.id }, `The job ${job.name}`)] : [];
  fill("onward", board.rounds.length > 0 ? [...links, link("transfers", {}, "Rounds on the timeline")] : links);
}

/** @param {string} why */
function refused(why) {
  setNotice("refusal", why);
  find("details", HTMLElement).hidden = why !== "";
}

const refresh = followBoard(() => inAddress("job"), show, refused);
select.addEventListener("input", () => {
  keepInAddress({ job: select.value });
  refresh();
});
openShell({ jobs: ({ jobs }) => offerJobs(select, jobs, inAddress("job")) })();
