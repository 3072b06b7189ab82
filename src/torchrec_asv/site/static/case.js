// The page of a case: its charts, and its raw readings on demand.
const ROWS_AT_ONCE = 100;
// Past this spread, a linear scale flattens all but the largest values.
const LOG_FROM = 8;

// The address holds the view: the pinned commit, which all charts share, and each chart's boxes.
const view = {
  read: () => new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : ""),
  write(name, value) {
    const choice = view.read();
    if (value === undefined) choice.delete(name);
    else choice.set(name, value);
    window.history.replaceState(null, "", `#${choice}`);
    dispatchEvent(new Event("viewchange"));
  },
};

async function showChart(box) {
  const [history, chart] = await Promise.all([site.load("history"), site.load(`series/${box.dataset.case}`)]);
  const panel = box.closest(".panel");
  const values = chart.lines.flatMap((line) => [...line.value, ...(line.low ?? [])]).filter((value) => value !== null);
  const toggle = panel.querySelector("[data-log]");
  if (!values.length) {
    box.replaceWith(site.element("p", { className: "muted" }, "No commit has a value."));
    panel.querySelectorAll(".tools, button, .key, output").forEach((part) => part.remove());
    return;
  }
  const [least, most] = [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b)));
  const apart = panel.querySelector("[data-apart]");
  if (toggle) {
    Object.assign(toggle, { defaultChecked: least > 0 && most / least > LOG_FROM, disabled: least <= 0 });
    apart.parentElement.hidden = !chart.models.length;
  }
  const boxes = [...panel.querySelectorAll("input[name]:enabled")];
  const choice = { pin: (position) => view.write("pin", position === undefined ? undefined : history.commits[position][0].slice(0, 12)) };
  let plot;
  let drawn;
  const draw = () => {
    const zoom = plot && { min: plot.scales.x.min, max: plot.scales.x.max };
    const shown = apart?.checked ? { ...chart, lines: chart.models, switches: [] } : chart;
    plot?.destroy();
    plot = drawChart(box, shown, history, toggle?.checked, choice);
    if (zoom) plot.setScale("x", zoom);
    panel.querySelector("[data-legend]")?.replaceChildren(...legendOf(shown, history));
  };
  const follow = () => {
    const stored = view.read();
    for (const input of boxes) input.checked = stored.has(input.name) ? stored.get(input.name) === "1" : input.defaultChecked;
    const pinned = site.locate(history, stored.get("pin") ?? "");
    choice.isPinned = pinned >= 0;
    if (choice.isPinned) choice.position = pinned;
    const checked = boxes.map((input) => input.checked).join();
    if (checked === drawn) plot.showChoice();
    else draw();
    drawn = checked;
  };
  panel.addEventListener("change", ({ target }) => view.write(target.name, Number(target.checked)));
  for (const event of ["viewchange", "hashchange", "pageshow"]) addEventListener(event, follow);
  follow();
}

function legendOf(chart, history) {
  const entry = (...content) => site.element("span", {}, ...content);
  const name = ({ line, sources = {} }) => `${Object.keys(sources).length ? "All CPU models, scaled to " : ""}${history.lines[line]}`;
  return [
    ...chart.lines.map((line, index) => entry(site.element("i", { className: `swatch line-${index % DASHES.length}` }), name(line))),
    ...(chart.lines.some((line) => line.carried.length) ? [entry("no dot: carried from a commit with the same work")] : []),
    ...(chart.switches.length ? [entry("◇ the CPU model changed")] : []),
    ...(chart.lines.some((line) => Object.values(line.notes).includes("unpaired")) ? [entry("○ unpaired")] : []),
  ];
}

async function showRaw(details) {
  const names = ["history", `series/${details.dataset.raw}`, `raw/${details.dataset.raw}`];
  const [history, { unit }, readings] = await Promise.all(names.map(site.load));
  const isTime = details.closest(".panel").dataset.metric === "time";
  const show = (value) => (value === null ? "" : site.amount(value, unit, 4));
  const headings = [
    ["Commit"], ["Value", "number"], ["Interval", "number"],
    ...(isTime ? ["Processes", "Timer", "Wall clock", "Reference or anchor"].map((text) => [text, "number"]) : []),
    ["Measured", "number"], ["Note"],
  ];
  const row = ([position, line, value, low, high, pairs, clock, wall, reference, measured, note]) => [
    [site.commit(history, position).link(), history.lines.length > 1 && site.element("small", {}, ` ${history.lines[line]}`)],
    show(value),
    low === null ? "" : `${show(low)} to ${show(high)}`,
    ...(isTime ? [pairs || "", show(clock), show(wall), show(reference)] : []),
    measured ? site.day(measured) : "",
    note,
  ];
  const newestFirst = [...readings].sort((a, b) => b[0] - a[0]);
  const [holder, place] = [site.element("div"), site.element("output")];
  let first = 0;
  const turner = (text, step) => site.element("button", { onclick: () => fill(first + step * ROWS_AT_ONCE) }, text);
  const [newer, older] = [turner("Newer", -1), turner("Older", 1)];
  function fill(from) {
    if (from < 0 || from >= readings.length) return;
    const shown = newestFirst.slice(from, from + ROWS_AT_ONCE);
    first = from;
    holder.replaceChildren(site.table(headings, shown.map(row), `Raw readings of ${details.closest(".panel").dataset.metric}`));
    place.textContent = `${from + 1} to ${from + shown.length} of ${readings.length}`;
    [newer.ariaDisabled, older.ariaDisabled] = [from === 0, from + shown.length === readings.length];
  }
  fill(0);
  if (isTime) {
    details.append(site.element("p", { className: "muted" }, "The three clocks are not normalised. Each is the median over the processes."));
  }
  if (readings.length > ROWS_AT_ONCE) details.append(site.element("div", { className: "controls" }, newer, older, place));
  details.append(holder);
}

document.querySelectorAll(".chart").forEach(showChart);
for (const details of document.querySelectorAll("[data-raw]")) {
  details.addEventListener("toggle", () => showRaw(details), { once: true });
}
