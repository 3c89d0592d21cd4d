"""A regular package, since ppi-python installs one of this name that would hide a namespace package."""
