// The list of findings. One card is the current one: the images show it, and the keys act on it.

export class Cards {
  constructor(form, viewer) {
    this.list = form.querySelector("ol");
    this.viewer = viewer;
    this.markup = new Map(this.all.map((card) => [card.dataset.key, card.outerHTML]));
    this.key = null;
    const cardOf = (event) => event.target.closest("li[data-key]");
    // The focus that a press of the mouse brings would move the cards before its release.
    this.list.addEventListener("focusin", (event) => event.target.matches(":focus-visible") && this.visit(cardOf(event)));
    this.list.addEventListener("click", (event) => {
      if (event.target.closest(".jump")) this.jumpTo(cardOf(event));
      else this.visit(cardOf(event));
    });
    if (viewer) viewer.onSelect = (key) => this.select(this.withKey(key));
  }

  get all() {
    return [...this.list.querySelectorAll("li[data-key]")];
  }

  get current() {
    return this.withKey(this.key);
  }

  withKey(key) {
    return this.all.find((card) => card.dataset.key === key);
  }

  select(card) {
    this.key = card.dataset.key;
    this.all.forEach((other) => (other.ariaCurrent = other === card ? "true" : null));
    if (this.list.contains(document.activeElement) && !card.contains(document.activeElement)) this.focus();
    card.scrollIntoView({ block: "nearest" });
  }

  focus() {
    this.current?.querySelector(".jump").focus({ preventScroll: true });
  }

  visit(card) {
    if (card && card !== this.current) this.jumpTo(card);
  }

  jumpTo(card) {
    if (!card) return;
    this.select(card);
    if (!this.viewer) return;
    const { scan } = this.viewer;
    const { key, place, priorPlace } = card.dataset;
    const nodule = scan.nodules.find((nodule) => nodule.key === key);
    this.viewer.jumpTo(nodule?.center ?? scan.indexOf(JSON.parse(place)), nodule?.size_mm ?? 0, priorPlace && JSON.parse(priorPlace));
  }

  step(by) {
    const { all } = this;
    this.jumpTo(all.at((all.indexOf(this.current) + by) % all.length));
  }

  // A card that has not changed stays, so that it loses no click and no focus.
  replaceWith(list) {
    const focused = this.list.contains(document.activeElement) ? document.activeElement : null;
    const markup = new Map();
    const cards = [...list.children].map((card) => {
      const { key } = card.dataset;
      markup.set(key, card.outerHTML);
      return this.markup.get(key) === card.outerHTML ? (this.withKey(key) ?? card) : card;
    });
    this.markup = markup;
    [...this.list.children].filter((card) => !cards.includes(card)).forEach((card) => card.remove());
    cards.forEach((card, index) => card === this.list.children[index] || this.list.insertBefore(card, this.list.children[index] ?? null));
    if (this.current) this.select(this.current);
    if (focused && focused !== document.activeElement) {
      const twin = this.current?.querySelector(`[data-action="${focused.dataset.action}"]`);
      if (twin) twin.focus({ preventScroll: true });
      else this.focus();
    }
  }

  // `verdicts` are by place.
  show(verdicts) {
    for (const card of this.all) {
      const verdict = verdicts[card.dataset.place];
      card.querySelectorAll(".verdict input").forEach((radio) => (radio.checked = radio.value === verdict));
      const nodule = this.viewer?.scan.nodules.find(({ key }) => key === card.dataset.key);
      if (!nodule) continue;
      nodule.isRejected = verdict === "reject" && !card.dataset.added;
      card.querySelector(".jump i").style.background = nodule.color;
    }
    this.viewer?.scan.draw();
  }
}
