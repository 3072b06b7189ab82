// The page of a case: its charts, and its raw readings on demand.
const ROWS_AT_ONCE = 100;
// Past this spread, a linear scale flattens all but the largest values.
const LOG_FROM = 8;

async function showChart(box) {
  const [history, chart] = await Promise.all([site.load("history"), site.load(`series/${box.dataset.case}`)]);
  const panel = box.closest(".panel");
  const values = chart.lines.flatMap((line) => [...line.value, ...(line.low ?? [])]).filter((value) => value !== null);
  const toggle = panel.querySelector("[data-log]");
  if (!values.length) {
    box.replaceWith(site.element("p", { className: "muted" }, "No commit has a value."));
    panel.querySelectorAll(".toggle, .key, output").forEach((part) => part.remove());
    return;
  }
  const [least, most] = [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b)));
  const isWide = toggle !== null && least > 0 && most / least > LOG_FROM;
  let plot = drawChart(box, chart, history, isWide);
  if (!toggle) return;
  Object.assign(toggle, { checked: isWide, disabled: least <= 0 });
  toggle.addEventListener("change", () => {
    plot.destroy();
    plot = drawChart(box, chart, history, toggle.checked);
  });
  const legend = panel.querySelector("[data-legend]");
  if (chart.lines.some((line) => Object.values(line.notes).includes("unpaired"))) {
    legend.lastElementChild.before(site.element("span", {}, "○ unpaired"));
  }
  legend.prepend(...chart.lines.map(({ line }) =>
    site.element("span", {}, site.element("i", { className: `swatch line-${line % DASHES.length}` }), history.lines[line])));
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
  const holder = site.element("div");
  const fill = (count) => holder.replaceChildren(site.table(headings, newestFirst.slice(0, count).map(row), "Raw readings"));
  fill(ROWS_AT_ONCE);
  if (isTime) {
    details.append(site.element("p", { className: "muted" }, "The three clocks are not normalised. Each is the median over the processes."));
  }
  details.append(holder);
  if (readings.length > ROWS_AT_ONCE) {
    const onclick = ({ target }) => { fill(readings.length); target.remove(); };
    details.append(site.element("button", { onclick }, `Show all ${readings.length}`));
  }
}

document.querySelectorAll(".chart").forEach(showChart);
for (const details of document.querySelectorAll("[data-raw]")) {
  details.addEventListener("toggle", () => showRaw(details), { once: true });
}
