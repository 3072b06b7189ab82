// The picture of the subsystems: a row for each, on one scale, shaded by its distance from the start.
// Under this spread, noise would look like movement.
const LEAST_SPREAD = Math.log(1.1);

function drawTrend(box, { x, names, ticks: labels }, levels, range, isLast) {
  const figure = box.nextElementSibling;
  const resting = [...figure.children];
  const readOut = ({ cursor: { idx } }) => {
    const parts = idx === null || levels[idx] === null ? resting
      : [site.element("b", {}, site.ESTIMATE + site.ratio(levels[idx])), site.element("small", {}, `at ${names[idx]}`)];
    figure.replaceChildren(...parts);
  };
  const byTone = (opacity) => (plot) => {
    const { top, height } = plot.bbox;
    const split = Math.min(Math.max((plot.valToPos(0, "y", true) - top) / height || 0, 0), 1);
    const gradient = plot.ctx.createLinearGradient(0, top, 0, top + height);
    gradient.addColorStop(split, site.colour("worse") + opacity);
    gradient.addColorStop(split, site.colour("better") + opacity);
    return gradient;
  };
  const plot = new uPlot({
    width: box.clientWidth,
    height: box.clientHeight,
    padding: [5, 38, isLast ? 0 : 5, 38],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, sync: { key: "trends" }, points: { show: false } },
    scales: { x: { time: false }, y: { range } },
    axes: [
      {
        size: isLast ? 29 : 0, font: "12px system-ui, sans-serif", stroke: () => site.colour("muted"),
        ticks: { show: false }, grid: { stroke: () => site.colour("sunken"), width: 1 },
        splits: (self) => spacedOut(x, 90 * (x.at(-1) - x[0]) * devicePixelRatio / self.bbox.width),
        values: (_, ticks) => ticks.map((position) => (isLast ? labels[x.indexOf(position)].slice(0, 11) : "")),
      },
      { size: 0, splits: () => [0], values: () => [], ticks: { show: false }, grid: { stroke: () => site.colour("muted"), width: 1, dash: [2, 3] } },
    ],
    series: [{}, { stroke: () => site.colour("ink"), width: 1.5, fill: byTone("48"), fillTo: 0, spanGaps: true, points: { show: false } }],
    hooks: { setCursor: [readOut] },
  }, [x, levels.map((level) => (level === null ? null : Math.log(level)))], box);
  const moveTo = (left) => plot.setCursor({ left, top: left < 0 ? left : 0 }, true, true);
  box.onkeydown = (event) => {
    const position = site.stepped(event, x, x[plot.cursor.idx] ?? x.at(-1));
    if (position !== undefined) moveTo(plot.valToPos(position, "x"));
    if (event.key === "Escape") moveTo(-10);
  };
  box.onblur = () => moveTo(-10);
  site.keepFitted(plot, box);
}

// From the newest back, those that lie at least `room` apart.
function spacedOut(positions, room) {
  return positions.reduceRight((kept, position) => (!kept.length || kept[0] - position >= room ? [position, ...kept] : kept), []);
}

for (const list of document.querySelectorAll("[data-trends]")) {
  const data = JSON.parse(list.dataset.trends);
  const logs = data.levels.flat().filter(Boolean).map(Math.log);
  const range = [Math.min(-LEAST_SPREAD, ...logs), Math.max(LEAST_SPREAD, ...logs)];
  list.querySelectorAll(".trend").forEach((box, row) => drawTrend(box, data, data.levels[row], range, row === data.levels.length - 1));
}
