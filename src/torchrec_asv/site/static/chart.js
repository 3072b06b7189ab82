// The history of one case: a line and a band for each epoch and version, or each CPU model, with what happened marked.
const DASHES = [[], [7, 4], [2, 3], [9, 3, 2, 3]];
const RIGHT_MARGIN = 34;
const FONT = "system-ui, sans-serif";
// How far from a mark, in pixels, a click on its label may land.
const MARK_REACH = 24;
const entryPage = (id) => `../changes/${id}.html`;
const lineColour = (line) => site.colour(`line-${line % DASHES.length}`);

// Writes labels along the plot, and leaves out one that would cover another.
function labeller(plot, y) {
  const taken = [];
  return (text, x, colour) => {
    const half = plot.ctx.measureText(text).width / 2 + 3 * devicePixelRatio;
    const centre = Math.min(Math.max(x, half), plot.ctx.canvas.width - half);
    if (taken.some(([other, reach]) => Math.abs(centre - other) < half + reach)) return false;
    taken.push([centre, half]);
    plot.ctx.fillStyle = colour;
    plot.ctx.fillText(text, centre, y);
    return true;
  };
}

function annotate(plot, chart, pinned) {
  const { ctx, bbox } = plot;
  const pixel = devicePixelRatio;
  const isShown = ([position]) => position >= plot.scales.x.min && position <= plot.scales.x.max;
  const at = (position) => plot.valToPos(position, "x", true);
  const rule = (position, colour, dash) => {
    ctx.strokeStyle = colour;
    ctx.setLineDash(dash.map((length) => length * pixel));
    ctx.beginPath();
    ctx.moveTo(at(position), bbox.top);
    ctx.lineTo(at(position), bbox.top + bbox.height);
    ctx.stroke();
  };
  ctx.save();
  Object.assign(ctx, { font: `600 ${12 * pixel}px ${FONT}`, textAlign: "center", textBaseline: "middle", lineWidth: pixel });
  const above = labeller(plot, bbox.top - 10 * pixel);
  for (const [position, isSlower, size] of chart.marks.filter(isShown).reverse()) {
    const [colour, sign] = isSlower ? [site.colour("worse"), "▲"] : [site.colour("better"), "▼"];
    rule(position, colour + "80", []);
    if (!above(`${sign} ${size}`, at(position), colour)) above(sign, at(position), colour);
  }
  const inside = labeller(plot, bbox.top + 10 * pixel);
  for (const [position, why] of chart.breaks.filter(isShown)) {
    rule(position, site.colour("muted"), [4, 4]);
    const beside = ctx.measureText(why).width / 2 + 5 * pixel;
    inside(why, at(position) + (at(position) + 2 * beside < ctx.canvas.width ? beside : -beside), site.colour("muted"));
  }
  for (const position of chart.switches.filter((position) => isShown([position]))) {
    if (inside("◇", at(position), site.colour("muted"))) rule(position, site.colour("rule"), [2, 3]);
  }
  if (pinned !== undefined && isShown([pinned])) rule(pinned, site.colour("ink"), []);
  const below = labeller(plot, bbox.top + bbox.height - 8 * pixel);
  for (const line of chart.lines) {
    for (const [position, note] of Object.entries(line.notes).filter(isShown)) {
      below(note === "unpaired" ? "○" : "×", at(position), site.colour(note === "failed" ? "worse" : "muted"));
    }
  }
  ctx.restore();
}

// Ticks fall on releases where there are some, and on commits elsewhere.
function commitTicks(plot, history, low, high) {
  const commitsPerPixel = (high - low) * devicePixelRatio / plot.bbox.width;
  const reach = (position) => 4 * site.commit(history, position).name.length * commitsPerPixel;
  const within = [];
  for (let position = Math.floor(high); position >= Math.ceil(low); position--) {
    if (history.commits[position]) within.push(position);
  }
  const tagged = within.filter((position) => history.commits[position][3].length);
  const ticks = [];
  for (const position of [...tagged, ...within]) {
    const isClear = (tick) => Math.abs(tick - position) >= reach(tick) + reach(position) + 16 * commitsPerPixel;
    const fits = position + reach(position) <= high + RIGHT_MARGIN * commitsPerPixel;
    if (fits && ticks.every(isClear)) ticks.push(position);
  }
  return ticks.sort((a, b) => a - b);
}

