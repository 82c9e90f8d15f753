// A job's board on its own page, on the job's, in a report and on the transfer timeline.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";

import { eventually, LOAD, stop } from "../support/cluster.js";
import { fixture } from "../support/fixture.js";
import { bothEnds } from "../support/records.js";
import { openFed, Tab } from "../support/tab.js";

const TEXT = "=</script><b>&amp;<!--";
const rig = await fixture(["a", "b"], { worker: [LOAD, "--callsheet"] });
const { cluster } = rig;
const open = (/** @type {string} */ page) => Tab.open(rig.context, cluster.linkTo(page));
const card = (/** @type {string} */ name) => `section[aria-label="${name}"]`;

test("a running job's board grows, shows skew, keeps text as text, and loses its actors' rows with them", async () => {
  const tab = await open("board");
  await tab.shows("#board-empty strong", "No boards yet");
  const load = cluster.load("board", TEXT);
  await tab.shows(`${card("Perplexity")} header`, /points · 1 not finite/);
  await tab.shows(`${card("Loss")} footer`, /^(trainer [01]\s+[\d.]+\s*){2}$/);
  await tab.shows(`${card("Shards")} tfoot td:nth-child(2) .warn`, "largest 2.50× the mean");
  assert.deepEqual(await tab.column(`${card("Topics")} tbody`, 2), ["sea whale ship", TEXT]);
  await tab.page.click(`${card("Shards")} th:nth-child(2) button`);
  const rounds = await tab.page.locator("#board-rounds tbody tr").count();
  await eventually(async () => (await tab.page.locator("#board-rounds tbody tr").count()) > rounds, true);
  assert.equal((await tab.column(`${card("Shards")} tbody`, 1))[0], "shard 2");

  const canvas = `${card("Perplexity")} canvas`;
  await tab.page.hover(canvas, { position: { x: 5, y: 50 } });
  await tab.shows("#tooltip dl", new RegExp(`^${TEXT}\\s+3,500$`));
  const saving = tab.page.waitForEvent("download");
  await tab.page.click(`${card("Perplexity")} button`);
  const csv = readFileSync(await (await saving).path(), "utf8");
  assert.match(csv, new RegExp(`^\uFEFFline,training seconds,held out\r\n"'${TEXT}",[\\d.]+,3500\r\n`));

  const file = join(cluster.folder, "board.html");
  await cluster.run("report", "--out", file);
  const others = [
    await Tab.open(rig.context, pathToFileURL(file).href),
    await open(`job?job=${(await cluster.ask("board")).job.name}`),
  ];
  for (const other of [...others, tab]) {
    await other.shows(`${card("Shards")} tbody`, /shard 3/);
    await other.page.setViewportSize({ width: 1024, height: 768 });
    await other.page.press(canvas, "ArrowLeft");
    await other.shows("#tooltip strong", /^training seconds = /);
    assert.deepEqual([await other.page.locator("b").count(), await other.fits(), other.errors], [0, true, []]);
  }
  assert.ok(await others[0].page.isVisible("#rounds-key"));

  await stop(load);
  await eventually(() => tab.page.locator("#board-tables h2").allTextContents(), ["Topics"]);
  await tab.shows("#board-rounds tbody tr", /^round \d+\s+[\d:.]+\s+[\d.]+ .?s$/);
});

test("a board says what was thinned and dropped, and pages a long table", async () => {
  const tab = new Tab(await rig.context.newPage());
  const lines = [
    {
      name: "",
      written: 9000,
      points: [
        [0, 0],
        [1, 1],
        [2, "Infinity"],
      ],
    },
  ];
  const rows = Array.from({ length: 150 }, (_, key) => ({
    key: `${key}`,
    cells: [{ value: key || "NaN", unit: "bytes" }],
  }));
  const json = {
    job: { id: "1", name: "client-1" },
    curves: [{ name: "C", x_label: null, y_label: null, log_y: true, lines }],
    tables: [{ name: "T", columns: ["size"], rows }],
    rounds: [],
    dropped: { points: 1, rows: 2000, cells: 0, rounds: 0 },
  };
  await tab.page.route("**/api/v1/board*", (route) => route.fulfill({ json }));
  await tab.page.goto(cluster.linkTo("board"));
  await tab.shows("#board-dropped", /^Dropped: 1 point, 2,000 rows\./);
  await tab.shows(`${card("C")} .muted`, "9,000 points, thinned to 3 · 1 not finite · 1 not above zero");
  await tab.page.uncheck(`${card("C")} input`);
  await tab.shows(`${card("C")} .muted`, /1 not finite$/);
  await tab.shows(`${card("T")} header .muted`, "100 of 150 rows");
  await tab.page.getByRole("button", { name: "Show more" }).click();
  await tab.shows(`${card("T")} header .muted`, "150 rows");
  await tab.shows(`${card("T")} tbody .bad`, "NaN");
  await tab.shows(`${card("T")} tfoot`, /1 B to 149 B\s+largest 1\.99× the mean\s+11\.2 kB in all/);
});

test("a round is a band from its start to its stop, and is named under the pointer", async () => {
  const transfers = [0, 9].flatMap((start) => bothEnds("a", "b", { start }));
  const origin = transfers[0].start;
  const rounds = [
    { name: TEXT, start: origin + 2, stop: origin + 4 },
    { name: "last", start: origin + 7, stop: null },
  ];
  const first = { transfers: { transfers, missed: 0, more: false }, rounds: { rounds } };
  const { tab } = await openFed(rig.context, cluster.linkTo("transfers"), ["a", "b"], first);
  await tab.shows("#rounds-key", "Rounds");
  const tinted = () =>
    tab.page.locator("#bars").evaluate((/** @type {HTMLCanvasElement} */ canvas) => {
      const row = canvas.getContext("2d")?.getImageData(132, canvas.height - 3, canvas.width - 150, 1).data ?? [];
      const seconds = Array.from({ length: 10 }, (_, second) => Math.floor((row.length / 40) * (second + 0.4)));
      return seconds.map((x) => (row[4 * x + 3] > 0 ? "#" : ".")).join("");
    });
  await eventually(tinted, "..##...###");
  await tab.page.hover("#plot", { position: { x: 460, y: 50 } });
  await tab.shows("#tooltip dd:last-child", `${TEXT} (2.00 s)`);
});
