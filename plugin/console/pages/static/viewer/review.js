// A reader's work on the findings. The service works out each change, and the page shows what would be sent.
import { Draft } from "./draft.js";
import { request, sentence } from "./requests.js";

export class Review {
  constructor(form, cards, viewer) {
    this.form = form;
    this.cards = cards;
    this.viewer = viewer;
    this.url = form.dataset.study;
    const judged = cards.all.filter((card) => card.querySelector(".verdict"));
    const numbers = Object.fromEntries(judged.map(({ dataset }) => [dataset.place, dataset.key]));
    // From the markup, as a browser may fill the buttons with what they held under another revision.
    const verdicts = judged.map((card) => [card.dataset.place, card.querySelector(".verdict [checked]")?.value]);
    this.draft = new Draft(form.dataset.draft, form.dataset.basis, numbers, Object.fromEntries(verdicts.filter(([, verdict]) => verdict)));
    this.lastWorkable = structuredClone(this.draft.issued);
    this.onPreview = () => {};

    form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.send();
    });
    form.addEventListener("change", ({ target }) => target.matches(".verdict input") && this.judge(target.closest("li"), target.value));
    form.querySelector("[data-action=discard]").addEventListener("click", () => this.change(() => this.draft.reset()));
    if (this.draft.wasOvertaken) this.say("The result has changed, so your unsent verdicts and corrections were dropped. This is the newer one.");
    this.show();
    if (this.draft.isChanged || "outdated" in form.dataset) this.preview();
  }

  judge(card, verdict) {
    this.change(({ verdicts }) => (verdicts[card.dataset.place] = verdict));
  }

  // For the keys: judge the current nodule, and go on to the next.
  decide(verdict) {
    const card = this.cards.current;
    if (!card?.querySelector(".verdict")) return;
    this.judge(card, verdict);
    this.cards.jumpTo(card.nextElementSibling);
  }

  correct(card, act) {
    return this.change(() => act(this.draft.correctionOf(card.dataset)));
  }

  async add(addition) {
    const index = this.draft.changes.added.length;
    await this.change(({ added }) => added.push(addition));
    this.cards.jumpTo(this.cards.all.find((card) => card.dataset.added === `${index}`));
  }

  change(act) {
    act(this.draft.changes);
    this.say("");
    this.draft.save();
    this.show();
    return this.preview();
  }

  show() {
    this.cards.show(this.draft.changes.verdicts);
    this.form.querySelector(".unsent").hidden = !this.draft.isChanged;
  }

  say(text) {
    const message = this.form.querySelector("[role=alert]");
    message.hidden = !text;
    message.textContent = text;
  }

  post(path) {
    const hidden = [...this.form.querySelectorAll("[type=hidden]")].map(({ name, value }) => [name, value]);
    return request(`${this.url}/${path}`, { method: "POST", body: this.draft.writeInto(new URLSearchParams(hidden)) });
  }

  // One request is under way at a time, and only the answer to the newest draft is shown.
  preview() {
    this.previewing ??= this.previewUntilCurrent().finally(() => (this.previewing = null));
    return this.previewing;
  }

  async previewUntilCurrent() {
    this.form.ariaBusy = "true";
    let asked;
    while (asked !== JSON.stringify(this.draft.changes)) {
      asked = JSON.stringify(this.draft.changes);
      try {
        const answer = await this.post("preview");
        const preview = await answer.json();
        this.lastWorkable = JSON.parse(asked);
        if (asked === JSON.stringify(this.draft.changes)) this.showPreview(preview);
      } catch (error) {
        this.say(sentence(error.message));
        if (error.isRefusedEdit) this.takeBackEdits();
      }
    }
    this.form.ariaBusy = null;
  }

  takeBackEdits() {
    const { corrected, added } = structuredClone(this.lastWorkable);
    Object.assign(this.draft.changes, { corrected, added });
    this.draft.save();
    this.show();
  }

  showPreview({ html, nodules }) {
    const parts = new DOMParser().parseFromString(html, "text/html");
    for (const part of parts.querySelectorAll("[id]")) document.getElementById(part.id).replaceWith(part);
    this.viewer?.setNodules(nodules);
    this.cards.replaceWith(parts.querySelector("ol"));
    this.show();
    this.onPreview();
  }

  async send() {
    const button = this.form.querySelector("footer .primary");
    button.disabled = true;
    try {
      // Nothing goes out that the reader has not been shown.
      const edits = JSON.stringify(this.draft.changes);
      await this.previewing;
      if (edits === JSON.stringify(this.draft.changes)) {
        await this.post("review");
        this.draft.forget();
        history.scrollRestoration = "manual"; // The answer is at the top.
        location.reload();
        return;
      }
    } catch (error) {
      this.say(sentence(error.message));
    }
    button.disabled = false;
  }
}
