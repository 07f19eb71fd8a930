"""Recognises an import that failed for lack of a system library, which pip cannot install."""

import re

# piwheels, the default index of Pi OS, links NumPy to the system's BLAS.
_DEBIAN_PACKAGES = {
    "libopenblas": "libopenblas0",
    "libf77blas": "libatlas3-base",
    "libcblas": "libatlas3-base",
    "libgfortran": "libgfortran5",
}


def library_remedy(device: str, said: str) -> str | None:
    """The remedy, if what Python said names a missing library."""
    missing = re.search(r"(lib[\w+-]+)[\w.]*: cannot open shared object file", said)
    if missing is None:
        return None
    package = _DEBIAN_PACKAGES.get(missing[1])
    action = f"Run `sudo apt install {package}`" if package else "Install it"
    return f"'{device}' lacks the system library {missing[1]}. {action} there, then run this again."
