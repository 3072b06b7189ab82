// Two commits side by side. A commit that was not measured never gets a value.
const form = document.querySelector("#choice");
const result = document.querySelector("#result");
const inputs = [form.elements.base, form.elements.head];
// The field that the reader is typing in, which nothing else may fill.
let editing;
const { element, locate } = site;
const VERDICTS = {
  slower: ["▲ slower", "open"], faster: ["▼ faster", "improvement"],
  larger: ["▲ larger", "open"], smaller: ["▼ smaller", "improvement"],
  worse: ["▲ worse", "open"], better: ["▼ better", "improvement"],
  higher: ["▲ higher", ""], lower: ["▼ lower", ""],
  inconclusive: ["? inconclusive", "caution"], missing: ["– not comparable", ""],
  unclear: ["≈ no clear change", ""], same: ["= the same", ""],
};

// A ratio's place among the limits: 0 is below the first, 1 is on it, 2 is above it, and so on.
function lookUp({ limits, verdicts }, low, ratio, high) {
  const place = (end) => limits.filter((limit) => limit < end).length + limits.filter((limit) => limit <= end).length;
  return verdicts[[low, ratio, high].map(place).join()];
}

function readingOf(cell) {
  const [value, below = 0, above = 0, note, anchor, link = 0] = [cell].flat();
  return { value, below, above, note, anchor, link, hasRatio: value > 0 && below !== null };
}

// There are too many pairs of commits to store, so the page adds up the errors of two readings.
// Python works out each error and each verdict, and a test holds this sum to Python's.
function fromReadings(cells, entry, tables) {
  const [base, head] = cells.map(readingOf);
  if (!base.hasRatio || !head.hasRatio) {
    if (head.value === base.value) return { verdict: "same" };
    return { verdict: head.value > base.value ? "higher" : "lower", note: base.value === 0 ? "from 0" : undefined };
  }
  const table = tables[base.note || head.note ? entry.unpairedTable : entry.pairedTable];
  const ratio = head.value / base.value;
  const links = base.anchor === head.anchor ? 0 : Math.hypot(base.link, head.link);
  const distance = table.distanceError * Math.max(Math.abs(Math.log(ratio)), links);
  const errors = [Math.hypot(head.below, base.above, distance), Math.hypot(head.above, base.below, distance)];
  const [below, above] = errors.map((error) => Math.hypot(table.widening * error, table.unpairedError));
  const [low, high] = [ratio / Math.exp(below), ratio * Math.exp(above)];
  const verdict = lookUp(table, low, ratio, high);
  return low < high ? { verdict, ratio, bounds: [low, high], basis: "readings" } : { verdict, ratio, basis: "exact" };
}

// Where sweeps have settled the whole stretch, the levels that they found speak for it.
function fromSweeps(line, index, ends, table) {
  const [base, head] = ends.map((position) => {
    const [, , chain, level, count] = line.levels[index].find(([first, last]) => first <= position && position <= last) ?? [];
    return { chain, level, count };
  });
  if (ends[0] === ends[1] || base.chain === undefined || base.chain !== head.chain) return { verdict: "missing" };
  const [ratio, count] = [head.level / base.level, Math.abs(head.count - base.count)];
  const verdict = lookUp(table, ratio, ratio, ratio);
  if (count) return { verdict, ratio, basis: "sweep", note: `from ${count} change${count > 1 ? "s" : ""} in a sweep` };
  const crossed = line.settled[index].filter(([first, last]) => last > Math.min(...ends) && first < Math.max(...ends));
  const coarsest = Math.max(...crossed.map(([, , threshold]) => threshold));
  return { verdict, basis: "sweep", note: `a sweep found none over ${site.amount(100 * coarsest)}%` };
}

// An entry's own figure comes first, then the two readings, and last what sweeps found.
function verdictOn({ cases, tables }, line, index, ends, cells) {
  const known = line.known[index][ends.join("-")];
  if (known) return known;
  if (cells.some((cell) => typeof cell === "string")) return { verdict: "missing" };
  if (cells.includes(undefined)) return fromSweeps(line, index, ends, tables[cases[index].pairedTable]);
  return fromReadings(cells, cases[index], tables);
}

function valueCell(cell, { unit, page }) {
  if (cell === undefined) return element("span", { className: "muted" }, "not measured");
  if (typeof cell === "string") return element("a", { href: `${page}#gaps`, title: "See why" }, cell);
  const { value, note } = readingOf(cell);
  return [site.amount(value, unit), note && element("small", {}, note)];
}

function rowOf({ entry, cells, verdict, ratio, bounds, basis, note }) {
  const [text, look] = VERDICTS[verdict];
  const detail = element("small", {}, element("b", {}, entry.metric), entry.params && ` · ${entry.params}`);
  const remarks = [bounds && site.interval(...bounds), basis === "paired" && "paired directly", note].filter(Boolean);
  const mark = ["paired", "exact"].includes(basis) ? "" : site.ESTIMATE;
  const name = entry.fields.case.split(/(?<=\.)/).flatMap((part) => [part, element("wbr")]);
  return [
    [element("a", { className: "case", href: entry.page }, ...name), detail],
    element("span", { className: `badge ${look}` }, text),
    [ratio && element("b", {}, mark + site.ratio(ratio)), ...remarks.map((text) => element("small", {}, text))],
    ...cells.map((cell) => valueCell(cell, entry)),
  ];
}

