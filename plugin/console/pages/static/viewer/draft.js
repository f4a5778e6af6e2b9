// A reader's unsent verdicts, corrections and added nodules. The browser keeps them through a reload or a sign-in.
//
// They are filed under each nodule's place, as a prior that comes late may change the numbers. They hold no identity.
const PREFIX = "pulmonode-draft:";
const KEPT_MS = 7 * 24 * 3600 * 1000;

function forgetOldDrafts() {
  for (const key of Object.keys(localStorage).filter((key) => key.startsWith(PREFIX))) {
    if (JSON.parse(localStorage[key]).savedAt < Date.now() - KEPT_MS) localStorage.removeItem(key);
  }
}

export class Draft {
  // `basis` changes with the images and with each review. `numbers` and `verdicts` are the result's, by place.
  constructor(name, basis, numbers, verdicts) {
    this.key = PREFIX + name;
    this.basis = basis;
    this.numbers = numbers;
    this.issued = { verdicts, corrected: {}, added: [] };
    this.changes = structuredClone(this.issued);
    forgetOldDrafts();
    const kept = JSON.parse(localStorage.getItem(this.key));
    if (!kept) return;
    const places = [...Object.keys(kept.changes.verdicts), ...Object.keys(kept.changes.corrected)];
    this.wasOvertaken = kept.basis !== basis || places.some((place) => !(place in numbers));
    if (this.wasOvertaken) this.forget();
    else this.changes = kept.changes;
  }

  get isChanged() {
    return JSON.stringify(this.changes) !== JSON.stringify(this.issued);
  }

  save() {
    if (this.isChanged) localStorage.setItem(this.key, JSON.stringify({ basis: this.basis, savedAt: Date.now(), changes: this.changes }));
    else this.forget();
  }

  forget() {
    localStorage.removeItem(this.key);
  }

  reset() {
    this.changes = structuredClone(this.issued);
  }

  // Whoever corrects a nodule that has no verdict yet has accepted it.
  correctionOf({ place, added }) {
    if (added) return this.changes.added[added];
    this.changes.verdicts[place] ??= "accept";
    return (this.changes.corrected[place] ??= {});
  }

  writeInto(fields) {
    const { verdicts, corrected, added } = this.changes;
    for (const [place, verdict] of Object.entries(verdicts)) fields.set(`n${this.numbers[place]}`, verdict);
    const byNumber = Object.entries(corrected).map(([place, correction]) => [this.numbers[place], correction]);
    fields.set("edits", JSON.stringify({ corrected: Object.fromEntries(byNumber), added }));
    return fields;
  }
}
