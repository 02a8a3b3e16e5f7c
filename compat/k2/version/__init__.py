from k2.version import version
from k2.version.version import __build_type__, __git_date__, __git_sha1__, __version__

__all__ = ["__build_type__", "__git_date__", "__git_sha1__", "__version__", "version"]
