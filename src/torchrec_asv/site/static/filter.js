// Search and filters over the rows of a page. The address holds the choice.
const form = document.querySelector("[data-filter]");
const fields = [...form.querySelectorAll("[name]")];
const rows = [...document.querySelectorAll("[data-search]")];
const texts = rows.map((row) => `${row.dataset.search} ${row.querySelector("td, :scope > div:last-child").textContent}`.toLowerCase());
// The numbers of cases that the search finds in another way than by their words.
let alsoFound = new Set();

function applyFilters() {
  const words = form.elements.search.value.toLowerCase().split(/\s+/);
  const chosen = fields.filter((field) => !["search", "sort"].includes(field.name) && field.value);
  rows.forEach((row, index) => {
    row.hidden = !(words.every((word) => texts[index].includes(word)) || alsoFound.has(Number(row.dataset.case)))
      || !chosen.every(({ name, value }) => ` ${row.dataset[name]} `.includes(` ${value} `));
  });
  for (const group of document.querySelectorAll("[data-group]")) {
    group.hidden = !group.querySelector("[data-search]:not([hidden])");
  }
  const shown = rows.filter((row) => !row.hidden).length;
  form.querySelector("output").textContent = `${shown} of ${rows.length}`;
  document.querySelector("[data-empty]").hidden = shown > 0;
}

function readAddress() {
  const stored = new URLSearchParams(location.hash.slice(1));
  form.reset();
  for (const field of fields) field.value = stored.get(field.name) ?? field.value;
  document.querySelector("#offline")?.toggleAttribute("hidden", !stored.has("offline"));
  applyFilters();
}

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", () => {
  history.replaceState(null, "", `#${new URLSearchParams(new FormData(form))}`);
  applyFilters();
});
addEventListener("hashchange", readAddress);
readAddress();
