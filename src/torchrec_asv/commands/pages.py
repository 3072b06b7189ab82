from typing import Annotated

import typer


def check_pages(
    even_if_private: Annotated[
        bool,
        typer.Option("--even-if-private", help="Show a private repository's source in public."),
    ] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace a site that the nightly job did not deploy.")
    ] = False,
) -> None:
    """Fail if deploying to GitHub Pages would publish private source or replace another site.

    The nightly workflow runs it. It needs GITHUB_TOKEN and GITHUB_REPOSITORY.

    Example: torchrec-asv check-pages
    """
    from torchrec_asv.hosting.github import GitHub
    from torchrec_asv.hosting.github_pages import require_safe_to_deploy

    require_safe_to_deploy(GitHub.require_from_environment(), even_if_private, replace)
    typer.echo("The site may be deployed.")


def register(app: typer.Typer) -> None:
    app.command()(check_pages)
