// What the mouse does in a pane. The right button always windows, the middle one pans, and the left works the tool.
//
// A tool may have `click(pane, index, event)`, `drag(pane, shiftPx)` and `line(pane, [from, to])`. One that takes a line
// has it sketched while it is drawn, beside its own `lines`.
const CLICK_PX = 4;
const WHEEL_STEP_PX = 50;
const ZOOM_PER_PX = 0.003;

export const panTool = {
  drag(pane, shiftPx) {
    if (pane.isCloseUp) return;
    pane.panBy(shiftPx);
    pane.scan.twin?.mainPane.panBy(shiftPx);
  },
};

export const windowTool = {
  drag({ scan: { display } }, [acrossPx, downPx]) {
    const huPerPx = Math.max(display.widthHu / 300, 1);
    display.setWindow(display.levelHu + downPx * huPerPx, display.widthHu + acrossPx * huPerPx);
  },
};

export const rulerTool = {
  hint: "Drag to measure. A click clears the rulers.",
  line: (pane, ends) => pane.scan.rulers.push(ends),
  click: (pane) => (pane.scan.rulers = []),
};

export function listenToPointer(pane, currentTool) {
  const { figure, svg } = pane;
  svg.addEventListener("contextmenu", (event) => event.preventDefault());
  svg.addEventListener("pointerdown", (event) => {
    const tool = [currentTool(), panTool, windowTool][event.button];
    if (tool && pane.shown) follow(pane, tool, event);
  });

  // A touchpad sends many small turns.
  let turnedPx = 0;
  figure.addEventListener("wheel", (event) => {
    event.preventDefault();
    if (event.ctrlKey) return zoomAt(pane, event);
    turnedPx += event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? event.deltaY : event.deltaY * WHEEL_STEP_PX;
    if (Math.abs(turnedPx) >= WHEEL_STEP_PX) {
      pane.scan.step(pane.axis, Math.sign(turnedPx));
      turnedPx = 0;
    }
  });
}

function follow(pane, tool, pressed) {
  const { svg, scan } = pane;
  const from = pane.indexAt(pressed);
  const endAt = (event) => pane.indexAt(event).with(pane.axis, from[pane.axis]);
  const gesture = new AbortController();
  const options = { signal: gesture.signal };
  let previous = pressed;
  let hasMoved = false;

  function move(event) {
    hasMoved ||= Math.hypot(event.clientX - pressed.clientX, event.clientY - pressed.clientY) > CLICK_PX;
    if (!hasMoved) return;
    tool.drag?.(pane, [event.clientX - previous.clientX, event.clientY - previous.clientY]);
    if (tool.line) pane.sketch = [...(tool.lines ?? []), [from, endAt(event)]];
    previous = event;
    scan.draw();
  }

  function release(event) {
    gesture.abort();
    pane.sketch = null;
    if (event.type === "pointerup" && hasMoved) tool.line?.(pane, [from, endAt(event)]);
    if (event.type === "pointerup" && !hasMoved) tool.click?.(pane, from, pressed);
    scan.draw();
  }

  svg.setPointerCapture(pressed.pointerId);
  svg.addEventListener("pointermove", move, options);
  svg.addEventListener("pointerup", release, options);
  svg.addEventListener("pointercancel", release, options);
}

// What is under the pointer stays there.
function zoomAt(pane, event) {
  if (pane.isCloseUp || !pane.shown) return;
  const index = pane.indexAt(event);
  const before = pane.pointOf(index);
  pane.scan.display.zoomBy(Math.exp(-event.deltaY * ZOOM_PER_PX));
  pane.place();
  panTool.drag(pane, pane.pointOf(index).map((px, side) => before[side] - px));
}