// A carried value stands at each commit up to the last that does the same work.
function withCarried(line) {
  const last = new Map(line.carried);
  const rows = line.x.flatMap((x, index) => {
    const end = Math.min(last.get(x) ?? x, (line.x[index + 1] ?? Infinity) - 1);
    return Array.from({ length: end - x + 1 }, (_, step) => [x + step, index]);
  });
  const column = (values) => values && rows.map(([, index]) => values[index]);
  const from = Object.fromEntries(rows.filter(([x, index]) => x !== line.x[index]).map(([x, index]) => [x, line.x[index]]));
  return { ...line, x: rows.map(([x]) => x), value: column(line.value), low: column(line.low), high: column(line.high), from };
}

function describe(chart, history, position) {
  const commit = site.commit(history, position);
  const parts = chart.lines.flatMap((line) => {
    const index = line.x.indexOf(position);
    if (index < 0) return [];
    const [value, low, high] = [line.value, line.low, line.high].map((column) => column?.[index]);
    const show = (number) => site.amount(number, chart.unit);
    const [model, scale] = line.sources?.[line.from[position] ?? position] ?? [line.line, 1];
    const remarks = [
      position in line.from && `carried from ${site.commit(history, line.from[position]).name}`,
      low !== high && `${show(low)} to ${show(high)}`,
      [line.notes[position], line.reasons[position]].filter(Boolean).join(": "),
      history.lines.length > 1 && history.lines[model],
      scale !== 1 && `scaled from ${show(value / scale)}`,
    ].filter(Boolean).join(", ");
    return [site.element("b", { className: line.reasons[position] ? "with-reason" : "" }, value === null ? "no value" : `${scale === 1 ? "" : site.ESTIMATE}${show(value)}`), remarks ? ` (${remarks}) ` : " "];
  });
  const [, isSlower, size, entry] = chart.marks.find(([at]) => at === position) ?? [];
  const change = entry ? [" · ", site.element("a", { href: entryPage(entry) }, `${isSlower ? "▲" : "▼"} ${size}`)] : [];
  return [...(parts.length ? parts : ["not measured "]), "at ", commit.link(), ...change, ` · ${site.day(commit.date)} · ${commit.subject}`];
}

