// Orders the entries of a page by the key that the reader chooses, largest first.
const order = document.querySelector("select[name=sort]");
const lists = [...document.querySelectorAll("[data-sorted]")].map((list) => [list, [...list.children]]);

function sortEntries() {
  const key = (entry) => Number(entry.getAttribute(`data-rank-${order.value}`));
  for (const [list, entries] of lists) {
    const sorted = entries.toSorted((a, b) => key(b) - key(a));
    if (sorted.some((entry, index) => entry !== list.children[index])) list.append(...sorted);
    if (list.dataset.limit) sorted.forEach((entry, index) => (entry.hidden = index >= list.dataset.limit));
  }
}

function readOrder() {
  const stored = new URLSearchParams(location.hash.slice(1)).get("sort");
  order.value = [...order.options].find(({ value }) => value === stored)?.value ?? order.options[0].value;
  sortEntries();
}

if (order) {
  order.addEventListener("change", () => {
    // A form of filters keeps its own fields in the address.
    if (!order.form) history.replaceState(null, "", `#sort=${order.value}`);
    sortEntries();
  });
  // A link to a section of the page keeps the order.
  addEventListener("hashchange", () => location.hash.includes("sort=") && readOrder());
  addEventListener("pageshow", readOrder);
}
