"""Rendering the site's templates, with everything escaped."""

from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
from jinja2 import Environment, FileSystemBytecodeCache, PackageLoader, StrictUndefined

from torchrec_asv.core.cache_folder import cache_dir
from torchrec_asv.core.case_names import operation, parameters
from torchrec_asv.core.console import plural
from torchrec_asv.core.debug_command import debug_command
from torchrec_asv.core.numbers import format_certainty, format_interval, format_ratio
from torchrec_asv.core.records import COUNT_UNITS
from torchrec_asv.explain.explanation_text import (
    NO_CAUSE,
    OUTPUT_DIFFERS,
    breakdown_notes,
    describe_tensors,
    impact_notes,
    in_its_unit,
)
from torchrec_asv.site import public_text
from torchrec_asv.site.flame import flame_boxes
from torchrec_asv.site.model import (
    blamed_words,
    line_id,
    short_name,
    title_of,
)
from torchrec_asv.site.subsystems import subsystem_of
from torchrec_asv.sources.builtin import ASSEMBLER

PACKAGE = "torchrec_asv.site"
STATIC = files(PACKAGE) / "static"


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(context)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(PACKAGE),
        # Compiling takes most of a small publish. The cache's key knows the source of a template,
        # but not the options here: after changing one, change the pattern.
        bytecode_cache=FileSystemBytecodeCache(
            str(cache_dir("templates")), f"{jinja2.__version__}-%s"
        ),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "amount": public_text.format_amount,
        "blamed_words": blamed_words,
        "code_blocks": public_text.code_blocks,
        "day": public_text.format_day,
        "difference": public_text.format_difference,
        "line_id": line_id,
        "operation": operation,
        "parameters": parameters,
        "plural": plural,
        "ratio": format_ratio,
        "size": public_text.format_change,
        "title_of": title_of,
        "certainty": format_certainty,
        "short_name": short_name,
        "without_paths": public_text.without_paths,
    }
    environment.globals |= {
        "ASSEMBLER": ASSEMBLER,
        "COUNT_UNITS": COUNT_UNITS,
        "ESTIMATE": public_text.ESTIMATE,
        "METRIC_NAMES": public_text.METRIC_NAMES,
        "NO_CAUSE": NO_CAUSE,
        "OUTPUT_DIFFERS": OUTPUT_DIFFERS,
        "breakdown_notes": breakdown_notes,
        "debug_command": debug_command,
        "describe_tensors": describe_tensors,
        "flame_boxes": flame_boxes,
        "in_its_unit": in_its_unit,
        "impact_notes": impact_notes,
        "interval": format_interval,
        "subsystem_of": subsystem_of,
    }
    return environment
