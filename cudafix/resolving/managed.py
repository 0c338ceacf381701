"""Read the indexes of a uv, Poetry or pixi project, so that a request is resolved where its tool will lock it."""

from msgspec.structs import replace

from cudafix.actions.base import outside
from cudafix.execution.requirement_files import read_contents
from cudafix.model.errors import UsageError
from cudafix.projects.project import Project
from cudafix.projects.torch_index import torch_folder, variant_of_index


def with_indexes_of(manifest: str, project: Project, root: str) -> Project:
    """Return the request's project with the manifest's indexes, but for PyTorch's, which the plan chooses anew."""
    path = outside(root, manifest)
    try:
        contents = read_contents([path], root)
    except UsageError:  # the project's tool has the last word on its file
        return project
    declared, options = contents.options.result(), project.options
    main = declared.index_url if _is_general(declared.index_url) else ""
    options = replace(
        options,
        index_url=options.index_url or main,
        extra_index_urls=(*options.extra_index_urls, *filter(_is_general, declared.extra_index_urls)),
        find_links=(*options.find_links, *filter(_is_general, declared.find_links)),
        credentials_in=(*options.credentials_in, path) if contents.options.full_addresses else options.credentials_in,
    )
    tied = [line for line in contents.requirements if line.is_tied and _is_general(line.index_url)]
    # Only their indexes count: the request may be for another version.
    tied = [line.in_any_version() for line in tied]
    return replace(project, options=options, requirements=(*tied, *project.requirements))


def _is_general(address: str) -> bool:
    return torch_folder(address) is None and not variant_of_index(address)
