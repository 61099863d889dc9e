"use strict";

const form = document.getElementById("filters");
const { turn, type, text, count } = form.elements;
const chapters = Array.from(document.querySelectorAll(".chapter"), (section) => ({
  section,
  events: Array.from(section.querySelectorAll(".event"), (element) => ({
    element,
    words: element.textContent.toLowerCase(),
  })),
}));
const total = document.querySelectorAll(".event").length;

function filter() {
  const wanted = text.value.trim().toLowerCase();
  for (const { section, events } of chapters) {
    const inTurn = !turn.value || section.dataset.turn === turn.value;
    for (const { element, words } of events) {
      const ofType = !type.value || element.dataset.type === type.value;
      element.hidden = !(inTurn && ofType && words.includes(wanted));
    }
    section.hidden = events.every(({ element }) => element.hidden);
  }
  document.body.classList.toggle("searching", Boolean(type.value || wanted));
  count.value = `${document.querySelectorAll(".event:not([hidden])").length} of ${total} events`;
}

// A link must reach its event even if that is folded or filtered out.
function reveal(hash) {
  const event = document.getElementById(hash.slice(1));
  if (!event?.matches(".event")) return;
  if (event.hidden) {
    form.reset();
    filter();
  }
  event.open = true;
}

form.addEventListener("input", filter);
form.addEventListener("submit", (submit) => submit.preventDefault());
document.addEventListener("click", ({ target }) => reveal(target.closest("a")?.hash ?? ""));
form.hidden = false;
filter();
reveal(location.hash);
