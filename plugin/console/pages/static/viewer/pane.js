// One plane of a scan. The main pane zooms and pans, and a close-up follows the scan's position.
import { overlayOf } from "./overlay.js";

const PLANES = ["Axial", "Coronal", "Sagittal"];

export class Pane {
  constructor(scan, figure) {
    this.scan = scan;
    this.figure = figure;
    this.isCloseUp = figure.matches(".close");
    this.canvas = figure.querySelector("canvas");
    this.svg = figure.querySelector("svg");
    this.slider = figure.querySelector("input");
    this.slider?.addEventListener("input", () => scan.moveTo(scan.at.with(this.axis, this.slider.valueAsNumber)));
    this.sketch = null;
    this.turnTo(Number(figure.dataset.axis));
    new ResizeObserver(([{ contentRect }]) => {
      this.sizePx = [contentRect.width, contentRect.height];
      scan.draw();
    }).observe(figure);
  }

  turnTo(axis) {
    const { shape, spacingMm, geometry } = this.scan;
    this.axis = axis;
    // The volume's axes that run across and down the picture. Pairs below are in this order.
    this.sides = [2, 1, 0].filter((side) => side !== axis);
    this.wholeMm = this.sides.map((side) => shape[side] * spacingMm[side]);
    this.centerOn(this.scan.at);
    this.canvas.width = shape[this.sides[0]];
    this.canvas.height = shape[this.sides[1]];
    this.image = new ImageData(this.canvas.width, this.canvas.height);
    this.shown = null;
    this.slider?.setAttribute("max", shape[axis] - 1);
    this.figure.querySelectorAll("i").forEach((edge, index) => (edge.textContent = geometry.edges[axis][index]));
  }

  centerOn(index) {
    this.centerMm = this.sides.map((side) => (index[side] + 0.5) * this.scan.spacingMm[side]);
  }

  panBy(shiftPx) {
    if (!this.shown) return;
    this.centerMm = this.middleMm.map((mm, side) => mm - shiftPx[side] / this.pxPerMm);
    this.place();
    this.scan.draw();
  }

  // The index under a point of the window, on the plane that is shown.
  indexAt({ clientX, clientY }) {
    const { left, top } = this.figure.getBoundingClientRect();
    const pointPx = [clientX - left, clientY - top];
    const index = this.scan.at.with(this.axis, this.shown.level);
    this.sides.forEach((axis, side) => (index[axis] = (pointPx[side] - this.originPx[side]) / this.voxelPx[side] - 0.5));
    return index;
  }

  pointOf(index) {
    return this.sides.map((axis, side) => this.originPx[side] + (index[axis] + 0.5) * this.voxelPx[side]);
  }

  // In a slab, the index of the voxel that shows at this place.
  brightestAt(index) {
    const [level, row, column] = index.map(Math.round);
    let brightest = index;
    let greatestHu = -Infinity;
    for (let plane = this.shown.first; plane <= this.shown.last; plane++) {
      const voxel = [level, row, column].with(this.axis, plane);
      const hu = this.scan.slices.loaded.get(voxel[0])?.[voxel[1] * this.scan.shape[2] + voxel[2]];
      if (hu > greatestHu) {
        greatestHu = hu;
        brightest = index.with(this.axis, plane);
      }
    }
    return brightest;
  }

  // Until a slice has come, the last one stays, with its own number and outlines.
  draw() {
    if (!this.sizePx) return;
    this.paint();
    if (!this.shown) return;
    this.place();
    this.svg.replaceChildren(...overlayOf(this));
    this.figure.querySelector("output").value = this.caption();
    if (this.slider) this.slider.value = this.scan.at[this.axis];
  }

  paint() {
    const { axis, scan } = this;
    const { grays, slabMm } = scan.display;
    const level = scan.at[axis];
    const reach = this.isCloseUp || !slabMm ? 0 : Math.max(Math.round((slabMm / scan.spacingMm[axis] - 1) / 2), 1);
    const first = Math.max(level - reach, 0);
    const last = Math.min(level + reach, scan.shape[axis] - 1);
    const key = [level, first, last, axis === 0 ? 0 : scan.slices.arrivals].join();
    if (key !== this.shown?.key) {
      const hu = scan.slices.slab(axis, first, last);
      if (hu) this.shown = { key, level, first, last, hu };
    }
    if (!this.shown || this.shown.grays === grays) return;
    const { hu } = this.shown;
    const rgba = new Uint32Array(this.image.data.buffer);
    for (let pixel = 0; pixel < hu.length; pixel++) rgba[pixel] = grays[hu[pixel] & 0xffff];
    this.canvas.getContext("2d").putImageData(this.image, 0, 0);
    this.shown.grays = grays;
  }

  place() {
    const { scan, sizePx, wholeMm } = this;
    const fitted = Math.min(sizePx[0] / wholeMm[0], sizePx[1] / wholeMm[1]);
    if (this.isCloseUp) {
      this.pxPerMm = Math.max(Math.min(...sizePx) / scan.closeUpMm, fitted);
      this.centerOn(scan.at);
    } else {
      this.pxPerMm = fitted * scan.display.zoom;
    }
    // No more margin shows than must.
    this.middleMm = this.centerMm.map((mm, side) => {
      const halfMm = Math.min(sizePx[side] / this.pxPerMm, wholeMm[side]) / 2;
      return Math.min(Math.max(mm, halfMm), wholeMm[side] - halfMm);
    });
    this.voxelPx = this.sides.map((axis) => scan.spacingMm[axis] * this.pxPerMm);
    this.originPx = this.middleMm.map((mm, side) => sizePx[side] / 2 - mm * this.pxPerMm);
    this.matrix = `matrix(${this.voxelPx[0]}, 0, 0, ${this.voxelPx[1]}, ${this.originPx})`;
    this.canvas.style.transform = this.matrix;
  }

  caption() {
    if (this.isCloseUp) return PLANES[this.axis];
    const { level, first, last } = this.shown;
    const name = this.axis === 0 ? this.scan.geometry.image_names[level] : PLANES[this.axis];
    const slabMm = (last - first + 1) * this.scan.spacingMm[this.axis];
    return last > first ? `${name} · MIP ${Number(slabMm.toFixed(1))} mm` : name;
  }
}
