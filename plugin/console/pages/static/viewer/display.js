// How every pane shows its image: the window, the zoom, the slab and the outlines.
const MAX_ZOOM = 16;

function clamp(value, least, most) {
  return Math.min(Math.max(value, least), most);
}

export class Display extends EventTarget {
  zoom = 1;
  slabMm = 0;
  showsOutlines = true;

  change(values) {
    Object.assign(this, values);
    this.dispatchEvent(new Event("change"));
  }

  zoomBy(factor) {
    this.change({ zoom: clamp(this.zoom * factor, 1, MAX_ZOOM) });
  }

  // `grays` has an opaque RGBA pixel for each 16-bit value.
  setWindow(levelHu, widthHu) {
    levelHu = clamp(Math.round(levelHu), -1200, 3000);
    widthHu = clamp(Math.round(widthHu), 10, 6000);
    const grays = new Uint32Array(1 << 16);
    for (let hu = -32768; hu < 32768; hu++) {
      const gray = Math.round(255 * clamp((hu - levelHu) / widthHu + 0.5, 0, 1));
      grays[hu & 0xffff] = 0xff000000 | (gray * 0x010101);
    }
    this.change({ levelHu, widthHu, grays });
  }
}
