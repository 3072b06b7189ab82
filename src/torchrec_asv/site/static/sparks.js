// The small graph of an entry, with the stretch of its change marked.
function drawSpark(box) {
  const { x, y, from, to } = JSON.parse(box.dataset.spark);
  const tone = box.closest(".worse") ? "worse" : "better";
  const mark = (plot) => {
    const [left, right] = [from, to].map((position) => plot.valToPos(position, "x", true));
    plot.ctx.fillStyle = site.colour(tone) + "30";
    const width = Math.max(right - left, 10 * devicePixelRatio);
    plot.ctx.fillRect((left + right - width) / 2, 0, width, plot.ctx.canvas.height);
  };
  const plot = new uPlot({
    width: box.clientWidth,
    height: box.clientHeight,
    padding: [8, 6, 8, 6],
    legend: { show: false },
    cursor: { show: false },
    axes: [{ show: false }, { show: false }],
    scales: { x: { time: false }, y: { range: (_, low, high) => [low * 0.97, high * 1.03] } },
    series: [{}, {
      stroke: () => site.colour("ink"),
      width: 1.5,
      points: { show: x.length <= 30, size: 4, fill: () => site.colour("ink") },
    }],
    hooks: { drawClear: [mark] },
  }, [x, y], box);
  site.keepFitted(plot, box);
}

// Only those near the screen, so that a long page is ready at once.
const nearby = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    nearby.unobserve(target);
    drawSpark(target);
  }
}, { rootMargin: "1200px" });
document.querySelectorAll("[data-spark]").forEach((box) => nearby.observe(box));
