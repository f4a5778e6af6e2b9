// The CT viewer. The server renders each slice; this places it, and draws the outlines over it.
const PLANES = ["axial", "coronal", "sagittal"];
const KEPT_PICTURES = 400;
const root = document.querySelector(".viewer");
const windowChoice = root.querySelector("select");
const outlines = root.querySelector("[name=outlines]");
const items = [...document.querySelectorAll(".findings li:not(.none)")];
const pictures = new Map();

function picture(url) {
  if (!pictures.has(url)) {
    const loading = fetch(url).then(async (answer) => {
      if (!answer.ok) throw new Error((await answer.json()).detail);
      return URL.createObjectURL(await answer.blob());
    });
    loading.catch(() => pictures.delete(url));
    pictures.set(url, loading);
    if (pictures.size > KEPT_PICTURES) {
      const [[oldest, blob]] = pictures;
      pictures.delete(oldest);
      blob.then(URL.revokeObjectURL);
    }
  }
  return pictures.get(url);
}

function element(name, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  made.textContent = text;
  return made;
}

function fail(panes, error) {
  Object.assign(panes.querySelector(".status"), { hidden: false, textContent: `No images: ${error.message}.` });
}

class Scan {
  static async open(panes) {
    try {
      const answer = await fetch(panes.dataset.scan);
      const body = await answer.json();
      if (!answer.ok) throw new Error(body.detail);
      panes.querySelector(".status").hidden = true;
      return new Scan(panes, body);
    } catch (error) {
      fail(panes, error);
    }
  }

  constructor(element, { shape, spacing_mm, to_index, nodules }) {
    Object.assign(this, { element, shape, spacing: spacing_mm, to_index, nodules, fieldMm: 400, offsetMm: [0, 0, 0] });
    this.url = element.dataset.scan;
    this.at = shape.map((size) => size >> 1);
    this.panes = [...element.querySelectorAll(".pane")].map((figure) => new Pane(this, figure));
  }

  indexOf(place) {
    const lps = [...place.split(" ").map(Number), 1];
    return this.to_index.map((row) => row.reduce((sum, value, column) => sum + value * lps[column], 0));
  }

  // Two scans scroll together, at the offset that they had at the last nodule.
  alignWith(twin) {
    this.twin = twin;
    this.offsetMm = this.at.map((index, axis) => twin.at[axis] * twin.spacing[axis] - index * this.spacing[axis]);
  }

  show(at, fieldMm = this.fieldMm) {
    this.at = at.map((index, axis) => Math.min(Math.max(Math.round(index), 0), this.shape[axis] - 1));
    this.fieldMm = fieldMm;
    return this.draw();
  }

  moveTo(at) {
    const { twin } = this;
    this.show(at);
    twin?.show(this.at.map((index, axis) => (index * this.spacing[axis] + this.offsetMm[axis]) / twin.spacing[axis]));
  }

  step(axis, by) {
    this.moveTo(this.at.with(axis, this.at[axis] + by));
  }

  draw() {
    return Promise.all(this.panes.map((pane) => pane.draw())).catch((error) => fail(this.element, error));
  }
}

class Pane {
  constructor(scan, figure) {
    Object.assign(this, { scan, figure, axis: PLANES.indexOf(figure.dataset.plane), close: figure.matches(".close") });
    [this.down, this.across] = [0, 1, 2].filter((axis) => axis !== this.axis);
    [this.svg, this.grid, this.image, this.marks] = figure.querySelectorAll("svg, g, image");
    this.grid.setAttribute("transform", `scale(${scan.spacing[this.across]} ${scan.spacing[this.down]})`);
    this.image.setAttribute("width", scan.shape[this.across]);
    this.image.setAttribute("height", scan.shape[this.down]);
    this.slider = figure.querySelector("input");
    this.slider?.setAttribute("max", scan.shape[this.axis] - 1);
    this.slider?.addEventListener("input", () => scan.moveTo(scan.at.with(this.axis, this.slider.valueAsNumber)));
    figure.addEventListener("wheel", (event) => {
      event.preventDefault();
      scan.step(this.axis, Math.sign(event.deltaY));
    });
    this.svg.addEventListener("click", (event) => {
      const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(this.grid.getScreenCTM().inverse());
      scan.moveTo(scan.at.with(this.across, x - 0.5).with(this.down, y - 0.5));
    });
  }

