// The list of tasks, with its search and filters.

import { ask, inAddress, keepInAddress, watch } from "../lib/api.js";
import { find, setOptions, setText } from "../lib/dom.js";
import { byName, bytes, clock, count, duration } from "../lib/format.js";
import { badge, showEmpty, taskLink, workerLink } from "../lib/parts.js";
import { figures, Table } from "../lib/table.js";

const PAGE_SIZE = 50;
/** The scheduler looks through only so many tasks per request, so a search for something rare takes several. */
const REQUESTS_MAX = 20;
const INTERVAL_MS = 2000;
const FILTERS = /** @type {const} */ (["search", "name", "span", "state", "worker"]);

/** @typedef {import("../lib/answers.js").Task} Task */

export class TaskList {
  #job;
  #filters = Object.fromEntries(FILTERS.map((name) => [name, inAddress(name)]));
  /**
   * Where each page up to the one shown begins.
   * @type {string[]}
   */
  #trail = [];
  #next = "";
  #sort = "";
  #refresh;
  /** @type {Table<Task>} */
  #table = new Table("tasks", [
    { title: "Task", width: "120px", cell: ({ id }) => taskLink(id) },
    { title: "Name", field: "name", cell: ({ name }) => name, order: ({ name }) => name },
    { title: "Key", cell: ({ key }) => key ?? "–" },
    { title: "State", field: "state", width: "120px", cell: ({ state }) => badge(state), order: ({ state }) => state },
    { title: "Worker", field: "worker", cell: ({ worker }) => workerLink(worker), order: ({ worker }) => worker ?? "" },
    {
      ...figures(
        "Started",
        (/** @type {Task} */ task) => task.start,
        (time) => clock(time, 3),
        "116px",
      ),
      field: "start",
    },
    { ...figures("Ran for", (/** @type {Task} */ task) => task.duration, duration), field: "duration" },
    { ...figures("Result", (/** @type {Task} */ task) => task.size, bytes), field: "size" },
  ]);

  /** @param {string} job Empty for all jobs. */
  constructor(job) {
    this.#job = job;
    for (const name of FILTERS) {
      const control = /** @type {HTMLInputElement} */ (find(`task-${name}`, HTMLElement));
      control.value = this.#filters[name];
      control.addEventListener("input", () => this.filter({ [name]: control.value }));
    }
    this.#table.onSort = (sort) => {
      this.#sort = sort;
      this.#turn([]);
    };
    find("tasks-previous", HTMLElement).addEventListener("click", () => this.#turn(this.#trail.slice(0, -1)));
    find("tasks-next", HTMLElement).addEventListener("click", () => this.#turn([...this.#trail, this.#next]));
    const refused = (/** @type {string} */ why) => {
      if (!why) return;
      this.#table.show([]);
      showEmpty("tasks-empty", ["These tasks cannot be listed", why]);
    };
    this.#refresh = watch(
      () => this.#fetch(),
      (page) => this.#show(page),
      INTERVAL_MS,
      refused,
    );
  }

  /**
   * @param {"name" | "span" | "worker"} filter
   * @param {string[]} names
   */
  offer(filter, names) {
    const select = find(`task-${filter}`, HTMLSelectElement);
    setOptions(select, "All", [...new Set(names)].sort(byName), this.#filters[filter]);
    if (filter === "span") select.parentElement?.toggleAttribute("hidden", select.length === 1);
  }

  /** @param {Record<string, string>} changes */
  filter(changes) {
    Object.assign(this.#filters, changes);
    keepInAddress(changes);
    this.#turn([]);
  }

  /** @param {string[]} trail */
  #turn(trail) {
    // Until the new page has come, a second press of Next stays where the first led.
    this.#trail = [...new Set(trail)];
    void this.#refresh();
  }

  async #fetch() {
    const parameters = { ...this.#filters, search: this.#filters.search.trim(), job: this.#job, sort: this.#sort };
    /** @type {Task[]} */
    const tasks = [];
    let after = this.#trail.at(-1) ?? "";
    for (let requests = 0; requests < REQUESTS_MAX; requests++) {
      const page = await ask(["tasks"], { ...parameters, after, limit: String(PAGE_SIZE - tasks.length) });
      tasks.push(...page.tasks);
      after = String(page.next ?? "");
      if (!after || tasks.length >= PAGE_SIZE) break;
    }
    return { tasks, next: after };
  }

  /** @param {{ tasks: Task[], next: string }} page */
  #show({ tasks, next }) {
    this.#next = next;
    this.#table.show(tasks);
    showEmpty("tasks-empty", tasks.length === 0 && this.#whyEmpty());
    find("tasks-previous", HTMLButtonElement).disabled = this.#trail.length === 0;
    find("tasks-next", HTMLButtonElement).disabled = next === "";
    const order = this.#sort ? "sorted among all that match" : "unfinished ones first";
    setText("tasks-note", `${count(tasks.length, "task")} on page ${this.#trail.length + 1}, ${order}`);
  }

  /** @returns {import("../lib/parts.js").Emptiness} */
  #whyEmpty() {
    if (this.#next) return ["No match so far", "Next goes on searching."];
    if (this.#trail.length > 0) return ["No further tasks", "Previous leads back."];
    if (Object.values(this.#filters).some(Boolean)) return ["No task matches", "Clear the search or a filter."];
    return ["No tasks to list", "They appear here as soon as they are submitted."];
  }
}
