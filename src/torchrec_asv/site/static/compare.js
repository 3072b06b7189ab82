// Two commits side by side. A commit that was not measured never gets a value.
const form = document.querySelector("#choice");
const result = document.querySelector("#result");
const inputs = [form.elements.base, form.elements.head];
// The field that the reader is typing in, which nothing else may fill.
let editing;
const { element } = site;
const VERDICTS = {
  slower: ["▲ slower", "open"], faster: ["▼ faster", "improvement"],
  larger: ["▲ larger", "open"], smaller: ["▼ smaller", "improvement"],
  worse: ["▲ worse", "open"], better: ["▼ better", "improvement"],
  higher: ["▲ higher", ""], lower: ["▼ lower", ""],
  inconclusive: ["? inconclusive", "caution"], missing: ["– not comparable", ""],
  unclear: ["≈ no clear change", ""], same: ["= the same", ""],
};

function directions({ decides, unit, higherIsBetter }) {
  if (higherIsBetter) return ["better", "worse"];
  return !decides ? ["higher", "lower"] : unit === "seconds" ? ["slower", "faster"] : ["larger", "smaller"];
}

// Times on two anchors also carry the error of each one's link to the reference.
function distanceOf(ratio, ...cells) {
  const [[oldAnchor, oldLink = 1], [nowAnchor, nowLink = 1]] = cells.map((cell) => [cell].flat().slice(4));
  const links = oldAnchor === nowAnchor ? 0 : Math.hypot(Math.log(oldLink), Math.log(nowLink));
  return Math.max(Math.abs(Math.log(ratio)), links);
}

// `Rule.is_step` of analysis/rules.py, since any two commits can be chosen. A test holds the two together.
// "Unclear" is inconclusive with an estimate inside the threshold.
function judgeReadings(base, head, entry, rules) {
  const [[old, oldLow, oldHigh, oldNote], [now, nowLow, nowHigh, nowNote]] = [base, head]
    .map((cell) => [cell].flat()).map(([value, low, high, note]) => [value, low ?? value, high ?? value, note]);
  const [up, down] = directions(entry);
  if (oldLow <= 0 || nowLow <= 0) return { verdict: now === old ? "same" : now > old ? "higher" : "lower" };
  const ratio = now / old;
  const isUnpaired = oldNote || nowNote;
  const distance = entry.isTime && !isUnpaired ? rules.distanceMargin * distanceOf(ratio, base, head) : 0;
  const below = Math.hypot(Math.log(now / nowLow), Math.log(oldHigh / old), distance);
  const above = Math.hypot(Math.log(nowHigh / now), Math.log(old / oldLow), distance);
  const widening = entry.isTime ? rules.widening : 1;
  const swing = isUnpaired ? Math.log(rules.unpairedSwing) : 0;
  const [low, high] = [-Math.hypot(widening * below, swing), Math.hypot(widening * above, swing)].map((end) => ratio * Math.exp(end));
  const [limit, half] = entry.limits;
  let verdict = !swing && ratio <= limit && ratio >= 1 / limit ? "unclear" : "inconclusive";
  if (1 / limit <= low && high <= limit) verdict = "same";
  if (ratio > limit && low > half) verdict = up;
  if (ratio < 1 / limit && high < 1 / half) verdict = down;
  const bounds = below + above > 0 ? [ratio / Math.exp(below), ratio * Math.exp(above)] : undefined;
  return { verdict, ratio, bounds, basis: bounds ? "readings" : "exact" };
}

// A figure that an entry gives for these two commits, most often from pairing them directly.
function judgeKnown(known, base, head, entry) {
  const [forward, backward] = [known[`${base}-${head}`], known[`${head}-${base}`]];
  if (!forward && !backward) return undefined;
  const [ratio, low, high, word, isPaired] = forward ?? backward;
  const [up, down] = forward ? directions(entry) : directions(entry).reverse();
  const verdict = { slower: up, faster: down }[word] ?? word;
  const basis = isPaired ? "paired" : "readings";
  return forward ? { verdict, ratio, bounds: [low, high], basis } : { verdict, ratio: 1 / ratio, bounds: [1 / high, 1 / low], basis };
}

