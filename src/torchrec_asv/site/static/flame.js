// Zooming in a flame graph, naming the frame under the pointer or the focus, and moving by keys.
for (const figure of document.querySelectorAll(".flame")) {
  const frames = figure.querySelector(".frames");
  const read = (box, name) => Number(box.style.getPropertyValue(`--${name}`));
  const describe = ({ target }) => {
    const box = target.closest("button");
    if (box) figure.querySelector("output").textContent = box.title;
  };
  frames.addEventListener("pointerover", describe);
  frames.addEventListener("focusin", describe);
  // The whole graph is one tab stop: the frame that had the focus last.
  frames.addEventListener("focusin", ({ target }) => {
    for (const box of frames.children) box.tabIndex = box === target ? 0 : -1;
  });
  frames.addEventListener("keydown", (event) => {
    const shown = [...frames.children].filter((box) => !box.hidden);
    const [at, depth] = [shown.indexOf(event.target), read(event.target, "depth")];
    const [before, after] = [shown.slice(0, at).reverse(), shown.slice(at + 1)];
    const first = (boxes, wanted) => boxes.find((box) => read(box, "depth") === wanted);
    const moves = {
      ArrowUp: first(before, depth - 1),
      ArrowDown: first(after.slice(0, 1), depth + 1),
      ArrowLeft: first(before, depth),
      ArrowRight: first(after, depth),
    };
    if (!(event.key in moves)) return;
    event.preventDefault();
    moves[event.key]?.focus();
  });
  frames.addEventListener("click", ({ target }) => {
    const chosen = target.closest("button");
    if (!chosen) return;
    const [from, span] = [read(chosen, "left"), read(chosen, "width")];
    frames.style.setProperty("--from", from);
    frames.style.setProperty("--span", span);
    for (const box of frames.children) {
      const left = read(box, "left");
      box.hidden = Math.min(left + read(box, "width"), from + span) - Math.max(left, from) < 1e-4;
    }
  });
}
