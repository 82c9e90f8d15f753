// Places a directed graph in columns, so that edges run from left to right and few of them cross.

/**
 * @typedef {{ from: string, to: string }} Edge
 * @typedef {{ column: number, row: number }} Place Columns are centred on each other, so a row may be a half.
 */

/**
 * An edge that skips columns gets a place of its own in each, and so passes no node. One that closes a cycle, as
 * between the steps of a loop, runs backwards. Edges from a node to itself, or to an unknown one, are left out.
 * @param {string[]} nodes In the order that settles ties.
 * @param {Edge[]} edges
 */
export function layOut(nodes, edges) {
  const known = edges.filter(({ from, to }) => from !== to && nodes.includes(from) && nodes.includes(to));
  const depths = depthsOf(nodes, known);
  /** @type {Place[][]} */
  const columns = [];
  /** @type {Map<Place, Place[]>} */
  const sources = new Map();
  const add = (/** @type {number} */ column) => {
    const place = { column, row: 0 };
    (columns[column] ??= []).push(place);
    sources.set(place, []);
    return place;
  };
  const places = new Map(nodes.map((node) => [node, add(depths.get(node) ?? 0)]));
  const routes = known.map((edge) => {
    const ends = [edge.from, edge.to].map((node) => /** @type {Place} */ (places.get(node)));
    const [left, right] = ends.toSorted((a, b) => a.column - b.column);
    const through = [left];
    for (let column = left.column + 1; column < right.column; column++) through.push(add(column));
    through.push(right);
    through.slice(1).forEach((place, index) => sources.get(place)?.push(through[index]));
    return { ...edge, through, backwards: left !== ends[0] };
  });

  const rows = Math.max(0, ...columns.map((column) => column.length));
  const pull = (/** @type {Place} */ place, from = sources.get(place) ?? []) =>
    from.reduce((sum, { row }) => sum + row / from.length, 0);
  for (const column of columns) {
    column.sort((a, b) => pull(a) - pull(b));
    column.forEach((place, index) => (place.row = index + (rows - column.length) / 2));
  }
  return { places, routes, columns: columns.length, rows };
}

/**
 * The longest way to each node, without the edges that close a cycle.
 * @param {string[]} nodes
 * @param {Edge[]} edges
 */
function depthsOf(nodes, edges) {
  /** @type {Set<string>} */
  const seen = new Set();
  /** @type {string[]} */
  const order = [];
  const visit = (/** @type {string} */ node) => {
    if (seen.has(node)) return;
    seen.add(node);
    for (const { from, to } of edges) if (from === node) visit(to);
    order.unshift(node);
  };
  nodes.filter((node) => edges.every(({ to }) => to !== node)).forEach(visit);
  nodes.forEach(visit);
  /** @type {Map<string, number>} */
  const depths = new Map();
  for (const node of order) {
    const before = edges.filter(({ to }) => to === node).map(({ from }) => depths.get(from) ?? -1);
    depths.set(node, 1 + Math.max(-1, ...before));
  }
  return depths;
}
