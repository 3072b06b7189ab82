// Downloads as CSV, written as core/spreadsheet.py writes it: text stays text in a spreadsheet.
function saveCsv(history, name, rows) {
  const risky = new RegExp(history.notKeptAsText);
  const cell = (value) => {
    if (value instanceof Date) return value.toISOString().slice(0, 19).replace("T", " ");
    if (typeof value !== "string") return value ?? "";
    const text = risky.test(value) ? `'${value}` : value;
    return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  };
  const names = [...new Set(rows.flatMap((row) => Object.keys(row.params)))];
  const spread = (row, pick) => Object.keys(row).flatMap((field) => (field === "params" ? names.map(pick.param) : [pick.field(field)]));
  const lines = [
    spread(rows[0], { field: (field) => field, param: (param) => (param in rows[0] ? `param_${param}` : param) }),
    ...rows.map((row) => spread(row, { field: (field) => row[field], param: (param) => row.params[param] })),
  ];
  saveLines(name, lines.map((line) => `${line.map(cell).join(",")}\r\n`));
}

function saveLines(name, lines) {
  // Excel knows UTF-8 by the mark at the start.
  const file = new Blob(["\ufeff", ...lines], { type: "text/csv" });
  site.element("a", { href: URL.createObjectURL(file), download: `${name.replace(/[^\w.-]+/g, "-")}.csv` }).click();
}

// Every point of a case's chart, as it is drawn now.
document.addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-csv]")) return;
  const [history, chart] = await Promise.all(["history", `series/${target.dataset.csv}`].map(site.load));
  const lines = target.closest(".panel").querySelector("[data-apart]:checked") ? chart.models : chart.lines;
  const rows = lines.flatMap((line) => line.x.map((position, index) => {
    const { id, tags, date, subject } = site.commit(history, position);
    const [model, scale] = line.sources?.[position] ?? [line.line, 1];
    const [value, low, high] = [line.value, line.low ?? line.value, line.high ?? line.value].map((column) => column[index]);
    return {
      commit: id, tag: tags[0], date: new Date(date * 1000), subject, ...chart.fields, value, low, high,
      machine: history.lines[model], scale, note: line.notes[position], reason: line.reasons[position],
    };
  }));
  saveCsv(history, [chart.fields.case, ...Object.values(chart.fields.params), chart.fields.metric].join("-"), rows);
});

// The rows of the grid that the filters leave.
document.querySelector("[data-grid-csv]")?.addEventListener("click", async () => {
  const { heading, rows } = await site.load("grid");
  const shown = [...document.querySelectorAll("[data-search]")].flatMap((row, index) => (row.hidden ? [] : [rows[index]]));
  saveLines("cases", [heading, ...shown]);
});
