// The search of Cases also finds functions: which cases run each, and which entries blame it.
const MOST_FUNCTIONS = 20;
const panel = document.querySelector("#functions");

function describeFunction([file, name, cases, entries, watch], data) {
  const { element } = site;
  const address = `#${new URLSearchParams({ search: `${file} ${name}` })}`;
  const blamed = entries.map((index) => data.entries[index]).map(({ title, page, size, state }) =>
    element("small", {}, "Blamed for ", element("a", { href: page }, title), ` (${size}, ${state})`));
  const unmeasured = cases.map((index) => data.workloads[index]).filter(({ rows }) => !rows.length).map(({ name }) => name);
  return element("li", {}, element("a", { href: address }, element("code", {}, name)), element("small", {}, `${file} · ${watch}`),
    unmeasured.length ? element("small", {}, `With no results here yet: ${unmeasured.join(", ")}`) : "", ...blamed);
}

async function findFunctions() {
  const typed = form.elements.search.value;
  const words = typed.toLowerCase().split(/[\s:()]+/).filter(Boolean);
  const data = words.length ? await site.load("functions") : { functions: [] };
  if (typed !== form.elements.search.value) return;
  const matching = data.functions.filter(([file, name]) => words.every((word) => `${file} ${name}`.toLowerCase().includes(word)));
  // Only a whole name brings in a function's cases. Part of one would find nearly all.
  const named = matching.filter(([, name]) => words.some((word) => `.${name.toLowerCase()}.`.includes(`.${word}.`)));
  const found = named.length ? named : matching;
  alsoFound = new Set(named.flatMap(([, , cases]) => cases).flatMap((index) => data.workloads[index].rows));
  const more = found.length - MOST_FUNCTIONS;
  panel.replaceChildren(
    site.element("h2", {}, "Functions"),
    site.element("ul", { className: "functions" }, ...found.slice(0, MOST_FUNCTIONS).map((item) => describeFunction(item, data))),
    more > 0 ? site.element("p", { className: "muted" }, `And ${more} more. Type more of the name.`) : "",
  );
  panel.hidden = !found.length;
  applyFilters();
}

form.addEventListener("input", findFunctions);
addEventListener("hashchange", findFunctions);
findFunctions();