// `choice` outlives the plot: the commit that is read out, whether it is pinned, and how to pin one.
function drawChart(box, measured, history, isLog, choice) {
  const chart = { ...measured, lines: measured.lines.map(withCarried) };
  const readout = box.nextElementSibling;
  const data = uPlot.join(chart.lines.map((line) => [line.x, line.value, line.low ?? line.value, line.high ?? line.value]));
  const edge = { stroke: "transparent", width: 0, points: { show: false } };
  const axis = { stroke: () => site.colour("muted"), font: `12px ${FONT}`, ticks: { stroke: "transparent", size: 3 } };
  const grid = { stroke: () => site.colour("rule"), width: 1 };
  const isSmall = box.classList.contains("small");
  const show = (position) => {
    choice.position = position;
    readout.replaceChildren(...describe(chart, history, position));
  };
  const plot = new uPlot({
    width: box.clientWidth,
    height: box.clientHeight,
    padding: [isSmall ? 10 : 24, RIGHT_MARGIN, 0, 0],
    legend: { show: false },
    cursor: { y: false, sync: { key: "case" }, points: { size: (_, index) => (index % 3 === 1 ? 8 : 0) } },
    scales: {
      x: { time: false, range: (_, low, high) => (high - low < 1 || data[0].length < 2 ? [data[0][0] - 1, data[0].at(-1) + 1] : [low, high]) },
      y: isLog
        ? { distr: 3, range: (_, low, high) => [(low ?? 1) / 1.3, (high ?? 1) * 1.3] }
        : { range: (_, low, high) => [Math.min(0, low ?? 0), high > 0 ? high * 1.15 : 1] },
    },
    axes: [
      {
        ...axis, size: 28, grid: isSmall ? { show: false } : grid,
        splits: (self, _, low, high) => commitTicks(self, history, low, high),
        values: (_, ticks) => ticks.map((position) => site.commit(history, position).name),
      },
      {
        ...axis, size: 66, grid, space: isSmall ? 28 : 44,
        splits: (_, __, low, high) => valueTicks(low, high, chart.unit, isLog, isSmall ? 3 : 5),
        filter: (_, ticks) => ticks,
        values: (_, ticks) => ticks.map((tick) => site.amount(tick, chart.unit)),
      },
    ],
    series: [{}, ...chart.lines.flatMap(({ x, from }, line) => [{
      stroke: () => lineColour(line),
      width: x.length > 500 ? 1 : 1.75,
      dash: DASHES[line % DASHES.length].map((length) => length * devicePixelRatio),
      points: {
        show: x.length - Object.keys(from).length <= 120 || undefined,
        // Only a measurement gets a dot.
        filter: (_, __, isShown) => (isShown ? data[0].flatMap((position, index) => (position in from ? [] : [index])) : null),
        size: isSmall ? 4 : 5,
        fill: () => lineColour(line),
      },
    }, edge, edge])],
    bands: chart.lines.map((_, line) => ({ series: [3 * line + 3, 3 * line + 2], fill: () => lineColour(line) + "38" })),
    hooks: {
      draw: [(self) => annotate(self, chart, choice.isPinned ? choice.position : undefined)],
      setCursor: [({ cursor }) => cursor.idx !== null && !choice.isPinned && show(data[0][cursor.idx])],
    },
  }, data, box);
  show(choice.position ?? data[0].at(-1));
  plot.showChoice = () => {
    show(choice.position);
    plot.redraw(false);
  };
  followChoice(box, plot, choice);
  followMarks(box, plot, chart.marks);
  site.keepFitted(plot, box);
  return plot;
}

// A click pins a commit, and the keys go on from it, within the zoom.
function followChoice(box, plot, choice) {
  const [positions] = plot.data;
  plot.over.addEventListener("click", ({ clientX }) => {
    const position = positions[plot.posToIdx(clientX - plot.over.getBoundingClientRect().left)];
    choice.pin(choice.isPinned && position === choice.position ? undefined : position);
  });
  box.onkeydown = (event) => {
    if (event.key === "Escape") choice.pin(undefined);
    const inView = positions.filter((position) => position >= plot.scales.x.min && position <= plot.scales.x.max);
    const position = site.stepped(event, inView, choice.position);
    if (position === undefined) return;
    plot.setCursor({ left: plot.valToPos(position, "x"), top: 0 }, false, true);
    choice.pin(position);
  };
}

// The label of a change, above the plot, leads to its entry.
function followMarks(box, plot, marks) {
  const entryAt = ({ clientX, clientY }) => {
    const { left, top } = plot.over.getBoundingClientRect();
    const distance = ([position]) => Math.abs(left + plot.valToPos(position, "x") - clientX);
    const [nearest] = marks.filter((mark) => distance(mark) < MARK_REACH).sort((a, b) => distance(a) - distance(b));
    return clientY < top && nearest?.[3];
  };
  box.onpointermove = (event) => (box.style.cursor = entryAt(event) ? "pointer" : "");
  box.onclick = (event) => entryAt(event) && location.assign(entryPage(entryAt(event)));
}

// Round numbers, and no halves of a call or a byte.
function valueTicks(low, high, unit, isLog, wanted) {
  const power = Math.floor(Math.log10(high));
  const round = Array.from({ length: 12 }, (_, index) => power + index - 11)
    .flatMap((exponent) => [1, 2, 5].map((digit) => digit * 10 ** exponent))
    .filter((size) => size >= 1 || !["bytes", "calls"].includes(unit));
  const spread = round.filter((tick) => tick >= low && tick <= high);
  if (isLog && spread.length > 2) return spread.filter((_, index) => index % Math.ceil(spread.length / 7) === 0);
  const step = round.find((size) => (high - low) / size <= wanted + 1) ?? high;
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}
