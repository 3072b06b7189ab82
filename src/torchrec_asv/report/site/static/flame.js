// Zooming in a flame graph, and naming the frame under the pointer or the focus.
for (const figure of document.querySelectorAll(".flame")) {
  const frames = figure.querySelector(".frames");
  const read = (box, name) => Number(box.style.getPropertyValue(`--${name}`));
  const describe = ({ target }) => {
    const box = target.closest("button");
    if (box) figure.querySelector("output").textContent = box.title;
  };
  frames.addEventListener("pointerover", describe);
  frames.addEventListener("focusin", describe);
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
