// The marks that scored below the threshold: listed under the findings, and ringed in the images.
import { request, sentence } from "./requests.js";

export function offerMarks(review, viewer) {
  const { scan } = viewer;
  const section = review.form.querySelector(".marks");
  const note = section.querySelector("p");
  let marks = null;

  function rowOf(mark) {
    const row = section.querySelector("template").content.firstElementChild.cloneNode(true);
    const [look, add] = row.querySelectorAll("button");
    look.textContent = `${scan.geometry.image_names[Math.round(mark.center[0])]}: ${mark.diameter_mm.toFixed(0)} mm, score ${mark.score.toFixed(3)}`;
    look.addEventListener("click", () => viewer.jumpTo(mark.center, mark.diameter_mm));
    add.addEventListener("click", () => review.add({ at_lps_mm: mark.center_lps_mm }));
    return row;
  }

  function show() {
    const isFree = (mark) => scan.nodules.every((nodule) => scan.distanceMm(nodule.center, mark.center) > Math.max(nodule.size_mm / 2, 3));
    scan.marks = section.open && marks ? marks.filter(isFree) : [];
    section.querySelector("ul").replaceChildren(...scan.marks.map(rowOf));
    if (marks) note.textContent = scan.marks.length ? "Most of these are not nodules." : "There are none.";
    scan.draw();
  }

  section.addEventListener("toggle", async () => {
    if (section.open && !marks) {
      note.textContent = "Searching the scan…";
      try {
        const answer = await request(`${review.url}/marks`);
        marks = (await answer.json()).map((mark) => ({ ...mark, center: scan.indexOf(mark.center_lps_mm) }));
      } catch (error) {
        note.textContent = sentence(error.message);
      }
    }
    show();
  });
  review.onPreview = show;
}
