// The tools that add and correct nodules, and the controls on the cards that call for them.
import { pause, request } from "./requests.js";

const WARM_UP_AFTER_MS = 2000;

export function offerEditing(review, cards, viewer) {
  const { form } = review;
  viewer.tools.add = addTool(review, viewer);

  const actions = {
    smaller: (card) => resize(card, -1),
    larger: (card) => resize(card, 1),
    callipers: (card) => measure(card, "callipers"),
    "solid-callipers": (card) => measure(card, "solid_callipers"),
    "no-callipers": (card) => review.correct(card, (correction) => Object.assign(correction, { callipers: "none", solid_callipers: "none" })),
    undo: (card) => review.change(({ corrected }) => delete corrected[card.dataset.place]),
    remove,
  };

  // A tool that is in use may have been called for by this card.
  function remove(card) {
    viewer.use("move");
    review.change(({ added }) => added.splice(card.dataset.added, 1));
  }

  function resize(card, direction) {
    review.correct(card, (correction) => (correction.resize_mm = (correction.resize_mm ?? 0) + direction * card.dataset.stepMm));
  }

  function measure(card, field) {
    viewer.use(callipersTool(viewer, (callipers) => review.correct(card, (correction) => (correction[field] = callipers))));
  }

  async function pair(card, prior) {
    await review.correct(card, (correction) => (correction.prior = prior));
    cards.jumpTo(cards.withKey(card.dataset.key));
  }

  form.addEventListener("click", ({ target }) => actions[target.closest("li [data-action]")?.dataset.action]?.(target.closest("li")));
  form.addEventListener("change", ({ target }) => {
    if (!target.matches("li select")) return;
    const card = target.closest("li");
    const { value } = target;
    // The card shows the choice once the service has taken it. Until then, the keys belong to the viewer again.
    target.value = target.querySelector("[selected]").value;
    cards.focus();
    if (target.dataset.field !== "prior") review.correct(card, (correction) => (correction[target.dataset.field] = value));
    else if (value === "pick") viewer.use(pairTool(viewer, (point) => pair(card, point)));
    else pair(card, value);
  });

  // The networks load and prepare the scan while the reader looks, so that the first click is not kept waiting.
  viewer.scan.firstPicture.then(() => pause(WARM_UP_AFTER_MS)).then(() => request(`${review.url}/ready`)).catch(() => {});
}

function addTool(review, viewer) {
  function add(pane, index, more) {
    if (pane.scan !== viewer.scan) return;
    viewer.use("move");
    review.add({ at_lps_mm: viewer.scan.lpsOf(index), ...more });
  }

  return {
    hint: "Click the nodule, or drag across it to give its size. Esc cancels.",
    click: (pane, index) => add(pane, pane.brightestAt(index)),
    line(pane, [from, to]) {
      const middle = from.map((value, axis) => (value + to[axis]) / 2);
      add(pane, pane.brightestAt(middle), { diameter_mm: viewer.scan.distanceMm(from, to) });
    },
  };
}

function callipersTool(viewer, onDone) {
  return {
    hint: "On one axial slice, drag the long axis and then the short axis. Esc cancels.",
    lines: [],
    line(pane, ends) {
      if (pane.scan !== viewer.scan || pane.axis !== 0) return;
      this.lines = [...this.lines.filter(([from]) => from[0] === ends[0][0]), ends];
      pane.sketch = this.lines;
      if (this.lines.length < 2) return;
      const [long, short] = this.lines.map((line) => line.map((index) => viewer.scan.lpsOf(index)));
      viewer.use("move");
      onDone({ long_lps_mm: long, short_lps_mm: short });
    },
  };
}

function pairTool(viewer, onDone) {
  return {
    hint: "Click the same nodule in the prior. Esc cancels.",
    click(pane, index) {
      if (pane.scan !== viewer.prior) return;
      viewer.use("move");
      onDone(viewer.prior.lpsOf(pane.brightestAt(index)));
    },
  };
}