function downloadComparison(history, line, [base, head], rows) {
  const fields = ({ entry, cells, verdict, ratio, bounds = [], basis, note }) => {
    const [before, after] = cells.map((cell) => (typeof cell === "string" ? undefined : readingOf(cell).value));
    return {
      ...entry.fields, base: base.id, head: head.id, base_value: before, head_value: after,
      verdict: VERDICTS[verdict][0].slice(2), ratio, ratio_low: bounds[0], ratio_high: bounds[1], basis,
      machine: line.name, note: note ?? cells.find((cell) => typeof cell === "string"),
    };
  };
  saveCsv(history, `${base.name}-to-${head.name}`, rows.map(fields));
}

function report(history, line, ends, rows) {
  const order = Object.keys(VERDICTS);
  const size = (row) => Math.abs(Math.log(row.ratio ?? 1));
  rows.sort((a, b) => order.indexOf(a.verdict) - order.indexOf(b.verdict) || size(b) - size(a));
  const tally = order.map((verdict) => [rows.filter((row) => row.verdict === verdict).length, VERDICTS[verdict][0].slice(2)])
    .filter(([count]) => count).map(([count, text]) => `${count} ${text.replace(/^no /, "with no ")}`);
  const fact = (name, ...content) => element("div", {}, element("dt", {}, name), element("dd", {}, ...content));
  const commits = ends.map((position) => site.commit(history, position));
  const headings = [["Case"], ["Verdict"], ["Change", "number"], ...commits.map(({ name }) => [name, "number"])];
  return [
    element("header", { className: "spread" },
      element("h2", { ariaLive: "polite" }, tally.join(", ")),
      element("button", { className: "plain", onclick: () => downloadComparison(history, line, commits, rows) }, "Download CSV")),
    element("dl", { className: "facts" },
      ...commits.map((commit, side) => fact(["Base", "Head"][side], commit.link(), ` ${commit.subject}`))),
    element("dl", { className: "facts" }, fact("Stack", line.stack), fact("Machine", line.machine), fact("Reference", line.reference)),
    site.table(headings, rows.map(rowOf), "Comparison"),
  ];
}

async function compare() {
  const address = location.hash;
  const [history, data] = await Promise.all([site.load("history"), site.load("comparison")]);
  const choice = new URLSearchParams(address.slice(1));
  const named = data.lines.findIndex(({ name }) => name === choice.get("line"));
  const asked = ["base", "head"].map((name) => choice.get(name)?.trim());
  const wanted = asked.filter(Boolean).map((text) => locate(history, text));
  // One machine's own readings are better than scaled ones, where it has both commits.
  const merit = ({ measured, isJoined }) => wanted.filter((at) => measured.includes(at)).length * 1e9
    + (measured.at(-1) ?? -1) + (isJoined ? (wanted.length < 2 ? 0.5 : -1e8) : 0);
  const number = named >= 0 ? named : data.lines.reduce((best, line, index) => (merit(line) >= merit(data.lines[best]) ? index : best), 0);
  const line = data.lines[number];
  const say = (text) => result.replaceChildren(element("p", { role: "status" }, text));
  form.elements.line.replaceChildren(...data.lines.map(({ name }) => new Option(name)));
  form.elements.line.selectedIndex = number;
  form.elements.counts.checked = choice.has("counts");
  document.querySelector("#commits").replaceChildren(...line.measured.toReversed().map((position) => {
    const { name, subject } = site.commit(history, position);
    return element("option", { value: name, label: subject });
  }));
  if (!line.measured.length) return say("No commit has been measured here.");
  const texts = [line.firstValued, line.measured.at(-1)].map((position, side) => asked[side] || site.commit(history, position).name);
  inputs.forEach((input, side) => {
    input.placeholder = texts[side];
    if (input !== editing) input.value = texts[side];
  });
  const ends = texts.map((text) => locate(history, text));
  if (ends.includes(-1)) return say(`“${texts[ends.indexOf(-1)]}” is not a tag or a commit of this history. Click the field for a list.`);
  const blocks = await Promise.all(ends.map((position) =>
    (line.measured.includes(position) ? site.load(`values/${Math.floor(position / data.commitsPerBlock)}`) : {})));
  if (address !== location.hash) return undefined;
  // The defaults move with each publish, and a shared link must not.
  if (!asked.every(Boolean)) window.history.replaceState(null, "", `#${chosen()}`);
  const rows = data.cases.flatMap((entry, index) => {
    if (!(index in line.settled) || !(entry.decides || choice.has("counts"))) return [];
    const cells = ends.map((position, side) => blocks[side][`${number}/${index}`]?.[position]);
    return [{ entry, cells, ...verdictOn(data, line, index, ends, cells) }];
  });
  return result.replaceChildren(...report(history, line, ends, rows));
}

// A field that was emptied for typing still stands for its placeholder.
function chosen() {
  const choice = new URLSearchParams(new FormData(form));
  for (const input of inputs) choice.set(input.name, input.value.trim() || input.placeholder);
  return choice;
}

function finishEditing(input) {
  if (input === editing) editing = undefined;
  input.value ||= input.placeholder;
}

form.addEventListener("change", ({ target }) => {
  if (inputs.includes(target)) finishEditing(target);
  location.hash = chosen();
});
form.addEventListener("submit", (event) => event.preventDefault());
document.querySelector("#swap").addEventListener("click", () => {
  const { base, head } = form.elements;
  [base.value, head.value] = [head.value, base.value];
  location.hash = chosen();
});
for (const input of inputs) {
  // A browser offers only the options that match what is typed, which would be the present one.
  input.addEventListener("pointerdown", () => {
    if (input !== editing) [editing, input.placeholder, input.value] = [input, input.value, ""];
  });
  input.addEventListener("input", () => (editing = input));
  input.addEventListener("keydown", ({ key }) => key === "Enter" && finishEditing(input));
  input.addEventListener("blur", () => finishEditing(input));
}
addEventListener("hashchange", compare);
compare();