  url(level) {
    return `${this.scan.url}/${PLANES[this.axis]}/${level}?window=${windowChoice.value}`;
  }

  // One slice is fetched at a time, and it appears with its own outlines and number, however fast the wheel turns.
  async draw() {
    if (this.loading) return;
    this.loading = true;
    try {
      let url, level;
      while (url !== this.url((level = this.scan.at[this.axis]))) {
        this.image.setAttribute("href", await picture((url = this.url(level))));
        this.overlay(level);
      }
      for (const next of this.close ? [] : [level + 1, level - 1, level + 2, level - 2]) {
        if (next >= 0 && next < this.scan.shape[this.axis]) picture(this.url(next));
      }
    } finally {
      this.loading = false;
    }
  }

  overlay(level) {
    const { scan, axis, across, down } = this;
    const box = [across, down].map((side) => {
      const whole = scan.shape[side] * scan.spacing[side];
      const near = this.close && scan.fieldMm < whole;
      return near ? [(scan.at[side] + 0.5) * scan.spacing[side] - scan.fieldMm / 2, scan.fieldMm] : [0, whole];
    });
    this.svg.setAttribute("viewBox", [box[0][0], box[1][0], box[0][1], box[1][1]].join(" "));
    this.figure.querySelector("output").value = `${level + 1} / ${scan.shape[axis]}`;
    if (this.slider) this.slider.value = scan.at[axis];
    const drawn = [];
    for (const { number, color, paths, center, size_mm } of outlines.checked ? scan.nodules : []) {
      if (!paths[axis][level]) continue;
      const rejected = scan.isRejected?.(number);
      drawn.push(element("path", { d: paths[axis][level], stroke: color, class: rejected ? "rejected" : "" }));
      if (this.close) continue;
      const x = center[across] + (size_mm / 2 + 3) / scan.spacing[across];
      drawn.push(element("text", { x, y: center[down], fill: color, "font-size": scan.shape[down] / 42 }, number));
    }
    this.marks.replaceChildren(...drawn);
  }
}

async function start() {
  const [scan, prior] = await Promise.all([...root.querySelectorAll(".panes")].map(Scan.open));
  if (!scan) return;
  const verdict = (index, value) => items[index]?.querySelector(`[value=${value}]`);
  scan.isRejected = (number) => verdict(number - 1, "reject").checked;
  for (const nodule of prior?.nodules ?? []) {
    const { number = "", color = "#c9d5df" } = scan.nodules.find(({ uid }) => uid === nodule.uid) ?? {};
    Object.assign(nodule, { number, color });
  }
  let current = 0;

  function link() {
    prior?.alignWith(scan);
    if (prior) scan.alignWith(prior);
  }

  function jump(index) {
    current = (index + items.length) % items.length;
    items.forEach((item, at) => (item.ariaCurrent = at === current ? "true" : null));
    if (document.activeElement.closest(".findings li:not([aria-current])")) document.activeElement.blur();
    items[current].scrollIntoView({ block: "nearest" });
    const { place, priorPlace } = items[current].dataset;
    const { center = scan.indexOf(place), size_mm = 0 } = scan.nodules[current] ?? {};
    const fieldMm = Math.max(64, 2.5 * size_mm);
    const shown = [scan.show(center, fieldMm), prior?.show(prior.indexOf(priorPlace), fieldMm)];
    link();
    return Promise.all(shown);
  }

  function decide(value) {
    verdict(current, value)?.click();
    if (current + 1 < items.length) jump(current + 1);
  }

  items.forEach((item, index) => {
    item.querySelector(".jump i").style.background = scan.nodules[index]?.color ?? "";
    item.addEventListener("click", () => jump(index));
  });
  const draw = () => Promise.all([scan.draw(), prior?.draw()]);
  root.querySelector(".tools").addEventListener("change", draw);
  const keys = {
    arrowup: () => scan.step(0, -1),
    arrowdown: () => scan.step(0, 1),
    o: () => outlines.click(),
    ...(items.length && { n: () => jump(current + 1), p: () => jump(current - 1), a: () => decide("accept"), r: () => decide("reject") }),
  };
  document.addEventListener("keydown", (event) => {
    const act = keys[event.key.toLowerCase()];
    if (act && !event.ctrlKey && !event.metaKey && !event.altKey && !event.target.matches("select")) {
      event.preventDefault();
      act();
    }
  });
  link();
  await (items.length ? jump(0) : draw());
  root.dataset.ready = "";
}

start();
