// A scan's axial slices in Hounsfield units. They are fetched nearest to the reader first, and resliced here.
import { pause, request } from "./requests.js";

const BUDGET_BYTES = 400e6;
const BATCH_BYTES = 4e6;
const REQUESTS = 2;
const RETRY_MS = 1000;
const MISSING_HU = -32768;

export class Slices {
  // `onChange` is called when slices have come, or `problem` has changed.
  constructor(url, shape, onChange) {
    this.url = url;
    this.shape = shape;
    this.onChange = onChange;
    this.pixels = shape[1] * shape[2];
    this.batch = Math.max(Math.floor(BATCH_BYTES / (2 * this.pixels)), 1);
    this.reach = Math.floor(BUDGET_BYTES / (2 * this.pixels) / 2);
    this.loaded = new Map();
    this.asked = new Set();
    this.requests = 0;
    this.arrivals = 0;
    this.problem = null;
  }

  focusOn(level) {
    this.focus = level;
    for (const kept of this.loaded.keys()) {
      if (Math.abs(kept - level) > this.reach) this.loaded.delete(kept);
    }
    this.fetchMore();
  }

  fetchMore() {
    // The slice that the reader waits for does not queue behind the others.
    if (this.isWanted(this.focus) && this.requests <= REQUESTS) this.fetch(this.focus, 1);
    while (this.requests < REQUESTS && this.loaded.size) {
      const run = this.nearestRun();
      if (!run) break;
      this.fetch(run.first, run.count);
    }
  }

  isWanted(level) {
    const isNear = Math.abs(level - this.focus) <= this.reach;
    return isNear && level >= 0 && level < this.shape[0] && !this.loaded.has(level) && !this.asked.has(level);
  }

  nearestRun() {
    for (let distance = 0; distance < this.shape[0]; distance++) {
      for (const direction of [1, -1]) {
        const start = this.focus + direction * distance;
        let count = 0;
        while (count < this.batch && this.isWanted(start + direction * count)) count++;
        if (count) return { first: direction > 0 ? start : start - count + 1, count };
      }
    }
    return null;
  }

  async fetch(first, count) {
    const levels = Array.from({ length: count }, (_, offset) => first + offset);
    levels.forEach((level) => this.asked.add(level));
    this.requests++;
    try {
      const answer = await request(`${this.url}/slices?first=${first}&count=${count}`);
      const buffer = await answer.arrayBuffer();
      levels.forEach((level, offset) => this.loaded.set(level, new Int16Array(buffer, 2 * offset * this.pixels, this.pixels)));
      this.arrivals++;
      this.problem = null;
    } catch (error) {
      this.problem = error.message;
      this.onChange();
      await pause(error.isPassing === false ? 10 * RETRY_MS : RETRY_MS);
    }
    levels.forEach((level) => this.asked.delete(level));
    this.requests--;
    this.onChange();
    this.fetchMore();
  }

  // The greatest value over the planes `first` to `last` across an axis. An axial slab is null until all of it is here.
  slab(axis, first, last) {
    return axis === 0 ? this.axialSlab(first, last) : this.uprightSlab(axis, first, last);
  }

  axialSlab(first, last) {
    const slices = [];
    for (let level = first; level <= last; level++) slices.push(this.loaded.get(level));
    if (slices.includes(undefined)) return null;
    const greatest = slices.pop().slice();
    for (const slice of slices) {
      for (let pixel = 0; pixel < greatest.length; pixel++) greatest[pixel] = Math.max(greatest[pixel], slice[pixel]);
    }
    return greatest;
  }

  uprightSlab(axis, first, last) {
    const [levels, rows, columns] = this.shape;
    const width = axis === 1 ? columns : rows;
    const planeStride = axis === 1 ? columns : 1;
    const pixelStride = axis === 1 ? 1 : columns;
    const greatest = new Int16Array(levels * width).fill(MISSING_HU);
    for (const [level, slice] of this.loaded) {
      for (let plane = first; plane <= last; plane++) {
        for (let x = 0; x < width; x++) {
          const pixel = level * width + x;
          greatest[pixel] = Math.max(greatest[pixel], slice[plane * planeStride + x * pixelStride]);
        }
      }
    }
    return greatest;
  }
}
