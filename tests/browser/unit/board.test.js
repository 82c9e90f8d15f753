import assert from "node:assert/strict";
import { test } from "node:test";

import { curveCsv, tableCsv } from "../../../static/board/model.js";
import { figure, measured, scaleOver, spread } from "../../../static/board/numbers.js";

test("numbers of any size and sign are readable", () => {
  const values = [0, -0.5, 0.32716, 1500, 1234567.8, 9.99996, 2e-7, -1e300, NaN, -Infinity];
  const texts = ["0", "-0.5", "0.3272", "1,500", "1,234,568", "10", "2e-7", "-1e+300", "NaN", "-∞"];
  assert.deepEqual(
    values.map((value) => figure(value)),
    texts,
  );
  const cells = [measured(-8e6, "bytes"), measured(Infinity, "seconds"), measured(0.004, "share")];
  assert.deepEqual(cells, ["-8.00 MB", "∞", "0.4%"]);
});

test("every scale has distinct labels, and a place for each value", () => {
  const lists = [
    [0],
    [7],
    [0, 1],
    [-3, -2],
    [1e9, 1e9 + 1],
    [1e-9, 1e9],
    [-1.7e308, 1.7e308],
    [5e-324],
    [0.32, 0.33],
    [1, 12],
  ];
  for (const values of lists) {
    for (const log of values[0] > 1e-300 ? [false, true] : [false]) {
      const { place, ticks } = scaleOver([...values, NaN, Infinity], 6, { log, margin: 0.05 });
      const labels = ticks.map(({ label }) => label);
      const what = `${values}, log ${log}: ${labels.join(" ")}`;
      assert.ok(labels.length >= 2 && labels.length <= 10 && new Set(labels).size === labels.length, what);
      assert.ok(
        values.every((value) => place(value) > 0 && place(value) < 1),
        what,
      );
    }
  }
  assert.deepEqual(
    [0, -1, NaN].map((value) => scaleOver([0, 1, 10], 6, { log: true }).place(value)),
    [NaN, NaN, NaN],
  );
});

test("skew is the largest over the mean, of finite values that are not negative", () => {
  assert.deepEqual(spread([1, 1, 5, 1, NaN]), { least: 1, most: 5, total: 8, skew: 2.5 });
  assert.deepEqual([spread([-1, 5])?.skew, spread([0, 0])?.skew, spread([NaN])], [undefined, undefined, undefined]);
});

test("exported text is never a formula", () => {
  /** @type {import("../../../static/board/model.js").Line} */
  const line = {
    name: "=1+1",
    written: 2,
    points: [
      [0, -2],
      [1, "-Infinity"],
    ],
  };
  const csv = curveCsv({ name: "", x_label: "@x", y_label: null, log_y: false, lines: [line] });
  assert.equal(csv, "line,'@x,y\r\n'=1+1,0,-2\r\n'=1+1,1,'-Infinity\r\n");
  const cells = [{ value: 8e6, unit: /** @type {const} */ ("bytes") }, null, "+a,b"];
  const table = tableCsv({ name: "", columns: ["a", "b", "=c"], rows: [{ key: "-k", cells }] });
  assert.equal(table, `key,a,b,'=c\r\n'-k,8000000,,"'+a,b"\r\n`);
});

test("an export has every digit of a large integer", () => {
  const cells = [{ value: -(2 ** 60), unit: /** @type {const} */ ("count"), exact: "-1152921504606846977" }];
  assert.equal(
    tableCsv({ name: "t", columns: ["n"], rows: [{ key: "a", cells }] }),
    "key,n\r\na,-1152921504606846977\r\n",
  );
});
