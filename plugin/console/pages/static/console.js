// Local times, and pages that keep themselves up to date. Everything else works without a script.
const EVERY_MS = 2000;
const local = new Intl.DateTimeFormat("sv", { dateStyle: "short", timeStyle: "short" });

function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    time.title = time.textContent;
    time.textContent = local.format(new Date(time.dateTime));
  }
}

function poll(url, headers, take) {
  const sign = document.getElementById("live");
  async function ask() {
    if (!document.hidden) {
      const answer = await fetch(url, { headers }).catch(() => null);
      if (answer?.status === 401) return location.reload();
      if (answer?.ok) await take(answer);
      sign?.classList.toggle("lost", !answer?.ok);
      sign?.replaceChildren(answer?.ok ? "Live" : "No connection: this list may be out of date");
    }
    setTimeout(ask, EVERY_MS);
  }
  setTimeout(ask, EVERY_MS);
}

// The keyboard's focus stays on its study, or at its place in the list if the study has left.
function replaceRows(container, html) {
  const controls = () => [...container.querySelectorAll("a, button")];
  const targetOf = (control) => control.href ?? control.formAction + control.value;
  const focused = document.activeElement;
  const place = controls().indexOf(focused);
  const scrolled = container.querySelector(".scroll")?.scrollLeft ?? 0;
  container.innerHTML = html;
  showLocalTimes(container);
  container.querySelector(".scroll")?.scrollTo(scrolled, 0);
  if (place >= 0) {
    const same = controls().find((control) => targetOf(control) === targetOf(focused));
    (same ?? controls()[place] ?? controls().at(-1))?.focus({ preventScroll: true });
  }
}

showLocalTimes(document);

document.querySelector("[data-back]")?.addEventListener("click", (event) => {
  if (history.length > 1) {
    event.preventDefault();
    history.back();
  }
});

const rows = document.querySelector("[data-live]");
if (rows) {
  let shown;
  poll(location.href, { "X-Rows-Only": "1" }, async (answer) => {
    const html = await answer.text();
    if (html !== shown) {
      shown = html;
      replaceRows(rows, html);
    }
  });
}

const study = document.querySelector("[data-watch]")?.dataset;
if (study) {
  poll(study.watch, {}, async (answer) => {
    const { state, revision, delivery } = await answer.json();
    document.getElementById("delivery").textContent = delivery ? ` · ${delivery}` : "";
    const revised = String(revision ?? "") !== study.revision;
    // A reader's unsent verdicts are not thrown away.
    if (document.querySelector(".findings")) document.getElementById("changed").hidden = !revised;
    else if (revised || state !== study.state) location.reload();
  });
}
