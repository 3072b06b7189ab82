"""asv's own site, moved aside for our front page, and made to show users' text as text."""

from pathlib import Path

EXPLORER = "explorer.html"
_AS_TEXT = "$('<span/>').text({}).html()"
# Where asv's scripts put a value into HTML: the file, the code before it, and the value.
_UNESCAPED = (
    ("asv_ui.js", "'<div class=\"panel-heading\">' + ", "heading"),
    ("graphdisplay.js", '<b class="caret-right"/> \' + ', "parts[j]"),
    ("graphdisplay.js", "bm_name + '\">' + ", "name"),
    ("graphdisplay.js", "title: ", "bm.code"),
    ("graphdisplay.js", "title: ", "contents"),
    ("graphdisplay.js", "details.push(", "key + ': ' + val"),
    ("graphdisplay.js", "font-size:smaller;'>\" + ", "tag"),
    ("summarygrid.js", "'<div class=\"benchmark-text\">' + ", "display_name"),
    ("summarygrid.js", "title: ", "bm.name"),
    ("summarygrid.js", "title: ", "bm.code"),
    ("summarygrid.js", "'<h1>' + ", "group"),
    ("summarylist.js", "details.push(", "key + ': ' + val"),
    ("jquery.flot.axislabels.js", 'style="position:absolute;">\' + ', "opts.axisLabel"),
)
_GRID_TAB = '<li id="nav-li-" '


def adapt_explorer(site: Path) -> None:
    for name, before, value in _UNESCAPED:
        _replace(site / name, before + value, before + _AS_TEXT.format(value))
    page = (site / "index.html").replace(site / EXPLORER)
    _replace(page, _GRID_TAB, '<li><a href="index.html">Front page</a></li>' + _GRID_TAB)
    feed = site / "regressions.xml"
    feed.write_bytes(feed.read_bytes().replace(b'"index.html#', f'"{EXPLORER}#'.encode()))


def _replace(path: Path, old: str, new: str) -> None:
    text = path.read_text("utf-8")
    assert old in text, f"{path.name} of the pinned asv has no {old}"
    path.write_text(text.replace(old, new), "utf-8")
