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

const search = document.getElementById("search");
const requests = Array.from(document.querySelectorAll(".request"), (element) => ({
  element,
  row: element.dataset.row,
  body: element.querySelector("pre").textContent,
}));

// By the rule of `replay ledger --file`: one long line, two short ones, or all that there are.
async function find() {
  const [file] = search.elements.file.files;
  const typed = search.elements.text.value;
  const all = !typed && file ? (await file.text()).split(/\r\n?|\n/) : [];
  const long = all.map((line) => line.trim()).filter((line) => line.length >= search.dataset.short);
  const lines = typed ? [typed] : [...new Set(long)];
  const held = requests.map(({ body }) => lines.filter((line) => body.includes(line)));
  const suffices = (row) => {
    const found = [...new Set(held.filter((_, at) => requests[at].row === row).flat())];
    return found.length >= Math.min(2, lines.length) || found[0]?.length >= search.dataset.long;
  };
  const asked = Boolean(typed || file);
  requests.forEach(({ element, row }, at) => {
    element.hidden = asked && !(held[at].length && suffices(row));
  });
  const hits = requests.filter(({ element }) => !element.hidden).length;
  const verdict = hits ? `Found in ${hits} of ${requests.length} requests.` : "Not found.";
  document.getElementById("found").value = asked ? verdict : "";
}

if (search) {
  search.addEventListener("input", find);
  search.addEventListener("submit", (submit) => submit.preventDefault());
  search.hidden = false;
}
form.addEventListener("input", filter);
form.addEventListener("submit", (submit) => submit.preventDefault());
document.addEventListener("click", ({ target }) => reveal(target.closest("a")?.hash ?? ""));
form.hidden = false;
filter();
reveal(location.hash);
