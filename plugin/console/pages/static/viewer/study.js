// The study page: the viewer, the cards, the review, and the keys that work them.
import { Cards } from "./cards.js";
import { offerEditing } from "./editing.js";
import { offerMarks } from "./marks.js";
import { Review } from "./review.js";
import { Viewer } from "./viewer.js";

// A verdict is given once for each press, however long the key is held.
function listenToKeys({ repeating, single }) {
  document.addEventListener("keydown", (event) => {
    const key = event.key.toLowerCase();
    const act = repeating[key] ?? single[key];
    if (!act || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select, textarea, [type=text], [type=search]")) return;
    event.preventDefault();
    if (!event.repeat || key in repeating) act();
  });
}

const form = document.querySelector(".findings");
const root = document.querySelector(".viewer");
const viewer = root && (await Viewer.open(root));
const cards = new Cards(form, viewer);
const keys = viewer?.keys ?? { repeating: {}, single: {} };
Object.assign(keys.single, { n: () => cards.step(1), p: () => cards.step(-1) });
cards.jumpTo(cards.all[0]);
viewer?.scan.show(viewer.scan.at);

if ("draft" in form.dataset) {
  const review = new Review(form, cards, viewer);
  Object.assign(keys.single, { a: () => review.decide("accept"), r: () => review.decide("reject") });
  if (viewer) {
    form.dataset.editable = "";
    offerEditing(review, cards, viewer);
    offerMarks(review, viewer);
  }
} else {
  cards.show(Object.fromEntries(cards.all.map((card) => [card.dataset.place, card.querySelector("[checked]")?.value])));
}
listenToKeys(keys);
form.addEventListener("click", async ({ target }) => {
  const button = target.closest("[data-copy]");
  if (!button) return;
  await navigator.clipboard.writeText(button.dataset.copy);
  button.querySelector("span").textContent = "Copied";
});

if (viewer) {
  await viewer.priorOpened;
  await Promise.all(viewer.scans.map((scan) => scan.firstPicture));
  root.dataset.ready = "";
}
