"""What the checks of outputs and of new inputs have found, as text."""

from collections.abc import Iterator

from torchrec_asv.compare.comparison import Comparison
from torchrec_asv.core.numbers import format_from_to, format_interval, format_ratio

_OUTPUT_NOTES = {
    "differs": "the output differs: {}",
    "varies": "the outputs cannot be compared: {} varies from run to run on the base",
    "unread": "the outputs cannot be compared: {}",
}


def earning_notes(item: Comparison) -> Iterator[str]:
    if note := _OUTPUT_NOTES.get(item.output.status):
        yield note.format(item.output.detail)
    if not (new := item.new_inputs):
        return
    if not (new.ratio and new.values and item.ratio):
        yield f"not checked on new inputs: {new.caveat}"
        return
    size = f"{format_ratio(new.ratio.value)} ({format_interval(new.ratio.low, new.ratio.high)})"
    figures = f"{size}, {format_from_to(new.values, 'seconds')}"
    usual = format_ratio(item.ratio.value)
    if item.verdict == "repeated inputs only":
        yield f"a gain for repeated inputs only: {usual} on those, and on new ones {figures}"
    elif item.verdict == "work put off":
        yield f"the call alone is {usual}. On new inputs, with its output read, it is {figures}"
    else:
        how = "new objects" if new.caveat else "new inputs"
        how += ", with its output read" if new.reads_output else ""
        yield f"on {how}: {figures}" + (f"; {new.caveat}" if new.caveat else "")
