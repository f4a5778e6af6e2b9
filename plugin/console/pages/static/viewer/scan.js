// One scan in its panes. An index is [level, row, column], towards the feet, the back and the patient's left.
import { Pane } from "./pane.js";
import { pause, request } from "./requests.js";
import { Slices } from "./slices.js";

const RETRY_MS = 1500;

function transformed(matrix, point) {
  return matrix.map(([a, b, c, shift]) => a * point[0] + b * point[1] + c * point[2] + shift);
}

export class Scan {
  // Null if the images cannot be had. The pane then says why.
  static async open(element, display) {
    const status = element.querySelector(".status");
    while (true) {
      try {
        const answer = await request(element.dataset.scan);
        const geometry = await answer.json();
        status.hidden = true;
        return new Scan(element, display, geometry);
      } catch (error) {
        status.textContent = `No images: ${error.message}.${error.isPassing ? " Trying again…" : ""}`;
        if (!error.isPassing) return null;
        await pause(RETRY_MS);
      }
    }
  }

  constructor(element, display, geometry) {
    this.element = element;
    this.display = display;
    this.geometry = geometry;
    this.shape = geometry.shape;
    this.spacingMm = geometry.spacing_mm;
    this.nodules = geometry.nodules;
    this.marks = [];
    this.rulers = [];
    this.at = this.shape.map((size) => size >> 1);
    this.closeUpMm = 400;
    this.twin = null;
    this.slices = new Slices(element.dataset.scan, this.shape, () => this.draw());
    this.panes = [...element.querySelectorAll(".pane")].map((figure) => new Pane(this, figure));
    this.mainPane = this.panes[0];
    this.firstPicture = new Promise((resolve) => (this.onPicture = resolve));
    display.addEventListener("change", () => this.draw());
  }

  indexOf(lpsMm) {
    return transformed(this.geometry.to_index, lpsMm);
  }

  lpsOf(index) {
    return transformed(this.geometry.to_lps, index).map((mm) => Number(mm.toFixed(2)));
  }

  distanceMm(from, to) {
    const start = this.lpsOf(from);
    return Math.hypot(...this.lpsOf(to).map((mm, axis) => mm - start[axis]));
  }

  // Two scans scroll together, at the offset that they have now.
  alignWith(twin) {
    this.twin = twin;
    this.offsetMm = this.at.map((index, axis) => twin.at[axis] * twin.spacingMm[axis] - index * this.spacingMm[axis]);
  }

  show(index) {
    this.at = index.map((value, axis) => Math.min(Math.max(Math.round(value), 0), this.shape[axis] - 1));
    this.slices.focusOn(this.at[0]);
    this.draw();
  }

  // As `show`, and a zoomed pane follows.
  jumpTo(index, closeUpMm) {
    this.closeUpMm = closeUpMm;
    this.show(index);
    this.mainPane.centerOn(this.at);
  }

  moveTo(index) {
    this.show(index);
    const { twin } = this;
    twin?.show(this.at.map((value, axis) => (value * this.spacingMm[axis] + this.offsetMm[axis]) / twin.spacingMm[axis]));
  }

  step(axis, by) {
    this.moveTo(this.at.with(axis, this.at[axis] + by));
  }

  draw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.panes.forEach((pane) => pane.draw());
      const { problem } = this.slices;
      const notice = this.element.querySelector(".problem");
      notice.hidden = !problem;
      notice.textContent = problem ? `Some slices are missing: ${problem}. Trying again…` : "";
      if (this.mainPane.shown) this.onPicture();
    });
  }
}
