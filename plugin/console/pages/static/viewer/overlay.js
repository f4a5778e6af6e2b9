// What is drawn over a pane's image: outlines, callipers, marks below the threshold, and rulers.
const MARK_MARGIN_MM = 2;

function element(name, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  made.textContent = text;
  return made;
}

export function overlayOf(pane) {
  const { scan } = pane;
  const nodules = scan.display.showsOutlines ? scan.nodules : [];
  return [
    ...nodules.flatMap((nodule) => outline(pane, nodule)),
    ...scan.marks.flatMap((mark) => ring(pane, mark)),
    ...[...scan.rulers, ...(pane.sketch ?? [])].flatMap((ends) => line(pane, ends, true)),
  ];
}

// A slab shows the outline of its slice that is nearest to the nodule's centre.
function outline(pane, nodule) {
  const { first, last } = pane.shown;
  const path = nodule.paths[pane.axis][Math.min(Math.max(nodule.center[pane.axis], first), last)];
  if (!path) return [];
  const group = element("g", { class: nodule.isRejected ? "nodule rejected" : "nodule", color: nodule.color });
  if (nodule.key) group.dataset.key = nodule.key;
  group.append(element("path", { d: path, transform: pane.matrix }));
  if (!pane.isCloseUp) {
    const [x, y] = pane.pointOf(nodule.center);
    group.append(element("text", { x: x + (nodule.size_mm / 2) * pane.pxPerMm + 6, y: y + 4 }, nodule.number));
  }
  return [group, ...nodule.callipers.flatMap((ends) => line(pane, ends, false))];
}

function ring(pane, mark) {
  const { first, last } = pane.shown;
  const level = mark.center[pane.axis];
  const awayMm = Math.max(first - level, level - last, 0) * pane.scan.spacingMm[pane.axis];
  if (awayMm > Math.max(mark.diameter_mm, pane.scan.spacingMm[pane.axis]) / 2) return [];
  const [cx, cy] = pane.pointOf(mark.center);
  return [element("circle", { class: "mark", cx, cy, r: (mark.diameter_mm / 2 + MARK_MARGIN_MM) * pane.pxPerMm })];
}

function line(pane, [from, to], showsLength) {
  const { first, last } = pane.shown;
  const levels = [from, to].map((end) => Math.round(end[pane.axis]));
  if (levels[0] !== levels[1] || levels[0] < first || levels[0] > last) return [];
  const [x1, y1] = pane.pointOf(from);
  const [x2, y2] = pane.pointOf(to);
  const group = element("g", { class: "ruler" });
  group.append(element("line", { x1, y1, x2, y2 }));
  if (showsLength) group.append(element("text", { x: x2 + 7, y: y2 - 5 }, `${pane.scan.distanceMm(from, to).toFixed(1)} mm`));
  return [group];
}
