"use strict";
// One graph for each event: {event, total, whole, routines: [[name, library, kind]], nodes: [routine, depth, total, own, ...]},
// depth first. One that is not whole lacks its narrowest frames.
const graphs = JSON.parse(document.getElementById("graphs").textContent);
const [flame, detail, search, choice, table] = ["flame", "detail", "search", "event", "functions"].map(id => document.getElementById(id));
const ROW_HEIGHT = 18;
const NARROWEST = 0.0015;
// More boxes than this make zooming and searching slow, so the narrowest wait for a zoom.
const MOST_BOXES = 4000;
const HUES = { command: [210, 10], kernel: [205, 70], inlined: [48, 85], user: [24, 90] };
const HINT = "Click a frame to zoom in, and a frame above it to zoom out.";
let nodes = [];
let zoomed;
let whole;

function load(graph) {
  const root = { name: "all", library: "", kind: "command", depth: 0, start: 0, next: 0, total: 0, own: 0 };
  const path = [root];
  nodes = [root];
  for (let at = 0; at < graph.nodes.length; at += 4) {
    const [routine, depth, total, own] = graph.nodes.slice(at, at + 4);
    const [name, library, kind] = graph.routines[routine];
    const parent = path[depth];
    path[depth + 1] = { name, library, kind, depth: depth + 1, start: parent.next, next: parent.next, total, own, parent };
    parent.next += total;
    nodes.push(path[depth + 1]);
  }
  root.total = graph.total;
  whole = graph.whole;
  zoomed = root;
  draw();
}

function colour({ name, kind }) {
  const hash = [...name].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 997, 0);
  const [hue, saturation] = HUES[kind];
  return `hsl(${hue + (hash % 17) - 8} ${saturation}% ${66 + (hash % 11)}%)`;
}

const percent = period => `${((100 * period) / nodes[0].total).toFixed(2)}%`;
const wanted = () => search.value.trim().toLowerCase();
const matches = node => wanted() !== "" && node.name.toLowerCase().includes(wanted());

function describe(node) {
  const origin = [node.kind === "inlined" && "inlined", node.library].filter(Boolean).join(", ");
  return `${percent(node.total)} ${node.name}${origin && ` (${origin})`}`;
}

function summary() {
  let covered = 0;
  let sum = 0;
  for (const node of nodes.filter(matches)) {
    if (node.start < covered) continue;
    covered = node.start + node.total;
    sum += node.total;
  }
  return wanted() ? `The matching frames cover ${whole ? "" : "at least "}${percent(sum)}.` : HINT;
}

// The part of the width that a run of the graph takes.
function place(start, total) {
  const clip = period => Math.min(Math.max((period - zoomed.start) / zoomed.total, 0), 1);
  return { left: clip(start), width: clip(start + total) - clip(start) };
}

function draw() {
  const boxes = document.createDocumentFragment();
  let rows = 0;
  const addBox = ({ left, width }, depth, text, title) => {
    const box = boxes.appendChild(document.createElement("div"));
    box.style.cssText = `left:${100 * left}%;width:${100 * width}%;top:${depth * ROW_HEIGHT}px`;
    box.textContent = width > 0.015 ? text : "";
    box.title = title;
    rows = Math.max(rows, depth + 1);
    return box;
  };
  const visibleTotal = node => Math.min(node.total, zoomed.total);
  const shown = nodes.filter(node => place(node.start, node.total).width >= NARROWEST)
    .sort((a, b) => visibleTotal(b) - visibleTotal(a) || a.depth - b.depth).slice(0, MOST_BOXES);
  const drawnCallees = new Map();
  for (const node of shown) {
    const box = addBox(place(node.start, node.total), node.depth, node.name, describe(node));
    box.style.background = colour(node);
    box.classList.toggle("above", node.depth < zoomed.depth);
    box.classList.toggle("match", matches(node));
    box.onclick = () => { zoomed = node; draw(); };
    drawnCallees.set(node.parent, (drawnCallees.get(node.parent) ?? 0) + node.total);
  }
  // Left empty, the place of callees that are too narrow would read as the caller's own cost.
  for (const node of shown.filter(node => node.depth >= zoomed.depth)) {
    const drawn = drawnCallees.get(node) ?? 0;
    const rest = node.total - node.own - drawn;
    const where = place(node.start + drawn, rest);
    if (where.width >= NARROWEST) addBox(where, node.depth + 1, "smaller calls", `${percent(rest)} smaller calls`).className = "rest";
  }
  flame.style.height = `${rows * ROW_HEIGHT}px`;
  flame.replaceChildren(boxes);
  detail.textContent = summary();
}

function sortBy(heading) {
  const isNumber = heading.classList.contains("number");
  const before = heading.getAttribute("aria-sort");
  const descending = before ? before === "ascending" : isNumber;
  const value = row => isNumber ? Number(row.cells[heading.cellIndex].dataset.value) : row.cells[heading.cellIndex].textContent;
  const compare = isNumber ? (a, b) => a - b : (a, b) => a.localeCompare(b);
  const rows = [...table.tBodies[0].rows].sort((a, b) => compare(value(a), value(b)) * (descending ? -1 : 1));
  for (const row of rows) table.tBodies[0].append(row);
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
}

flame.onmouseover = event => { detail.textContent = event.target.title || summary(); };
flame.onmouseleave = () => { detail.textContent = summary(); };
search.oninput = () => {
  for (const row of table.tBodies[0].rows) row.hidden = !row.textContent.toLowerCase().includes(wanted());
  draw();
};
for (const heading of table.tHead.rows[0].cells) heading.onclick = () => sortBy(heading);
for (const graph of graphs) choice.add(new Option(graph.event));
choice.hidden = graphs.length < 2;
choice.onchange = () => load(graphs[choice.selectedIndex]);
load(graphs[0]);
