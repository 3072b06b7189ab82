// Orders the entries of a page by the key that the reader chooses, largest first.
const order = document.querySelector("select[name=sort]");
const lists = [...document.querySelectorAll("[data-sorted]")].map((list) => [list, [...list.children]]);

function sortEntries() {
  const key = (entry) => Number(entry.getAttribute(`data-rank-${order.value}`));
  for (const [list, entries] of lists) {
    const sorted = entries.toSorted((a, b) => key(b) - key(a));
    if (sorted.some((entry, index) => entry !== list.children[index])) list.append(...sorted);
  }
}

if (order) {
  order.addEventListener("change", sortEntries);
  addEventListener("hashchange", sortEntries);
  sortEntries();
}