// Where a sweep has settled the whole stretch, its confirmed changes speak for it.
function judgeSweep(line, index, base, head, entry) {
  const [limit] = entry.limits;
  const [first, last] = [Math.min(base, head), Math.max(base, head)];
  let reached = first;
  for (const [from, to] of line.settled[index]) if (from <= reached) reached = Math.max(reached, to);
  const changes = line.changes[index].filter(([from, to]) => to > first && from < last);
  if (first === last || reached < last || changes.some(([from, to, ratio]) => from < first || to > last || !ratio)) {
    return { verdict: "missing" };
  }
  if (!changes.length) {
    const crossed = line.settled[index].filter(([from, to]) => to > first && from < last);
    const coarsest = Math.max(...crossed.map((span) => span[2]));
    return { verdict: "same", basis: "sweep", note: `a sweep found none over ${site.amount(100 * coarsest)}%` };
  }
  const ratio = changes.reduce((product, change) => product * change[2], 1) ** (base < head ? 1 : -1);
  const [up, down] = directions(entry);
  const verdict = ratio > limit ? up : ratio < 1 / limit ? down : "same";
  return { verdict, ratio, basis: "sweep", note: `from ${changes.length} change${changes.length > 1 ? "s" : ""} in a sweep` };
}

// As git and the pages write a commit: a tag with or without its v, an id, HEAD, and steps back.
function locate({ commits }, text) {
  const [, name, steps] = text.trim().replace(/ <.*>$/, "").match(/^(?:pypi:)?(.*?)((?:~\d*|\^)*)$/s);
  const plain = (tag) => tag.toLowerCase().replace(/^v(?=\d)/, "");
  const found = [
    commits.findIndex(([, , , tags]) => tags.includes(name)),
    name.toUpperCase() === "HEAD" ? commits.length - 1 : -1,
    commits.findIndex(([, , , tags]) => tags.some((tag) => plain(tag) === plain(name))),
    name.length < 4 ? -1 : commits.findIndex(([id]) => id.startsWith(name.toLowerCase().slice(0, id.length))),
  ].find((position) => position >= 0) ?? -1;
  const back = [...steps.matchAll(/[~^](\d*)/g)].reduce((sum, [, count]) => sum + Number(count || 1), 0);
  return Math.max(found - back, -1);
}

function valueCell(cell, unit) {
  if (cell === undefined || typeof cell === "string") return element("span", { className: "muted" }, cell ?? "not measured");
  const [value, , , note] = [cell].flat();
  return [site.amount(value, unit), note && element("small", {}, note)];
}

function rowOf({ entry, cells, verdict, ratio, bounds, basis, note }) {
  const [text, look] = VERDICTS[verdict];
  const detail = element("small", {}, element("b", {}, entry.metric), entry.params && ` · ${entry.params}`);
  const remarks = [bounds && site.interval(...bounds), note, basis === "paired" && "paired directly"].filter(Boolean);
  const mark = ["paired", "exact"].includes(basis) ? "" : site.ESTIMATE;
  const name = entry.fields.case.split(/(?<=\.)/).flatMap((part) => [part, element("wbr")]);
  return [
    [element("a", { className: "case", href: entry.page }, ...name), detail],
    element("span", { className: `badge ${look}` }, text),
    [ratio && element("b", {}, mark + site.ratio(ratio)), ...remarks.map((text) => element("small", {}, text))],
    ...cells.map((cell) => valueCell(cell, entry.unit)),
  ];
}

function downloadComparison(history, line, [base, head], rows) {
  const fields = ({ entry, cells, verdict, ratio, bounds = [], basis, note }) => {
    const [before, after] = cells.map((cell) => (typeof cell === "string" ? undefined : [cell].flat()[0]));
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
    const isBroken = cells.some((cell) => typeof cell === "string");
    const judged = judgeKnown(line.known[index], ...ends, entry)
      ?? (isBroken ? { verdict: "missing" }
        : cells.includes(undefined) ? judgeSweep(line, index, ...ends, entry) : judgeReadings(...cells, entry, data));
    return [{ entry, cells, ...judged }];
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
