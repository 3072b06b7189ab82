// What the pages share: loading data, building elements, and numbers as text.
const site = (() => {
  const loading = new Map();
  const receivers = new Map();
  const SCALES = {
    seconds: [[1, "s"], [1e-3, "ms"], [1e-6, "µs"], [1e-9, "ns"]],
    bytes: [[1e9, "GB"], [1e6, "MB"], [1e3, "kB"], [1, "B"]],
  };
  const digits = (value, most) => value.toLocaleString("en-US", { maximumSignificantDigits: most });
  const rounded = (value, most) => (Math.abs(value) >= 1000 ? Math.round(value).toLocaleString("en-US") : digits(value, most));

  // Text only ever becomes a text node.
  function element(tag, properties = {}, ...children) {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children.filter((child) => child || child === 0));
    return made;
  }

  function load(name) {
    if (!loading.has(name)) {
      loading.set(name, new Promise((resolve) => {
        receivers.set(name, resolve);
        const src = `${document.documentElement.dataset.folder}/${name}.js`;
        document.head.append(element("script", { src, onerror: showStale }));
      }));
    }
    return loading.get(name);
  }

  function showStale() {
    const text = "Some data could not be loaded. The site may have been published again: reload the page.";
    if (!document.querySelector("#stale")) {
      document.querySelector("main").prepend(element("p", { id: "stale", className: "panel worse", role: "alert" }, text));
    }
  }

  // Axes and comparisons need text for any number. A test holds amount, ratio and interval to core/numbers.py.
  function amount(value, unit, most = 3) {
    const scales = SCALES[unit];
    if (!scales || !value) return rounded(value, most);
    const [size, symbol] = scales.find(([size]) => Math.abs(value) >= (most > 3 ? 1 : 0.9995) * size) ?? scales.at(-1);
    return `${rounded(value / size, most)} ${symbol}`;
  }

  function ratio(value) {
    if (value >= 2 || value <= 0.5) return `${rounded(value, value >= 2 ? 3 : 2)}x`;
    const percent = 100 * (value - 1);
    return `${percent <= -0.05 ? "-" : percent < 0.05 ? "" : "+"}${Math.abs(percent).toFixed(Math.abs(percent) < 9.95 ? 1 : 0)}%`;
  }

  function interval(low, high) {
    const [write, isSmall] = [(end) => `${rounded(end, end > 0.5 ? 3 : 2)}x`, low > 0.5 && high < 2];
    return [low, high].map(isSmall ? ratio : write).join(" to ");
  }

  function commit(history, position) {
    const [id, date, subject, tags, href] = history.commits[position];
    const name = tags[0] ?? id.slice(0, 8);
    const link = () => {
      const code = element("code", {}, name);
      return href ? element("a", { href }, code) : code;
    };
    return { id, date, subject, tags, name, link };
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

  function table(headings, rows, label) {
    const cell = (tag) => (content, index) =>
      element(tag, { className: headings[index][1] ?? "" }, ...[content].flat());
    const head = element("thead", {}, element("tr", {}, ...headings.map(([text]) => text).map(cell("th"))));
    const body = element("tbody", {}, ...rows.map((row) => element("tr", {}, ...row.map(cell("td")))));
    const properties = { className: "scroll", tabIndex: 0, role: "region", ariaLabel: label };
    return element("div", properties, element("table", {}, head, body));
  }

  // A canvas follows neither its box nor the colour scheme by itself.
  function keepFitted(plot, box) {
    const fit = new ResizeObserver(() => plot.setSize({ width: box.clientWidth, height: box.clientHeight }));
    const [scheme, repaint] = [matchMedia("(prefers-color-scheme: dark)"), () => plot.redraw(true, true)];
    fit.observe(box);
    scheme.addEventListener("change", repaint);
    (plot.hooks.destroy ??= []).push(() => { fit.disconnect(); scheme.removeEventListener("change", repaint); });
  }

  // Where a key leads along a chart, if it is one of those that do. It goes on from `current`.
  function stepped(event, positions, current) {
    const step = { ArrowLeft: -1, ArrowRight: 1, PageUp: -50, PageDown: 50, Home: -Infinity, End: Infinity }[event.key];
    if (!step || event.altKey || !positions.length) return undefined;
    event.preventDefault();
    const from = positions.includes(current) ? positions.indexOf(current) : current < positions[0] ? -1 : positions.length;
    return positions[Math.min(Math.max(from + step, 0), positions.length - 1)];
  }

  // A page ages after it is published, so only the reader's clock can tell.
  const now = Date.now() / 1000;
  const warning = document.querySelector("[data-stale-at]");
  warning.hidden &&= now < Number(warning.dataset.staleAt);
  for (const age of document.querySelectorAll("[data-age]")) {
    // Time that has passed is the same in every time zone, and "today" is not.
    const hours = Math.max(0, Math.floor((now - age.dataset.age) / 3600));
    const [count, unit] = hours < 48 ? [hours, "hour"] : [Math.floor(hours / 24), "day"];
    age.textContent = `, ${new Intl.RelativeTimeFormat("en", { numeric: "auto" }).format(-count, unit)}`;
  }

  // Following the link would replace the choice that the address holds.
  document.querySelector(".skip").addEventListener("click", (event) => {
    event.preventDefault();
    document.querySelector("main").focus();
  });

  document.addEventListener("click", async ({ target }) => {
    if (!target.matches("[data-copy]")) return;
    const code = target.previousElementSibling;
    try {
      await navigator.clipboard.writeText(code.textContent);
      target.textContent = "Copied";
    } catch {
      // Over plain http there is no clipboard.
      getSelection().selectAllChildren(code);
      target.textContent = "Selected";
    }
    setTimeout(() => (target.textContent = "Copy"), 1500);
  });

  return {
    ESTIMATE: "≈\u00a0",
    amount, commit, element, interval, keepFitted, load, locate, ratio, stepped, table,
    colour: (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).replace(/^#(.)(.)(.)$/, "#$1$1$2$2$3$3"),
    day: (seconds) => new Date(seconds * 1000).toUTCString().slice(5, 16).replace(/^0/, ""),
    receive: (name, content) => receivers.get(name)(content),
  };
})();
