// The images of the study page: the current scan, its prior, and the toolbar that serves both.
import { Display } from "./display.js";
import { listenToPointer, panTool, rulerTool, windowTool } from "./pointer.js";
import { Scan } from "./scan.js";

const ZOOM_STEP = 1.4;
const UNPAIRED_COLOR = "#c9d5df";

export class Viewer {
  static async open(root) {
    const display = new Display();
    const [current, prior] = [...root.querySelectorAll(".panes")].map((element) => Scan.open(element, display));
    const scan = await current;
    return scan && new Viewer(root, display, scan, prior);
  }

  // The prior may open later than the scan. `onSelect` is told the key of an outline that was clicked.
  constructor(root, display, scan, openingPrior) {
    this.root = root;
    this.display = display;
    this.scan = scan;
    this.prior = null;
    this.onSelect = () => {};
    this.tools = {
      move: { ...panTool, click: (pane, index, event) => this.click(pane, index, event) },
      window: { ...windowTool, hint: "Drag across for the width, and up or down for the level." },
      ruler: rulerTool,
    };
    this.listenToToolbar();
    this.listenToPanes(scan);
    this.use("move");
    this.priorOpened = openingPrior?.then((prior) => prior && this.takePrior(prior));
  }

  get scans() {
    return this.prior ? [this.scan, this.prior] : [this.scan];
  }

  takePrior(prior) {
    this.prior = prior;
    this.listenToPanes(prior);
    prior.mainPane.turnTo(this.scan.mainPane.axis);
    this.setNodules(this.scan.nodules);
    this.showInPrior();
  }

  // The prior's outlines take the numbers and colours of the nodules that they are paired with.
  setNodules(nodules) {
    this.scan.nodules = nodules;
    for (const earlier of this.prior?.nodules ?? []) {
      const later = nodules.find((nodule) => nodule.uid === earlier.uid);
      Object.assign(earlier, { key: later?.key, number: later?.number ?? "", color: later?.color ?? UNPAIRED_COLOR });
    }
    this.scans.forEach((scan) => scan.draw());
  }

  jumpTo(index, sizeMm, priorLpsMm) {
    this.scan.jumpTo(index, Math.max(64, 2.5 * sizeMm));
    this.priorLpsMm = priorLpsMm;
    this.showInPrior();
  }

  // Without a place of its own, the prior keeps its offset, or begins at its middle.
  showInPrior() {
    const { scan, prior, priorLpsMm } = this;
    if (!prior) return;
    if (!priorLpsMm && scan.twin) scan.moveTo(scan.at);
    prior.jumpTo(priorLpsMm ? prior.indexOf(priorLpsMm) : prior.at, scan.closeUpMm);
    prior.alignWith(scan);
    scan.alignWith(prior);
  }

  click(pane, index, event) {
    const key = event.target.closest("[data-key]")?.dataset.key;
    if (key) this.onSelect(key);
    pane.scan.moveTo(pane.brightestAt(index));
  }

  // `tool` is a name in the toolbar, or a tool of the caller's.
  use(tool) {
    this.tool = this.tools[tool] ?? tool;
    for (const button of this.root.querySelectorAll("[data-tool]")) button.ariaPressed = String(button.dataset.tool === tool);
    this.root.dataset.using = this.tools[tool] ? tool : "other";
    const hint = this.root.querySelector(".hints");
    hint.textContent = this.tool.hint ?? hint.dataset.keys;
    for (const scan of this.scans) {
      scan.panes.forEach((pane) => (pane.sketch = null));
      scan.draw();
    }
  }

  turnTo(axis) {
    for (const button of this.root.querySelectorAll("[data-plane]")) button.ariaPressed = String(button.dataset.plane === `${axis}`);
    for (const scan of this.scans) {
      scan.mainPane.turnTo(axis);
      scan.draw();
    }
  }

  listenToPanes(scan) {
    scan.panes.forEach((pane) => listenToPointer(pane, () => this.tool));
  }

  listenToToolbar() {
    const { root, display } = this;
    const on = (selector, type, act) => root.querySelectorAll(selector).forEach((control) => control.addEventListener(type, () => act(control)));
    const slab = root.querySelector("[name=slab]");
    on("[data-tool]", "click", (button) => this.use(button.dataset.tool));
    on("[data-plane]", "click", (button) => this.turnTo(Number(button.dataset.plane)));
    on("[data-window]", "click", (button) => display.setWindow(...JSON.parse(button.dataset.window)));
    on("[data-zoom]", "click", (button) => display.zoomBy(ZOOM_STEP ** button.dataset.zoom));
    on("[name=outlines]", "click", () => display.change({ showsOutlines: !display.showsOutlines }));
    on("[name=mip]", "click", () => display.change({ slabMm: display.slabMm ? 0 : slab.valueAsNumber }));
    on("[name=slab]", "input", () => display.change({ slabMm: slab.valueAsNumber }));
    display.addEventListener("change", () => this.showSettings());
    root.querySelector("[data-window]").click();
  }

  showSettings() {
    const { root, display } = this;
    root.querySelector("[name=mip]").ariaPressed = String(display.slabMm > 0);
    root.querySelector("[name=outlines]").ariaPressed = String(display.showsOutlines);
    for (const button of root.querySelectorAll("[data-window]")) {
      const [levelHu, widthHu] = JSON.parse(button.dataset.window);
      button.ariaPressed = String(levelHu === display.levelHu && widthHu === display.widthHu);
    }
    root.querySelector(".settings").value = `W ${display.widthHu} L ${display.levelHu} · ${display.zoom.toFixed(1)}×`;
  }

  // `repeating` keys may be held down.
  get keys() {
    const step = (by) => () => this.scan.step(this.scan.mainPane.axis, by);
    const zoom = (power) => () => this.display.zoomBy(ZOOM_STEP ** power);
    const buttons = [...this.root.querySelectorAll("[aria-keyshortcuts]")];
    return {
      repeating: { arrowup: step(-1), arrowdown: step(1), pageup: step(-10), pagedown: step(10), "+": zoom(1), "=": zoom(1), "-": zoom(-1) },
      single: Object.fromEntries(buttons.map((button) => [button.ariaKeyShortcuts.toLowerCase(), () => button.click()])),
    };
  }
}
