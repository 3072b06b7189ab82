// Leads from a commit, or from an entry that is no more, to the entries that now cover it.
async function forward() {
  const wanted = new URLSearchParams(location.hash.slice(1)).get("entry");
  const notice = document.querySelector("#forwarded");
  notice.hidden = true;
  if (!wanted) return;
  const history = await site.load("history");
  const names = wanted.match(/^(?:range|creep)-(\w+)-(\w+)$/)?.slice(1) ?? [wanted];
  const ends = names.map((name) => site.locate(history, name));
  // A range does not hold its older end.
  const [first, last] = ends.length > 1 ? [ends[0] + 1, ends[1]] : [ends[0], ends[0]];
  const entries = [...document.querySelectorAll("[data-entry]")].map((row) => [row, ...row.dataset.entry.split(" ")]);
  const exact = entries.filter(([, id]) => id.startsWith(wanted.slice(0, id.length)));
  const found = exact.length || ends.includes(-1) ? exact : entries.filter(([, , from, to]) => from <= last && to >= first);
  const links = found.map(([row]) => row.querySelector("a").cloneNode(true));
  if (links.length === 1) return location.replace(links[0].href);
  const place = ends.includes(-1) ? wanted : ends.map((position) => site.commit(history, position).name).join(" to ");
  const text = links.length ? `${place} now has ${links.length} entries:` : `There is no entry for ${place}: no case's time or memory is known to have changed there.`;
  notice.replaceChildren(text, ...links.flatMap((link) => [site.element("br"), link]));
  notice.hidden = false;
}

addEventListener("hashchange", forward);
forward();
